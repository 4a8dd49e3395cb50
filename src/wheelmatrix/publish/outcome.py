"""What a publication did, or would do."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import msgspec

Status = Literal["new", "present"]
"""Whether a file was published now, or the same bytes were there already."""


class PublishedFile(msgspec.Struct, frozen=True, kw_only=True):
    """One wheel or sdist."""

    file: str
    sha256: str
    status: Status
    indexes: tuple[str, ...] = ()
    """The folders of a static index that list it."""


class Publication(NamedTuple):
    wheels: list[PublishedFile]
    sdists: list[PublishedFile]
    warnings: list[str]


Progress = Callable[[str], object]
"""A callback that is told of each slow step as it starts."""


def no_progress(message: str) -> None:
    """The ``Progress`` of a caller that shows none."""
