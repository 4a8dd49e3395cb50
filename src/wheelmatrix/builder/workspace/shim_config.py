"""Installs the shim in a job's folder: its code, a launcher for each compiler, and its configuration."""

import functools
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wheelmatrix import shim
from wheelmatrix.builder.setups import Setup
from wheelmatrix.engine.protocol import HOME
from wheelmatrix.planning.model import Compile, Target
from wheelmatrix.shim import nvcc_steps, python_free, replacement_headers
from wheelmatrix.shim.config import Config, load
from wheelmatrix.util import store

RUSTC_WRAPPER = "shim/rustc-wrapper"
_CONFIG_FILE = "shim/config.json"
# -IS keeps the build's own packages and variables away from the shim, and starts Python sooner.
_LAUNCHER = """#!{home}/tools/bin/python -IS
import sys
sys.path.append("{home}/shim")
from wheelmatrix.shim.{module} import main
sys.exit(main("{home}/shim/config.json", *{arguments!r}))
"""
# Where a build finds a host compiler, and the role that the shim plays there.
_HOST_ROLES = {"bin/cc": "cc", "bin/gcc": "cc", "bin/c++": "c++", "bin/g++": "c++"}
_FIRST_CUDA_WITH_THREADS = (11, 2)
_FIRST_ROCM_WITH_CODE_OBJECT_5 = 6
_FIRST_GCC_WITH_FILE_PREFIX_MAP = 8
_FIRST_GCC_WITH_CPU_LEVELS = 11
_MARCH = {"v1": "x86-64", "v2": "x86-64-v2", "v3": "x86-64-v3", "v4": "x86-64-v4"}
_MARCH_OF_OLDER_GCC = {"v1": "x86-64", "v2": "nehalem", "v3": "haswell", "v4": "skylake-avx512"}
# How the flags that need an x86-64 level begin, after their `-m`.
_FLAGS_OF_LEVEL = {
    "v2": ("sse3", "ssse3", "sse4", "popcnt", "arch=x86-64-v2", "arch=nehalem", "arch=westmere"),
    "v3": ("avx", "fma", "f16c", "bmi", "arch=x86-64-v3", "arch=haswell", "arch=broadwell", "arch=znver"),
    "v4": ("avx512", "amx", "arch=x86-64-v4", "arch=skylake-avx512"),
}


def objects_dir() -> Path:
    """The object cache. A container's root writes to it with a wide umask, so its parent is private."""
    parent = store.cache_dir() / "objects"
    (parent / "ccache").mkdir(parents=True, exist_ok=True)
    parent.chmod(0o700)
    return parent / "ccache"


def install(
    folder: Path,
    root: str,
    python_home: str,
    job: Compile,
    setup: Setup,
    *,
    programs: dict[str, str],
    flags: dict[str, list[str]],
) -> None:
    """Put the shim into ``folder``, which the build sees as ``root``/wheelmatrix.

    For each role (cc, c++, nvcc, hipcc, clang), ``programs`` names the real compiler and ``flags`` what
    the toolchain adds to its commands.
    """
    home = f"{root}/{HOME}"
    compilers = setup.toolchain.compilers
    config = Config(
        root=root,
        home=home,
        shared_folders=_shared_folders(),
        compilers=programs,
        flags=flags,
        nvcc_takes_seed=compilers.seeded,
        nvcc_takes_threads=(job.toolkit.major, job.toolkit.minor) >= _FIRST_CUDA_WITH_THREADS,
        maps_file_prefix=compilers.gcc >= _FIRST_GCC_WITH_FILE_PREFIX_MAP,
        sets_code_object_version=job.toolkit.major >= _FIRST_ROCM_WITH_CODE_OBJECT_5,
        archs=list(job.archs),
        shares_across_pythons=job.options.share_across_pythons,
        gpus=job.gpus,
        arch_flags=job.options.arch_flags,
        march=march(job, compilers.gcc),
        above_cpu_level=flags_above_cpu_level(job),
        python_aliases=_python_aliases(job, setup, home, python_home) | _package_aliases(folder, home),
        ccache=f"{home}/tools/bin/ccache",
        ccache_env=ccache_environment(root, objects_dir(), _remote_cache(setup)),
        cache_salt=store.digest(setup.toolchain.compiler_identity, _code_digest()),
    )
    device_roles = {f"{job.toolkit.kind}/{path}": role for path, role in job.vendor.shim_roles.items()}
    write(folder, config, _HOST_ROLES | device_roles)


