"""A wheel's dist-info folder: reading METADATA and WHEEL, and editing METADATA."""

import itertools
import re
from collections.abc import Iterable

from wheelmatrix.binary import limits
from wheelmatrix.binary.span import DamagedError, located
from wheelmatrix.wheel.archive import Archive

_END_OF_HEADERS = re.compile(r"^\r?\n|\Z", re.MULTILINE)
_PROJECT = re.compile(r"[\w.-]*")


def dist_info(archive: Archive) -> str:
    """The name of the dist-info folder; empty if there is none."""
    tops = {name.partition("/")[0] for name in archive.members if "/" in name}
    folders = sorted(top for top in tops if top.endswith(".dist-info"))
    if len(folders) > 1:
        raise DamagedError(
            f"it has several dist-info folders ({folders[0]}, {folders[1]}), so no installer takes it",
            "build it again, in a clean folder",
        )
    return folders[0] if folders else ""


class Headers:
    """A file of ``Key: value`` lines and perhaps a body. Whatever is not edited keeps its bytes."""

    def __init__(self, data: bytes) -> None:
        whole = data.decode(errors="surrogateescape")
        end = next(_END_OF_HEADERS.finditer(whole)).start()
        self._head, self._body = whole[:end], whole[end:]

    @classmethod
    def of(cls, archive: Archive, name: str) -> "Headers":
        """A member's headers; none if there is no such member."""
        if not (member := archive.members.get(name)):
            return cls(b"")
        with located(name):
            limits.check_size(member.file_size, limits.METADATA, "it")
            return cls(b"".join(archive.chunks(member)))

    def __bytes__(self) -> bytes:
        return (self._head + self._body).encode(errors="surrogateescape")

    def all(self, key: str) -> tuple[str, ...]:
        values = (" ".join(found[2].split()) for found in _field(key).finditer(self._head))
        return tuple(value.encode(errors="replace").decode() for value in values)

    def first(self, key: str) -> str:
        return next(iter(self.all(key)), "")

    def set(self, key: str, value: str) -> None:
        self._head = _field(key).sub(lambda found: found[1] + value, self._head)

    def add(self, key: str, values: Iterable[str]) -> None:
        """Append the values that the key lacks."""
        newline = "\r\n" if self._head.endswith("\r\n") else "\n"
        present = self.all(key)
        for value in dict.fromkeys(" ".join(value.split()) for value in values):
            if value not in present:
                self._head += ("" if self._head.endswith("\n") else newline) + f"{key}: {value}{newline}"

    def rename_project(self, new: str) -> None:
        """Set the name, also where an extra requires other extras of the same project."""
        old = _normal(self.first("Name"))

        def renamed(found: re.Match[str]) -> str:
            project = _PROJECT.findall(found[2])[0]
            return found[1] + new + found[2][len(project) :] if _normal(project) == old else found[0]

        self._head = _field("Requires-Dist").sub(renamed, self._head)
        self.set("Name", new)


def tags(wheel_file: Headers) -> tuple[str, ...]:
    """The tags in a WHEEL file, one per combination."""
    lines = (line.split("-") for line in wheel_file.all("Tag") if line.count("-") == 2)
    each = (tag for parts in lines for tag in itertools.product(*(part.split(".") for part in parts)))
    found = list(itertools.islice(each, limits.TAGS + 1))
    limits.check(len(found), limits.TAGS, "tags")
    return tuple(dict.fromkeys(map("-".join, found)))


def _field(key: str) -> re.Pattern[str]:
    """Matches a key, and its value with any folded lines."""
    # Not a possessive group, which Python before 3.11.5 gets wrong.
    end = r"(?=\r?\n(?![ \t])|\r(?!\n)|\Z)"
    return re.compile(rf"^({key}:[ \t]*)(.*?){end}", re.MULTILINE | re.IGNORECASE | re.DOTALL)


def _normal(project: str) -> str:
    return re.sub(r"[-_.]+", "-", project).lower()
