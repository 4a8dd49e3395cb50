"""Showing a build the GPUs of its job and hiding the machine's own, and finding out what it asked.

``planning.shown_gpus`` decides which GPUs those are, and ``programs/answer_for_gpu.py`` gives the answers.
"""

import json
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from wheelmatrix.builder.setups import Setup
from wheelmatrix.builder.workspace.layout import Layout
from wheelmatrix.builder.workspace.programs import answer_for_gpu
from wheelmatrix.engine.protocol import HOME, Recipe
from wheelmatrix.planning import shown_gpus
from wheelmatrix.planning.model import Compile
from wheelmatrix.shim import recording, rewriting
from wheelmatrix.util import process
from wheelmatrix.vendors import archs, devices
from wheelmatrix.wheel import archive

PROGRAMS = "gpu/bin"
"""The folder of the job's home that holds ``nvidia-smi`` and the other tools."""

_COMPUTE_CAP = "CUDA_COMPUTE_CAP"
# No machine has a GPU of this number. An empty list hides them too, but projects take it for "CPU only".
_NO_REAL_GPU = "999"
# Its value while the arch sets disagree. A script that reads it unseen fails on this, or passes it on.
_NO_ONE_CAPABILITY = "wheelmatrix_differs"
_LAUNCHER = """#!{home}/tools/bin/python -IS
import sys
sys.path.append("{home}/programs")
from answer_for_gpu import main
sys.exit(main("{home}", "{program}"))
"""
_PROSE_SUFFIXES = (".md", ".rst")
_LARGEST_SCRIPT = 1 << 20


class ArchSetsDiffer(Exception):
    """A job asked about the GPU, and its arch sets have different answers."""

    def __init__(self) -> None:
        super().__init__("the build asks which GPU it is for, so each arch set is compiled alone")


def install(layout: Layout, job: Compile, setup: Setup) -> None:
    """Describe the job's GPUs, and put the tools and torch's answers in place."""
    kind = job.toolkit.kind
    driver = job.vendor.oldest_driver(job.toolkit)
    description = {
        "toolkit": kind,
        "version": job.toolkit.version,
        "driver": f"{driver}.00" if driver else "",
        "gpus": [_properties(gpu) for gpu in job.gpus],
        "disputed": sorted(job.disputed_questions),
    }
    layout.write(answer_for_gpu.DESCRIPTION, json.dumps(description))

    machines_path = setup.engine.inherited_variables().get("PATH", "")
    for program, toolkit in answer_for_gpu.TOOLKIT_OF_PROGRAM.items():
        # Some projects take the mere presence of a tool for a GPU. So another vendor's only hides a real one.
        if (toolkit == kind and job.gpus) or shutil.which(program, path=machines_path):
            launcher = _LAUNCHER.format(home=layout.home, program=program)
            layout.write(f"{PROGRAMS}/{program}", launcher, executable=True)
    # Projects and CMake also look for the tools in the toolkit.
    for name in job.vendor.gpu_tools:
        layout.link(f"{kind}/{name}", f"{layout.home}/{PROGRAMS}/{Path(name).name}")

    site = f"venv/lib/python{job.python_version}/site-packages"
    layout.link(f"{site}/_wheelmatrix_gpu.py", f"{layout.programs}/answer_for_gpu.py")
    start = f'import _wheelmatrix_gpu; _wheelmatrix_gpu.answer_for_torch("{layout.home}")\n'
    layout.write(f"{site}/wheelmatrix-gpu.pth", start)

    if _COMPUTE_CAP in variables(job) and _may_read_compute_cap(layout, job, setup):
        layout.write(f"records/{rewriting.ASKED_PREFIX}first", "")


def variables(job: Compile) -> dict[str, str]:
    """The variables that hide the machine's GPUs from CUDA and HIP, and that name the job's oldest."""
    found = {"CUDA_VISIBLE_DEVICES": _NO_REAL_GPU}
    if job.vendor.has_compute_capability and job.gpus:
        is_disputed = "first" in job.disputed_questions
        found[_COMPUTE_CAP] = _NO_ONE_CAPABILITY if is_disputed else job.gpus[0].removeprefix("sm_")
    return found


