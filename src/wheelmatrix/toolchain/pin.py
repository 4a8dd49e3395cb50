"""An exact requirement, as uv lists it and matrix.lock stores it."""

from typing import Self

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

_HASH_OPTION = " --hash="


class Pin(msgspec.Struct, frozen=True):
    """``str`` gives the line of a requirements file, such as ``six==1.16.0 --hash=sha256:…``."""

    requirement: str
    """The line without its hashes."""
    hashes: tuple[str, ...] = ()
    name: str = ""
    """Normalised. It is empty where uv lists a folder by its path alone."""
    version: str = ""
    url: str = ""

    @classmethod
    def parse(cls, line: str) -> Self:
        written, *hashes = " ".join(line.split()).split(_HASH_OPTION)
        try:
            requirement = Requirement(written)
        except InvalidRequirement:
            return cls(written, tuple(hashes))
        version = next((clause.version for clause in requirement.specifier if clause.operator == "=="), "")
        return cls(
            written, tuple(hashes), canonicalize_name(requirement.name), version, requirement.url or ""
        )

    def __str__(self) -> str:
        return _HASH_OPTION.join([self.requirement, *self.hashes])
