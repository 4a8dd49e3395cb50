"""What makes a compile or a wheel stale. No other module decides that.

All that a job is built from is one value, ``Inputs``, and the digest of that value is the job's key. The
value is stored beside the job's result, so that ``up_to_date`` can later say why the job runs again.

A new field of ``BuildOptions`` or of a wheel's spec counts by itself. A new kind of input must be added to
``inputs_of``.
"""

import functools
import importlib.metadata
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from wheelmatrix.builder import outside
from wheelmatrix.builder.outside import Observation
from wheelmatrix.builder.setups import Needs, Setup, Setups
from wheelmatrix.config import templates
from wheelmatrix.planning import redaction
from wheelmatrix.planning.model import Compile, Target, WheelSpec
from wheelmatrix.release.model import Provenance
from wheelmatrix.source.snapshot import Snapshot
from wheelmatrix.toolchain import sites
from wheelmatrix.toolchain.pin import Pin
from wheelmatrix.util import store, text
from wheelmatrix.version import __version__

InputGroup = dict[str, str]
"""Named values, each written ``SHOWN#DIGEST``. ``SHOWN`` is for people, such as a version. It is empty
where the value is long or may be secret."""

FILES = "the source"
ORDER_OF_TIMES = "the order of the files' times"
"""These two name values of ``Inputs.source``."""

# All of our code counts but these packages, which only read wheels and logs.
_CODE_THAT_ONLY_READS = frozenset({"advice", "ci", "cli", "page", "publish"})
_LIBRARIES_THAT_SHAPE_A_WHEEL = ("cibuildwheel", "isal", "lz4", "uv", "zstandard")


class Inputs(msgspec.Struct, frozen=True, kw_only=True):
    """All that a job is built from, but for its ``outside.Observation``."""

    source: InputGroup
    settings: InputGroup
    variables: InputGroup
    """The variables of this machine that reach the build."""
    archs: tuple[str, ...]
    requirements: InputGroup
    """torch, the build requirements, the wheels of the matrix that are among those, and auditwheel."""
    python: InputGroup
    toolchain: InputGroup
    engine: InputGroup
    code: InputGroup
    """The version and the code of wheelmatrix, and of the libraries that shape a wheel."""

    @property
    def key(self) -> str:
        return store.digest(self)


def inputs_of(job: Compile, setup: Setup) -> Inputs:
    """The inputs of a job."""
    toolchain = setup.toolchain
    settings = _compile_settings(job)
    settings["`kernels`"] = _hidden(job.needs_gpu_code)
    settings["`pure`"] = _hidden(job.is_pure)
    settings["[tool.cibuildwheel]"] = _hidden(msgspec.structs.replace(setup.project, variables={}))
    settings |= {f"`{name}`": _shown(value) for name, value in setup.placeholders.items()}
    # Two checkouts write the same relative path, and mean different folders.
    settings["`repair.library-path`"] = _hidden(setup.library_path)
    pins = (*setup.torch, *setup.requirements, *setup.requirements_of_siblings(job), *setup.auditwheel)
    return Inputs(
        source=_source(setup.source),
        settings=settings,
        variables=_inherited(setup) | _hidden_values(setup.variables),
        archs=job.archs,
        requirements=_pins(pins) | _contents(setup.local_requirements) | _built_against(setup),
        python={"Python": _shown(job.python, setup.python.parents[1].name)},
        toolchain={
            "the toolchain": _shown(toolchain.compilers.about, toolchain.identity),
            "wheelmatrix's tools": _hidden(setup.tools),
        },
        engine={"the engine": _shown(setup.engine.name), "the image": _hidden(setup.engine.image)},
        code=_own_code(),
    )


