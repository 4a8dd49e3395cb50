"""The pages that pip and uv read: PEP 503 HTML and PEP 691 JSON, with PEP 658 metadata and PEP 592 yanks."""

from collections.abc import Iterable, Sequence
from html import escape

import msgspec
from packaging.version import Version

from wheelmatrix.publish.catalog import File

_API_VERSION = "1.1"
_ROOT = "../../"


def index_pages(index: str, names: Sequence[str]) -> dict[str, bytes]:
    """The list of one index's packages, by key."""
    return {
        f"{index}/index.json": _json(projects=[{"name": name} for name in names]),
        f"{index}/index.html": _html(index, (_link(name, {"href": f"{name}/"}) for name in names)),
    }


def package_pages(index: str, name: str, files: Sequence[File]) -> dict[str, bytes]:
    """The list of one package's files in one index, by key."""
    versions = sorted({file.version for file in files}, key=Version)
    return {
        f"{index}/{name}/index.json": _json(name=name, versions=versions, files=[*map(_entry, files)]),
        f"{index}/{name}/index.html": _html(f"Links for {name}", map(_anchor, files)),
    }


def _entry(file: File) -> dict[str, object]:
    return {
        "filename": file.file,
        "url": file.link(_ROOT),
        "hashes": {"sha256": file.sha256},
        "size": file.size,
        **({"requires-python": file.requires_python} if file.requires_python else {}),
        "core-metadata": {"sha256": file.metadata} if file.metadata else False,
        "yanked": file.yanked,
    }


def _anchor(file: File) -> str:
    attributes = {"href": f"{file.link(_ROOT)}#sha256={file.sha256}"}
    if file.requires_python:
        attributes["data-requires-python"] = file.requires_python
    if file.metadata:
        attributes["data-core-metadata"] = attributes["data-dist-info-metadata"] = f"sha256={file.metadata}"
    if file.yanked:
        attributes["data-yanked"] = "" if file.yanked is True else file.yanked
    return _link(file.file, attributes)


def _link(text: str, attributes: dict[str, str]) -> str:
    written = " ".join(f'{name}="{escape(value)}"' for name, value in attributes.items())
    return f"<a {written}>{escape(text)}</a><br>\n"


def _html(title: str, links: Iterable[str]) -> bytes:
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta name="pypi:repository-version" content="{_API_VERSION}">\n'
        f"<title>{escape(title)}</title>\n</head>\n<body>\n{''.join(links)}</body>\n</html>\n"
    ).encode()


def _json(**fields: object) -> bytes:
    return msgspec.json.encode({"meta": {"api-version": _API_VERSION}, **fields}) + b"\n"