def require_no_use_of_compute_cap(work: Path, job: Compile, outcome: process.Result) -> None:
    """Raise ``ArchSetsDiffer`` if the variable's placeholder shows in an error, a command or the wheel."""
    if variables(job).get(_COMPUTE_CAP) != _NO_ONE_CAPABILITY:
        return
    mark = _NO_ONE_CAPABILITY.encode()
    commands = work / HOME / "records" / recording.LOG_NAME
    is_used = commands.exists() and mark in commands.read_bytes()
    is_used |= not outcome.ok and _NO_ONE_CAPABILITY in outcome.output
    for wheel in (work / "out").glob("*.whl"):
        with archive.opened(wheel) as contents:
            for name, member in contents.members.items():
                is_used |= _NO_ONE_CAPABILITY in name or any(
                    mark in chunk for chunk in contents.chunks(member)
                )
    if is_used:
        raise ArchSetsDiffer


def only_for_the_build(recipe: Recipe, layout: Layout, job: Compile) -> Recipe:
    """The recipe with the answers ending at the repair. The project's tests see the machine as it is."""
    recipe = replace(recipe, repair=f"rm -r {layout.home}/gpu\n{recipe.repair}")
    if recipe.tests is None:
        return recipe
    # A value that the matrix or the project has set stays.
    lines = [f'[ "${name}" != {value} ] || unset {name}' for name, value in variables(job).items()]
    return replace(recipe, tests=replace(recipe.tests, command="\n".join([*lines, recipe.tests.command])))


def answers_given(work: Path, job: Compile) -> dict[str, str]:
    """What a job has been told so far. Raises ``ArchSetsDiffer`` if that is not true of all its cells."""
    given = {}
    for question, answer in shown_gpus.answers(job.gpus).items():
        if (work / HOME / "records" / f"{rewriting.ASKED_PREFIX}{question}").exists():
            given[question] = answer
    if not job.disputed_questions.isdisjoint(given):
        raise ArchSetsDiffer
    return given


def notes(answers: Mapping[str, str], job: Compile) -> set[str]:
    """A warning if the build chose its code by one GPU, and compiled that for others too."""
    if "first" not in answers or "all" in answers or len(shown_gpus.for_archs(job.archs)) == 1:
        return set()
    return {
        f"warning: the build asked about one GPU and was told {answers['first']}, so all its archs have the "
        "code that it chose for that. An arch that needs other code needs an arch set of its own"
    }


def _properties(gpu: str) -> dict[str, object]:
    """What follows from a GPU's arch, under torch's names."""
    arch = archs.parse(gpu)
    processor = gpu.partition(":")[0]
    family = devices.families().get(processor)
    model = family.names[0] if family and family.names else processor
    if isinstance(arch, archs.NvidiaArch):
        major, minor = divmod(arch.number, 10)
        name = model if model.startswith(("Tesla", "Quadro")) else f"NVIDIA {model}"
        return {"name": name, "major": major, "minor": minor, "warp_size": 32, "gcnArchName": name}
    # gfx90a is version 9.0, stepping 10.
    major, minor = int(processor[3:-2]), int(processor[-2], 16)
    warp_size = 64 if major < 10 else 32
    return {
        "name": f"AMD {model}",
        "major": major,
        "minor": minor,
        "warp_size": warp_size,
        "gcnArchName": gpu,
    }


def _may_read_compute_cap(layout: Layout, job: Compile, setup: Setup) -> bool:
    """No tracer sees a program read a variable. So a build has asked if any of its scripts names this one."""
    settings = job.options
    if _COMPUTE_CAP in settings.env:  # Scripts read the matrix's value, which may refer to ours.
        return _COMPUTE_CAP in settings.env[_COMPUTE_CAP]
    if _COMPUTE_CAP in repr((settings.before_all, settings.before_build, settings.env)):
        return True
    source = setup.source
    own_files = (source.files_from / name for name in source.files if not name.endswith(_PROSE_SUFFIXES))
    return _any_names_compute_cap(own_files) or _any_names_compute_cap((layout.folder / "site").rglob("*.py"))


def _any_names_compute_cap(files: Iterable[Path]) -> bool:
    scripts = (file for file in files if file.is_file() and file.stat().st_size < _LARGEST_SCRIPT)
    return any(_COMPUTE_CAP.encode() in script.read_bytes() for script in scripts)
