"""Wheel file names, and what their tags promise."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from wheelmatrix.errors import InputError

_LONGEST = 255
_LINUX = re.compile(r"(?:manylinux(?:_\d+_\d+|\d+)|musllinux_\d+_\d+|linux)_(.+)")
_GLIBC = re.compile(r"manylinux_(\d+)_(\d+)_.+")
_OLD_MANYLINUX = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}


class WheelName(NamedTuple):
    """The parts of a file name. ``name`` and ``version`` are normalised: ``my-pkg``, ``1.0+cu128``."""

    name: str
    version: str
    build: str
    tags: frozenset[Tag]

    def supports(self, python: str) -> bool:
        """Whether CPython ``3.12``, or the free-threaded ``3.14t``, installs it."""
        major, minor = map(int, python.removesuffix("t").split(".")[:2])
        interpreter = f"cp{major}{minor}"
        abi = interpreter + ("t" if python.endswith("t") else "m" if (major, minor) < (3, 8) else "")
        accepted = (
            *cpython_tags((major, minor), [abi], ["any"]),
            *compatible_tags((major, minor), interpreter, ["any"]),
        )
        return not {(t.interpreter, t.abi) for t in accepted}.isdisjoint(
            (t.interpreter, t.abi) for t in self.tags
        )

    def check_is(self, name: str, version: str) -> None:
        """Refuse a wheel whose METADATA gives another name or release than its file name."""
        try:
            same = (
                canonicalize_name(name) == self.name
                and Version(version).public == Version(self.version).public
            )
        except ValueError:
            same = False
        if not same:
            raise InputError(
                f"the wheel is named {self.name} {self.version}, "
                f"but its METADATA says {name[:_LONGEST]!r} {version[:_LONGEST]!r}",
                "give the file its original name",
            )

    @property
    def platform(self) -> str:
        """``x86_64``, ``aarch64`` or ``any``. For a system other than Linux, the whole platform tag."""
        tag = min(tag.platform for tag in self.tags)
        return found[1] if (found := _LINUX.fullmatch(tag)) else tag

    @property
    def glibc(self) -> str:
        """The oldest glibc that its tags accept; empty if they name none."""
        versions = [version for tag in self.tags if (version := _glibc(tag.platform))]
        return "{}.{}".format(*min(versions)) if versions else ""


def parse(filename: str) -> WheelName:
    """The parts of a file name, also where a download has turned ``+`` into ``%2B``."""
    plain = unquote(filename)
    try:
        if len(plain) > _LONGEST or not re.fullmatch(r"[\w.+!-]+", plain):
            raise InvalidWheelFilename
        name, version, build, tags = parse_wheel_filename(plain)
    except (InvalidWheelFilename, InvalidVersion):
        raise InputError(
            f"{filename[:_LONGEST]} is not the name of a wheel",
            "give the file its original name, of the form NAME-VERSION-PYTHON-ABI-PLATFORM.whl",
        ) from None
    return WheelName(name, str(version), "".join(map(str, build)), tags)


def stem(name: str, version: str) -> str:
    """``NAME-VERSION``, as it starts the names of a wheel and of its dist-info folder."""
    return f"{canonicalize_name(name).replace('-', '_')}-{Version(version)}"


def _glibc(platform: str) -> tuple[int, int] | None:
    if found := _GLIBC.fullmatch(platform):
        return int(found[1]), int(found[2])
    return _OLD_MANYLINUX.get(platform.partition("_")[0])