def provenance(
    spec: WheelSpec, compile_of: Mapping[str, Compile], setups: Setups, observation: Observation, needs: Needs
) -> Provenance:
    """What the manifest records of a wheel. Of a combined wheel's toolchains, it describes the first.

    ``compile_of`` has the compile that each of its cells was made from.
    """
    cells = spec.cells
    setup = setups.get(cells[0], needs)
    return Provenance(
        package=spec.options.package,
        source=setup.source.release,
        former_sources=setups.former_digests(cells[0], needs),
        checkout=setup.source.checkout,
        code=setup.source.code,
        commit=setups.commit(cells[0]),
        engine=setup.engine.name,
        toolchain=setup.toolchain.source,
        compiler=setup.toolchain.compilers.about,
        packages=setup.toolchain.packages,
        image=setup.engine.image,
        build_requires=sites.versions((*setup.requirements, *setup.torch)),
        siblings=tuple(sorted({each.sha256 for cell in cells for each in setups.siblings.of(cell)})),
        settings=_portable_key(spec, setups, needs),
        key=_wheel_key(spec, compile_of, setups, needs),
        jobs=_job_keys(spec, compile_of, setups, needs),
        outside=observation.key,
        wheelmatrix=__version__,
    )


def with_current_lock(made: Provenance, spec: WheelSpec, setups: Setups) -> Provenance:
    """Update a current wheel's provenance, so that it counts as of this release under a newer lock file."""
    settings = _portable_key(spec, setups, Needs.of_earlier(made.checkout))
    return msgspec.structs.replace(made, settings=settings)


def is_current(
    made: Provenance,
    spec: WheelSpec,
    compile_of: Mapping[str, Compile],
    setups: Setups,
    observation: Observation | None,
) -> bool:
    """Whether these compiles, if they ran now, would give this very wheel.

    ``observation`` is that of the wheel's jobs, and is None if it is not known.
    """
    if observation is None:
        return False
    compile_of = {
        cell.id: compile_of[cell.id].compile_of(cell, observation.gpu_answers) for cell in spec.cells
    }
    if made.key != _wheel_key(spec, compile_of, setups, Needs.of_earlier(made.checkout)):
        return False
    return not outside.changes(observation, compile_of[spec.id], setups.pins)


def is_of_this_release(
    made: Provenance, spec: WheelSpec, setups: Setups, observation: Observation | None
) -> bool:
    """Whether a wheel may stay although this run does not build its cells.

    Another engine or machine may have made it. So this asks only what is the same on all of them, and
    resolves no toolchain. An observation that is not known here is that of another machine.
    """
    if observation and outside.changed_files(observation):
        return False
    return made.settings == _portable_key(spec, setups, Needs.of_earlier(made.checkout))


def _job_keys(
    spec: WheelSpec, compile_of: Mapping[str, Compile], setups: Setups, needs: Needs
) -> dict[str, str]:
    return {cell.id: inputs_of(compile_of[cell.id], setups.get(cell, needs)).key for cell in spec.cells}


def _wheel_key(spec: WheelSpec, compile_of: Mapping[str, Compile], setups: Setups, needs: Needs) -> str:
    commit = setups.commit(spec.cells[0])  # The SBOM names it.
    return store.digest(_job_keys(spec, compile_of, setups, needs), _packaging(spec, setups), commit)


def _portable_key(spec: WheelSpec, setups: Setups, needs: Needs) -> str:
    """The digest of what the matrix, its lock and its source say. The lock stands for all that it pins."""
    of_cells = []
    for cell in spec.cells:
        source = _source(setups.source(cell, needs)) | _contents(setups.local_requirements(cell))
        variables = _hidden_values(setups.variables(cell))
        of_cells.append((source, _compile_settings(cell), variables))
    return store.digest(of_cells, _packaging(spec, setups), setups.lock_digest, _own_code()["wheelmatrix"])


def _source(source: Snapshot) -> InputGroup:
    group = {f"git's {name}": _hidden(state) for name, state in source.git.items()}
    if source.can_get_repository:  # A build can tell that, without asking for the repository.
        group["the git checkout"] = _hidden(ascii(source.work_trees))
    group[FILES] = f"#{source.digest}"
    group[ORDER_OF_TIMES] = _hidden(ascii(sorted(source.time_offsets.items())))
    return group


