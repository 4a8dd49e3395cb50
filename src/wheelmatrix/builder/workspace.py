"""A job's working folder: a fresh source, a Python environment, the shim, and the recipe to run there."""

import contextlib
import importlib.metadata
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from wheelmatrix import store
from wheelmatrix.builder import compilers, environment, inputs
from wheelmatrix.builder.setup import Setup
from wheelmatrix.engine import project_settings
from wheelmatrix.engine.container import ContainerEngine
from wheelmatrix.engine.protocol import HOME, Mount, Recipe
from wheelmatrix.errors import UnavailableError
from wheelmatrix.matrix import settings
from wheelmatrix.matrix.cells import Job
from wheelmatrix.source import snapshot
from wheelmatrix.toolchain import conda, indexes, pythons, runtime, sites, toolchains

_DEFAULT_REPAIR = "auditwheel repair -w {dest_dir} {wheel}"
# Whatever the project's own repair command is, it finds this auditwheel.
_AUDITWHEEL = """#!/bin/sh
if [ "$1" = repair ]; then shift; set -- repair {options} "$@"; fi
export AUDITWHEEL_PLAT={tag}
export AUDITWHEEL_LD_LIBRARY_PATH={libraries}"${{AUDITWHEEL_LD_LIBRARY_PATH:+:$AUDITWHEEL_LD_LIBRARY_PATH}}"
PYTHONPATH={home}/auditwheel exec {home}/tools/bin/python -Ps -m auditwheel "$@"
"""
# The build runs without isolation, so what the backend asks for as it runs is installed here.
_LATE_REQUIREMENTS = """import os, sys, build
missing = build.ProjectBuilder(sys.argv[1]).check_dependencies("wheel", {settings!r})
wanted = sorted({{chain[0] for chain in missing if not chain[0].lower().startswith("torch")}})
if wanted:
    os.execv("{home}/uv", ["uv", "pip", "install", "--python", sys.executable, *wanted])
"""


def scratch_root() -> Path:
    """Where jobs work. Compilers hash this path and break on its spaces, so it is plain and fixed."""
    parent = Path(tempfile.gettempdir()).resolve()
    root = (
        parent if re.fullmatch(r"[\w/.-]+", str(parent), re.ASCII) else Path("/tmp")
    ) / f"wheelmatrix-{os.getuid()}"
    root.mkdir(mode=0o700, exist_ok=True)
    if root.is_symlink() or root.stat().st_uid != os.getuid():
        raise UnavailableError(f"{root} belongs to another user", "set TMPDIR to a folder of your own")
    return root


def remove_abandoned() -> None:
    """Delete the working folders of runs that were killed."""
    for work in scratch_root().glob("*/"):
        with contextlib.suppress(OSError), store.locked(work.with_suffix(".lock"), _give_up):
            store.remove(work)


def _give_up() -> None:
    raise BlockingIOError


@contextlib.contextmanager
def prepared(job: Job, setup: Setup, jobs: int) -> Iterator[Recipe]:
    """A ready folder, gone when the block ends.

    Jobs that share objects take turns in one folder, so that none is compiled twice at once.
    """
    work = scratch_root() / store.digest(job.family, setup.source.digest)[:12]
    with store.locked(work.with_suffix(".lock")):
        if work.exists() and isinstance(setup.engine, ContainerEngine):
            setup.engine.give_back(work, compilers.objects_dir())
        store.remove(work)
        try:
            yield _fill(work, job, setup, jobs)
        finally:
            with contextlib.suppress(OSError):
                store.remove(work)


def tools(setup: Setup) -> Path:
    return conda.install("tools", setup.tools)


