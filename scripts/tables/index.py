"""Listing a project's released wheels on a package index."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from wheelmatrix.util import net

_LINK = re.compile(r'<a\s[^>]*href="(?:[^"]*/)?(?P<file>[^"/#]+\.whl)[^>]*>')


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
    for link in _LINK.finditer(response.body.decode()):
        _name, version, _build, tags = parse_wheel_filename(unquote(link["file"]))
        if not version.is_prerelease and "data-yanked" not in link[0]:
            found += [Wheel(version, tag) for tag in tags]
    return found