def write(folder: Path, config: Config, roles: dict[str, str]) -> None:
    """Write the shim's code and configuration, and a launcher at each path in ``roles``."""
    package = folder / "shim/wheelmatrix/shim"
    package.mkdir(parents=True)
    (package.parent / "__init__.py").touch()
    for name, code in _code().items():
        (package / name).write_text(code)
    (folder / _CONFIG_FILE).write_text(json.dumps(config._asdict()))
    (folder / "records").mkdir()
    (folder / replacement_headers.EMPTY_FOLDER).mkdir()
    for name, text in replacement_headers.HEADERS.items():
        header = folder / replacement_headers.FOLDER / name
        header.parent.mkdir(parents=True, exist_ok=True)
        header.write_text(text)

    for name, role in roles.items():
        _write_launcher(folder / name, config.home, "entry_point", role)
    _write_launcher(folder / "shim/cache-miss", config.home, "object_cache")
    _write_launcher(folder / "shim/compile-server", config.home, "compile_server")
    _write_launcher(folder / RUSTC_WRAPPER, config.home, "rustc_wrapper")
    for program in nvcc_steps.PROGRAMS:
        _write_launcher(folder / nvcc_steps.LAUNCHERS / program, config.home, "nvcc_steps", program)


def change(folder: Path, **settings: Any) -> None:
    """Change some of the configuration of a shim that is installed in ``folder``."""
    path = folder / _CONFIG_FILE
    path.write_text(json.dumps(load(str(path))._replace(**settings)._asdict()))


def add_storages(folder: Path, storages: Sequence[str], *, copy_hits: bool) -> None:
    """Put more storages behind the object cache. ``copy_hits`` also fills them with what it had before."""
    variables = load(str(folder / _CONFIG_FILE)).ccache_env
    variables["CCACHE_REMOTE_STORAGE"] = " ".join([*storages, variables["CCACHE_REMOTE_STORAGE"]]).strip()
    if copy_hits:
        variables["CCACHE_RESHARE"] = "1"
    change(folder, ccache_env=variables)


def storages(folder: Path) -> str:
    """The storages behind the object cache, as ccache lists them."""
    return load(str(folder / _CONFIG_FILE)).ccache_env["CCACHE_REMOTE_STORAGE"]


def march(cell: Target, gcc: int) -> str:
    """The flag that compiles for a cell's CPU level."""
    if cell.platform != "x86_64":
        return "-march=armv8-a"
    names = _MARCH if gcc >= _FIRST_GCC_WITH_CPU_LEVELS else _MARCH_OF_OLDER_GCC
    return f"-march={names[cell.cpu_level]}"


def ccache_environment(root: str, objects: Path, remote: str) -> dict[str, str]:
    """ccache's settings for a job in ``root``."""
    home = f"{root}/{HOME}"
    return {
        "CCACHE_DIR": str(objects),
        "CCACHE_CONFIGPATH": str(objects / "ccache.conf"),
        "CCACHE_REMOTE_STORAGE": remote,
        "CCACHE_TEMPDIR": f"{root}/tmp/ccache",
        "CCACHE_STATSLOG": f"{home}/records/cache.log",
        "CCACHE_PREFIX": f"{home}/shim/cache-miss",
        "CCACHE_DEPEND": "1",
        # Paths under these folders count as relative, so that jobs in other folders share objects.
        "CCACHE_BASEDIR": f"{root}/project:{root}/checkout:{root}/tmp:{home}",
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_COMPILERCHECK": "content",
        "CCACHE_NOINODECACHE": "1",
        "CCACHE_UMASK": "000",
    }


def _shared_folders() -> list[str]:
    """The cache's toolchains, which may be a link to another disk."""
    toolchains = store.cache_dir() / "toolchains"
    return [str(toolchains), str(toolchains.resolve())]


def _remote_cache(setup: Setup) -> str:
    return "" if setup.pins.offline else os.environ.get("WHEELMATRIX_REMOTE_CACHE", "")


def _write_launcher(path: Path, home: str, module: str, *arguments: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(_LAUNCHER.format(home=home, module=module, arguments=arguments))
    path.chmod(0o755)


@functools.cache
def _code() -> dict[str, str]:
    """The text of each of the shim's modules."""
    modules = sorted(Path(shim.__file__).parent.glob("*.py"))
    return {path.name: path.read_text() for path in modules}


@functools.cache
def _code_digest() -> str:
    return store.digest(_code())


def _python_aliases(job: Compile, setup: Setup, home: str, python_home: str) -> dict[str, str]:
    """Names for a Python's folders that hold no version, so that all Pythons give the same command."""
    installations = [f"{home}/python", str(setup.python.parents[1])]
    aliases = {}
    for prefix in [*installations, python_home]:
        aliases[f"{prefix}/include"] = ""
        aliases[f"{prefix}/lib"] = ""
    for prefix in installations:
        aliases[f"{prefix}/include/python{job.python}"] = f"{home}/{python_free.PYTHON_INCLUDE}"
    return aliases


def _package_aliases(folder: Path, home: str) -> dict[str, str]:
    """Each Python has its own installation of packages, and CMake follows the job's links to it."""
    links = [folder / name for name in ("site", "torch")]
    return {f"{link.resolve()}/": f"{home}/{link.name}/" for link in links if link.is_symlink()}


def flags_above_cpu_level(cell: Target) -> list[str]:
    """The beginnings of the flags that ask for more than a cell's CPU level."""
    flags = []
    for level, beginnings in _FLAGS_OF_LEVEL.items():
        if level > cell.cpu_level:
            flags += [f"-m{beginning}" for beginning in beginnings]
    return flags
