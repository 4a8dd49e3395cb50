"""What a publication did, or would do."""

from typing import Literal

import msgspec


class Sent(msgspec.Struct, frozen=True, kw_only=True):
    """One wheel of the wheelhouse."""

    file: str
    sha256: str
    status: Literal["new", "present"]
    """``present``: the same bytes were there already."""
    indexes: tuple[str, ...] = ()
    """The folders of a static index that list it."""
