"""A wheel's METADATA file, byte for byte."""

from pathlib import Path

from wheelmatrix.binary.span import DamagedError, located
from wheelmatrix.wheel import archive
from wheelmatrix.wheel.metadata import Headers, dist_info


def read(wheel: Path) -> Headers:
    with located(wheel.name), archive.opened(wheel) as opened:
        name = f"{dist_info(opened)}/METADATA"
        if name not in opened.members:
            raise DamagedError("it has no METADATA, so no installer takes it", "build it again")
        return Headers.of(opened, name)
