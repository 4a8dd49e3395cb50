"""CPython interpreters from conda-forge, for this machine or, under qemu, for another platform."""

import shlex
import shutil
from pathlib import Path

from wheelmatrix.toolchain import conda, gcc
from wheelmatrix.toolchain.lockfile import Pins
from wheelmatrix.util.errors import UnavailableError
from wheelmatrix.util.versions import Platform, PythonVersion

# -0 hands on the name that the script was called by, so Python finds its virtual environment, and
# sys.executable is the script. Emulating pointer authentication would take most of qemu's time.
_EMULATED = """#!/bin/sh
exec {qemu} -cpu "${{QEMU_CPU:-max,pauth=off}}" -L {root} -0 "$0" {python} "$@"
"""


def specs(version: PythonVersion | str) -> tuple[str, ...]:
    """The conda specs of a Python."""
    version = PythonVersion.parse(str(version))
    return (f"python={version.number}", f"python_abi {version.number}.* *_{tag(version)}")


def tag(version: PythonVersion | str) -> str:
    """``cp312`` or ``cp314t``."""
    return "cp" + str(version).replace(".", "")


def pin(
    version: PythonVersion | str, pins: Pins, platform: Platform | None = None
) -> tuple[conda.Package, ...]:
    """The exact packages of the interpreter that ``provide`` gives."""
    if platform is None or not pins.is_cross(platform):
        return pins.conda(specs(version), pins.machine)
    # qemu needs the target's own glibc, and C++ extensions its libstdc++.
    system = (f"sysroot_{conda.SUBDIRS[platform]}={conda.GLIBC}", "libstdcxx")
    return pins.conda((*specs(version), *system), platform)


def provide(version: PythonVersion | str, pins: Pins | None = None, platform: Platform | None = None) -> Path:
    """An interpreter of this version, installed into the cache if need be.

    For a ``platform`` other than this machine's, it is a script that runs the real one under qemu.
    """
    pins = pins or Pins()
    packages = pin(version, pins, platform)
    if platform is None or not pins.is_cross(platform):
        prefix = conda.install(f"python-{version}", packages, offline=pins.offline)
        return prefix / "bin/python"

    emulator = qemu(platform)
    prefix = conda.install(
        f"python-{version}-{platform}",
        packages,
        lambda prefix: _emulate(prefix, platform, emulator),
        (emulator, _EMULATED),
        offline=pins.offline,
    )
    return prefix / "bin/python"


def qemu(platform: Platform) -> Path:
    """The program that runs another platform's programs here."""
    for name in (f"qemu-{platform}", f"qemu-{platform}-static"):
        found = shutil.which(name)
        if found:
            return Path(found)
    raise UnavailableError(
        f"needs an {platform} machine, or qemu-{platform} to run its Python on this one",
        "install qemu-user, or build the cell on such a machine with --only or --shard",
    )


def qemu_root(python: Path) -> Path:
    """The folder that qemu takes an emulated Python's system libraries from."""
    return python.parents[1] / "qemu-root"


def _emulate(prefix: Path, platform: Platform, emulator: Path) -> None:
    """Put a script in the place of the interpreter that every name in ``bin`` leads to."""
    interpreter = (prefix / "bin/python").resolve()
    real = interpreter.rename(prefix / f"bin/{platform}-python")

    # qemu looks for every absolute path under this root first. The whole sysroot would hide the
    # machine's /etc and /usr, so the root has only the libraries.
    root = qemu_root(interpreter)
    root.mkdir()
    for name in ("lib", "lib64"):
        (root / name).symlink_to(f"../{gcc.triple(platform)}/sysroot/lib64")

    paths = {"qemu": emulator, "root": root, "python": real}
    interpreter.write_text(_EMULATED.format_map({key: shlex.quote(str(path)) for key, path in paths.items()}))
    interpreter.chmod(0o755)
