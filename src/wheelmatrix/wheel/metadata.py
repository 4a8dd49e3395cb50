"""A wheel's dist-info folder: reading METADATA and WHEEL, and editing METADATA."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Self

from packaging.utils import canonicalize_name

from wheelmatrix.binary import limits
from wheelmatrix.binary.span import DamagedError, located
from wheelmatrix.wheel.archive import Archive, opened

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_END_OF_HEADERS = re.compile(r"^\r?\n|\Z", re.MULTILINE)
_PROJECT_OF_REQUIREMENT = re.compile(r"[\w.-]*")


def requirements(lines: Iterable[str]) -> Iterator["Requirement"]:
    """Parse lines of ``Requires-Dist``, and pass over those that are not valid."""
    # Importing the parser is slow, and most questions about a wheel do without it.
    from packaging.requirements import InvalidRequirement, Requirement

    for line in lines:
        with contextlib.suppress(InvalidRequirement, RecursionError):
            yield Requirement(line)


def is_for_an_extra(requirement: "Requirement") -> bool:
    return "extra" in str(requirement.marker)


class Headers:
    """A file of ``Key: value`` lines and perhaps a body.

    Whatever is not edited keeps its bytes, which the ``email`` package does not promise.
    """

    def __init__(self, data: bytes) -> None:
        content = data.decode(errors="surrogateescape")
        end = next(_END_OF_HEADERS.finditer(content)).start()
        self._head = content[:end]
        self._body = content[end:]

    @classmethod
    def of(cls, archive: Archive, name: str) -> Self:
        """A member's headers; none if there is no such member."""
        return cls(read_small_member(archive, name))

    def __bytes__(self) -> bytes:
        return (self._head + self._body).encode(errors="surrogateescape")

    def all(self, key: str) -> tuple[str, ...]:
        """The values of a key, each on one line."""
        values = []
        for field in _field_pattern(key).finditer(self._head):
            value = _on_one_line(field["value"])
            # Bytes that are not UTF-8 stay in the file, but a value has to be printable.
            values.append(value.encode(errors="replace").decode())
        return tuple(values)

    def first(self, key: str) -> str:
        """The first value of a key; empty if it has none."""
        return next(iter(self.all(key)), "")

    def set(self, key: str, value: str) -> None:
        """Replace the value of a key that is there."""
        self._head = _field_pattern(key).sub(lambda field: field["key"] + value, self._head)

    def add(self, key: str, values: Iterable[str]) -> None:
        """Append the values that the key lacks."""
        newline = "\r\n" if self._head.endswith("\r\n") else "\n"
        present = list(self.all(key))
        for value in map(_on_one_line, values):
            if value in present:
                continue
            if not self._head.endswith("\n"):
                self._head += newline
            self._head += f"{key}: {value}{newline}"
            present.append(value)

    def remove(self, key: str) -> None:
        """Take out every line of a key."""
        field = _field_pattern(key)
        self._head = re.sub(field.pattern + r"\r?\n?", "", self._head, flags=field.flags)

    def rename_project(self, new_name: str) -> None:
        """Set the name, also where an extra requires other extras of the same project."""
        self.rename_requirements({canonicalize_name(self.first("Name")): new_name})
        self.set("Name", new_name)

    def rename_requirements(self, new_names: Mapping[str, str]) -> None:
        """Require other projects in the place of some, which are given by their normalised names."""

        def renamed(field: re.Match[str]) -> str:
            requirement = field["value"]
            project = _PROJECT_OF_REQUIREMENT.findall(requirement)[0]
            new_name = new_names.get(canonicalize_name(project), project)
            return field["key"] + new_name + requirement.removeprefix(project)

        self._head = _field_pattern("Requires-Dist").sub(renamed, self._head)


def dist_info(archive: Archive) -> str:
    """The name of the dist-info folder; empty if there is none."""
    top_folders = {name.partition("/")[0] for name in archive.members if "/" in name}
    folders = sorted(folder for folder in top_folders if folder.endswith(".dist-info"))
    if len(folders) > 1:
        raise DamagedError(
            f"it has several dist-info folders ({folders[0]}, {folders[1]}), so no installer takes it",
            "build it again, in a clean folder",
        )
    return folders[0] if folders else ""


def read_small_member(archive: Archive, name: str) -> bytes:
    """The whole of a metadata file; nothing if there is no such member."""
    member = archive.members.get(name)
    if member is None:
        return b""
    with located(name):
        limits.check_size(member.file_size, limits.METADATA, "it")
        return b"".join(archive.chunks(member))


def read_metadata(wheel: Path) -> Headers:
    """A wheel's METADATA file, byte for byte."""
    with located(wheel.name), opened(wheel) as archive:
        name = f"{dist_info(archive)}/METADATA"
        if name not in archive.members:
            raise DamagedError("it has no METADATA, so no installer takes it", "build it again")
        return Headers.of(archive, name)


def tags(wheel_file: Headers) -> tuple[str, ...]:
    """The tags in a WHEEL file, one per combination."""
    # A few short lines can stand for millions of combinations, so stop just past the limit.
    found = list(itertools.islice(_expanded_tags(wheel_file), limits.TAGS + 1))
    limits.check(len(found), limits.TAGS, "tags")
    return tuple(dict.fromkeys(found))


def _expanded_tags(wheel_file: Headers) -> Iterator[str]:
    """Yield each combination of a WHEEL file's tags: ``py2.py3-none-any`` gives two."""
    for line in wheel_file.all("Tag"):
        parts = line.split("-")
        if len(parts) != 3:
            continue
        choices = [part.split(".") for part in parts]
        for combination in itertools.product(*choices):
            yield "-".join(combination)


def _field_pattern(key: str) -> re.Pattern[str]:
    """Matches a ``key`` with its colon, and its ``value`` with any folded lines."""
    # A value ends before a line that is not indented. A possessive group would say this more simply,
    # but Python before 3.11.5 gets those wrong.
    end_of_value = r"(?=\r?\n(?![ \t])|\r(?!\n)|\Z)"
    pattern = rf"^(?P<key>{key}:[ \t]*)(?P<value>.*?){end_of_value}"
    return re.compile(pattern, re.MULTILINE | re.IGNORECASE | re.DOTALL)


def _on_one_line(value: str) -> str:
    return " ".join(value.split())