def _contents(local_requirements: Mapping[str, str]) -> InputGroup:
    return {f"the source of {name}": _hidden(digest) for name, digest in local_requirements.items()}


def _built_against(setup: Setup) -> InputGroup:
    """A wheel that is not there yet has no hash, and no job runs without it. So nothing is current then."""
    hashes = {sibling.dependency.project: sibling.sha256 for sibling in setup.siblings}
    return {f"the wheel of {project}": _hidden(hashes.get(project)) for project in setup.built_against}


def _compile_settings(target: Target) -> InputGroup:
    variant = target.variant
    group = {}
    for field, value in msgspec.structs.asdict(target.options).items():
        group[f"`{field.replace('_', '-')}`"] = _hidden(redaction.concealed(value))
    group["the toolkit"] = _shown(str(variant.toolkit))
    group["the CPU level"] = _shown(variant.cpu_level)
    group["the platform"] = _shown(target.platform)
    group["the variant"] = _hidden(variant.without_archs())
    return group


def _packaging(spec: WheelSpec, setups: Setups) -> object:
    """What makes a wheel out of its compiles, and says of which release it is."""
    of_cells = []
    for cell in spec.cells:
        source = setups.source(cell)
        # In `requires`, {version} is read from the compiled wheel.
        in_requires = templates.used_in(spec.part_of(cell).requires, ["{date}", "{commit}"])
        # The part's cells name their job, whose id changes with the other arch sets of the matrix.
        part = redaction.concealed(msgspec.structs.replace(spec.part_of(cell), cells=()))
        placeholders = setups.placeholders(cell, (*cell.options.texts, *in_requires))
        # A wheel is tested again when one that it needs changes, and goes when that one does.
        siblings = [sibling.sha256 for sibling in setups.siblings.of(cell)]
        of_cells.append((cell.id, cell.variant, part, source.version, source.release, placeholders, siblings))
    return of_cells, spec.packaging, spec.expect, setups.graph.suffixed_names(spec)


def _pins(pins: Iterable[Pin]) -> InputGroup:
    group: InputGroup = {}
    for pin in pins:
        name = pin.name or pin.requirement
        # torch and the build requirements are resolved apart, and each may pin the same package.
        group[name] = _shown(pin.version, str(pin), group.get(name))
    return group


@functools.cache
def _own_code() -> InputGroup:
    """Our version, and more exactly our code, since an installation from git keeps one version for long."""
    group = {name: _shown(importlib.metadata.version(name)) for name in _LIBRARIES_THAT_SHAPE_A_WHEEL}
    group["wheelmatrix"] = _shown(__version__, _digest_of_code(Path(__file__).parents[1]))
    return group


def _digest_of_code(package: Path) -> str:
    files = {}
    for path in package.rglob("*"):
        relative = path.relative_to(package)
        only_reads = relative.parts[0] in _CODE_THAT_ONLY_READS
        if path.is_file() and not only_reads and "__pycache__" not in relative.parts:
            files[relative.as_posix()] = store.file_digest(path)
    return store.digest(files)


def _shown(shown: str, *more: object) -> str:
    return f"{shown}#{store.digest(more)}"


def _hidden(value: object) -> str:
    return _shown("", value)


def _inherited(setup: Setup) -> InputGroup:
    """The variables that the engine passes on unasked, such as ``PATH``. None of them is secret."""
    inherited = setup.engine.inherited_variables()
    return {f"${name}": _hidden(ascii(value)) for name, value in inherited.items()}


def _hidden_values(variables: Mapping[str, str]) -> InputGroup:
    """A plain digest of a short secret could be guessed, so these get a slow one."""
    return {f"${name}": f"#{text.fingerprint(value)}" for name, value in variables.items()}
