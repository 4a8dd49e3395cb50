"""Listing a project's released wheels on a package index."""

from typing import NamedTuple

from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from wheelmatrix.util import links, net


class Wheel(NamedTuple):
    version: Version
    tag: Tag


def wheels(index: str, project: str) -> list[Wheel]:
    """One entry for each tag of each wheel that is neither a pre-release nor yanked."""
    url = f"{index.rstrip('/')}/{project}/"
    response = net.get(url, accept="text/html")
    if response.status != 200:
        raise SystemExit(f"{net.without_login(url)} answers {response.status}")

    found = []
    for link in links.of_page(response.body):
        if not link.file.endswith(".whl") or "data-yanked" in link.attributes:
            continue
        _name, version, _build, tags = parse_wheel_filename(link.file)
        if not version.is_prerelease:
            found += [Wheel(version, tag) for tag in tags]
    return found
