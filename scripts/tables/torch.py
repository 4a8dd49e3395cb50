"""The rows of the torch table, from the names of the wheels on PyPI and on PyTorch's own index."""

import re
from collections import defaultdict

import tomlkit
from packaging.version import Version

from tables import index
from wheelmatrix.toolchain import pythons, sites
from wheelmatrix.util.versions import Platform, PythonVersion

# Earlier releases get no more wheels, and their rows hold facts that no file name shows.
_FIRST_REWRITTEN = (2, 12)
_GPU_BUILD = re.compile(r"cu\d+|rocm[\d.]+")


def update(table, pypi, pytorch_index):
    """Write the rows of the recent releases. With no ``pytorch_index``, each keeps its list of builds."""
    on_pypi = _by_minor(index.wheels(pypi, "torch"))
    own = _by_minor(index.wheels(pytorch_index, "torch")) if pytorch_index else {}

    for minor, wheels in sorted(on_pypi.items()):
        if minor < _FIRST_REWRITTEN:
            continue
        name = "{}.{}".format(*minor)
        newest = max(wheel.version for wheel in wheels)
        supported = sorted({_python(wheel) for wheel in wheels})
        if name not in table:
            table[name] = _new_row(newest, supported[0])
        row = table[name]
        row["patches"] = newest.micro
        row["python"] = " ".join(str(python) for python in supported)

        if minor in own:
            for platform in Platform:
                row[str(platform)] = " ".join(_builds(own[minor], platform))
            row.pop("partial", None)
        print(f"torch {newest}: Python {row['python']}; {row['x86_64']}")


def _by_minor(wheels):
    found = defaultdict(list)
    for wheel in wheels:
        if "linux" in wheel.tag.platform:
            found[wheel.version.release[:2]].append(wheel)
    return found


def _python(wheel):
    """``3.14t`` for the ABI ``cp314t``."""
    return PythonVersion.parse(f"3.{wheel.tag.abi.removeprefix('cp3')}")


def _builds(wheels, platform):
    """The GPU builds for a platform, which are the wheels' local versions: CUDA's first, and old to new."""
    names = {wheel.version.local or "" for wheel in wheels if wheel.tag.platform.endswith(platform)}
    builds = [name for name in names if _GPU_BUILD.fullmatch(name)]
    return sorted(builds, key=lambda name: (name.startswith("rocm"), Version(name.lstrip("curom"))))


def _new_row(version, python):
    build = _build_on_pypi(version, python)
    row = tomlkit.table()
    row.update(patches=0, python="", x86_64=build, aarch64=build, pypi=build, partial=True)
    return row


def _build_on_pypi(version, python):
    """PyPI's build has no local version, but it depends on its own release of CUDA's runtime."""
    interpreter = pythons.provide(python)
    exact = sites.resolve([f"torch==={version}"], interpreter, Platform.X86_64, torch=True)
    runtime = Version(sites.version_of("nvidia-cuda-runtime", exact))
    return f"cu{runtime.major}{runtime.minor}"