def _fill(work: Path, job: Job, setup: Setup, jobs: int) -> Recipe:
    cell, engine, folder = job.first, setup.engine, work / HOME
    root, python_home = engine.root(work), engine.python_home(work, cell.python)
    home = f"{root}/{HOME}"
    for name in ("project", "tmp", f"{HOME}/bin"):
        (work / name).mkdir(parents=True)
    snapshot.copy(setup.source, work / "project")

    tools_python = tools(setup) / "bin" / "python"
    links = {
        "tools": tools(setup),
        "auditwheel": sites.install("auditwheel", _auditwheel_pins(), tools_python),
        "uv": pythons.uv().resolve(),
        "python": setup.python.parents[1],
        "site": sites.install("build-requires", setup.requirements, setup.python),
        "torch": inputs.torch_site(cell, setup.torch, setup.python) if cell.torch else None,
        "toolchain": setup.toolchain.prefix,
    }
    shared = {name: target for name, target in links.items() if target}
    for name, target in shared.items():
        (folder / name).symlink_to(target)
    (folder / "python-include").symlink_to(f"python/include/python{cell.python}")
    for name in ("patchelf", "git"):
        if (folder / "tools/bin" / name).exists():
            (folder / "bin" / name).symlink_to(f"../tools/bin/{name}")
    _make_venv(
        folder, home, cell.python, setup.python, [name for name in ("site", "torch") if name in shared]
    )
    compilers.install(folder, root, python_home, job, setup, links["torch"])

    library_path = [settings.resolve(setup.base, path) for path in cell.settings.repair.library_path]
    compilers.write_program(folder / "bin/auditwheel", _auditwheel(job, setup, root, library_path))
    config_settings = setup.project.config_settings | {
        key: tuple(environment.expand(value, job) for value in values)
        for key, values in cell.settings.config_settings.items()
    }
    single = {key: values[0] if len(values) == 1 else list(values) for key, values in config_settings.items()}
    (folder / "late.py").write_text(_LATE_REQUIREMENTS.format(home=home, settings=single))

    is_local = not isinstance(engine, ContainerEngine)
    outside = [path for path in library_path if path.exists()]
    late = f"python {home}/late.py {shlex.quote(f'{root}/project/{setup.source.package}')}"
    return Recipe(
        work=work,
        package=setup.source.package,
        identifier=project_settings.identifier(cell.python, cell.platform),
        variables=(sites.uv_environment() if is_local else indexes.environment()) | setup.variables,
        assignments=tuple(environment.assignments(job, setup, root, python_home, jobs)),
        before_all=_chain(
            setup.project.before_all, *(environment.expand(c, job) for c in cell.settings.before_all)
        ),
        before_build=_chain(
            setup.project.before_build,
            *(environment.expand(c, job) for c in cell.settings.before_build),
            late,
        ),
        config_settings=tuple(
            f"{key}={value}" for key, values in config_settings.items() for value in values
        ),
        repair=setup.project.repair or _DEFAULT_REPAIR,
        tests=setup.project.tests,
        mounts=(*map(Mount, (*shared.values(), *outside)), Mount(compilers.objects_dir(), writable=True)),
        timeout=cell.settings.timeout,
    )


def _chain(*commands: str) -> str:
    """Each command in a shell of its own, stopping at the first that fails."""
    return "".join(f"(\nset -e\n{command}\n)\n[ $? = 0 ] || exit 1\n" for command in commands if command)


def _make_venv(folder: Path, home: str, version: str, python: Path, site_names: list[str]) -> None:
    """An empty environment that sees the shared packages, and has their programs."""
    programs, packages = folder / "venv/bin", folder / f"venv/lib/python{version}/site-packages"
    programs.mkdir(parents=True)
    packages.mkdir(parents=True)
    (folder / "venv/pyvenv.cfg").write_text(
        f"home = {home}/python/bin\ninclude-system-site-packages = false\n"
    )
    for name in ("python", "python3", f"python{version}"):
        (programs / name).symlink_to(f"{home}/python/bin/python")
    lines = [f"import site; site.addsitedir({f'{home}/{name}'!r})\n" for name in site_names]
    # Python's build flags name its prefix without quotes, so they must name the link, which has no spaces.
    (folder / "sysconfig").mkdir()
    prefix = python.parents[1]
    for data in prefix.glob(f"lib/python{version}/_sysconfigdata_*.py"):
        relocated = data.read_bytes().replace(bytes(prefix), f"{home}/python".encode())
        (folder / "sysconfig" / data.name).write_bytes(relocated)
    lines.insert(0, f"import sys; sys.path.insert(0, {f'{home}/sysconfig'!r})\n")
    (packages / "wheelmatrix.pth").write_text("".join(lines))
    for name in reversed(site_names):
        for program in (folder / name / "bin").glob("*"):
            with program.open("rb") as file:
                head = file.read(1024)
            # A script names the Python that installed it: on one line, or on three if its path is awkward.
            if launcher := re.match(rb"#!(?:/bin/sh\n'''exec'.*python.*\n' '''|.*python.*)\n", head):
                body = program.read_bytes()[launcher.end() :].decode()
                compilers.write_program(programs / program.name, f"#!{home}/venv/bin/python\n{body}")
            elif program.is_file():
                shutil.copy(program, programs)


def _auditwheel_pins() -> list[str]:
    """The auditwheel that was installed with wheelmatrix, for the Python that runs beside the build."""
    return [
        f"{name}=={importlib.metadata.version(name)}" for name in ("auditwheel", "packaging", "pyelftools")
    ]


def _auditwheel(job: Job, setup: Setup, root: str, library_path: list[Path]) -> str:
    cell, home, source = job.first, f"{root}/{HOME}", setup.source.root
    options = [word for pattern in runtime.never_vendored(cell) for word in ("--exclude", pattern)]
    policy = toolchains.glibc(cell).replace(".", "_") if setup.toolchain.prefix else cell.settings.manylinux
    tag = f"manylinux_{policy}_{cell.platform}" if policy else "auto"
    # A folder of the source may be filled by a hook, in the copy, or be one that git ignores.
    copied = (f"{root}/project/{p.relative_to(source)}" for p in library_path if p.is_relative_to(source))
    folders = [*copied, *map(str, library_path)]
    return _AUDITWHEEL.format(
        home=home,
        options=shlex.join([*options, *(["--only-plat"] if policy else [])]),
        tag=tag,
        libraries=shlex.quote(
            ":".join([*folders, f"{home}/{cell.toolkit.kind}/lib64", f"{home}/toolchain/lib"])
        ),
    )
