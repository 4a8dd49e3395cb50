"""Reading a page that something else wrote: its links, and whether it is an index.

Only an index is ever written again, which keeps its links and nothing else. So a page counts as one only if
it says so, or if it holds next to no text beside links that are labelled with their targets.
"""

import json
import posixpath
import re
from collections.abc import Collection, Iterator
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

import msgspec
from packaging.utils import canonicalize_name

from wheelmatrix.publish.index.catalog import DATA_ATTRIBUTE, AdoptedLink

MARK = "data-wheelmatrix"
"""Tells our links to files that are kept elsewhere from those that another tool adds to the page."""
_SCHEMES = ("", "http", "https", "ftp", "file", "s3", "gs")
_NOT_PROSE = ("title", "h1", "h2", "h3", "th", "address", "script", "style")
_WORD = re.compile(r"(?<!\S)[^\W\d_]{2,}[.,:;!?]?(?!\S)")
_WORDS_FOR_EACH_FILE = 3
_WORDS_ON_A_PACKAGE_PAGE = 30
# A web server's listing cuts long names short.
_START_OF_A_NAME = 8


class OldPage(NamedTuple):
    links: list[AdoptedLink]
    is_index: bool


def parse(key: str, data: bytes, packages: Collection[str]) -> OldPage:
    """The page under a key. ``packages`` are those known to have a page in a folder beside it."""
    try:
        content = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        content = data.decode("latin-1")
    if key.endswith(".json"):
        return _parse_json(content)

    parser = _Parser()
    # In a page, "<![" starts a comment. Some versions of the parser raise an error there.
    parser.feed(content.replace("<![", "<!"))
    parser.close()
    links = list(parser.links())
    return OldPage(links, parser.claims_to_be_index or _is_index(key, links, parser.prose, packages))


def package_of(key: str, links: Collection[AdoptedLink]) -> str:
    """The package whose PEP 503 page this is, or an empty string."""
    folder, file = posixpath.split(key)
    name = posixpath.basename(folder)
    found = {link.distribution.name for link in links if link.distribution}
    return name if file.startswith("index.") and name in found else ""


def folder_of(link: AdoptedLink) -> str:
    """The normalised name of the folder to which a link leads."""
    path = unquote(urlsplit(link.href).path).removesuffix("index.html")
    return canonicalize_name(posixpath.basename(path.rstrip("/")))


def _is_index(key: str, links: list[AdoptedLink], prose: list[str], packages: Collection[str]) -> bool:
    files = [link for link in links if link.distribution]
    others = [link for link in links if not link.distribution]
    folders = [link for link in others if canonicalize_name(link.text.rstrip("/")) == folder_of(link)]
    # A saved listing has links to its parent, and to sort it.
    labels = [link.text for link in others if link not in folders and not link.href.startswith(("?", ".."))]
    words = len(_WORD.findall(" ".join([*prose, *labels])))
    if not files:
        return not words and any(folder_of(link) in packages for link in folders)

    labelled = sum(link.file[:_START_OF_A_NAME] in unquote(link.text) for link in files)
    allowance = _WORDS_ON_A_PACKAGE_PAGE if labelled and package_of(key, files) else 0
    return words <= allowance + labelled * _WORDS_FOR_EACH_FILE


class _Parser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.claims_to_be_index = False
        self.prose: list[str] = []
        self._anchors: list[tuple[dict[str, str], list[str]]] = []
        self._base = ""
        self._within = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in attrs}
        if tag == "a" and "href" in attributes:
            self._anchors.append((attributes, []))
            self._within = tag
        elif tag in _NOT_PROSE:
            self._within = tag
        elif tag in ("br", "p", "li", "td", "div"):
            self._within = ""  # What was open lacks its end tag.
        elif tag == "base":
            self._base = self._base or attributes.get("href", "").strip()
        elif tag == "meta" and attributes.get("name") == "pypi:repository-version":
            self.claims_to_be_index = True

    def handle_endtag(self, tag: str) -> None:
        if tag == self._within:
            self._within = ""

    def handle_data(self, data: str) -> None:
        if self._within == "a":
            self._anchors[-1][1].append(data)
        elif not self._within:
            self.prose.append(data)
        elif self._within in ("title", "h1") and data.strip().startswith("Links for "):
            self.claims_to_be_index = True

    def links(self) -> Iterator[AdoptedLink]:
        for attributes, text in self._anchors:
            href = _resolve(self._base, attributes["href"].strip())
            kept = {name: value for name, value in attributes.items() if re.match(DATA_ATTRIBUTE, name)}
            if href:
                yield AdoptedLink(href=href, text="".join(text).strip(), attributes=kept)


def _resolve(base: str, href: str) -> str:
    """The link as it must be written without ``<base>``. Empty if it is no URL, or would run a script."""
    try:
        if urlsplit(base).netloc:
            href = urljoin(base, href)
        elif not (urlsplit(href).scheme or href.startswith("/")):
            # `urljoin` would drop the leading "../" of a relative base.
            href = base[: base.rfind("/") + 1] + href
        return href if urlsplit(href).scheme in _SCHEMES else ""
    except ValueError:
        return ""


class _JsonFile(msgspec.Struct, rename="kebab"):
    filename: str
    url: str
    hashes: dict[str, str] = {}
    size: int | None = None
    requires_python: str | None = None
    upload_time: str | None = None
    core_metadata: bool | dict[str, str] | None = None
    dist_info_metadata: bool | dict[str, str] | None = None
    yanked: bool | str | None = None
    is_marked: bool = msgspec.field(default=False, name="_wheelmatrix")


class _JsonProject(msgspec.Struct):
    name: str


class _JsonPage(msgspec.Struct):
    files: list[_JsonFile] | None = None
    projects: list[_JsonProject] | None = None
    meta: dict[str, object] = {}


def _parse_json(content: str) -> OldPage:
    """A page of PEP 691, with its links as HTML would have them."""
    try:
        page = msgspec.json.decode(content, type=_JsonPage)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return OldPage([], is_index=False)
    links = [_from_json(file) for file in page.files or ()]
    for project in page.projects or ():
        links.append(AdoptedLink(href=_resolve("", f"{canonicalize_name(project.name)}/"), text=project.name))
    return OldPage([link for link in links if link.href], "api-version" in page.meta or bool(page.files))


def _from_json(file: _JsonFile) -> AdoptedLink:
    metadata = file.core_metadata or file.dist_info_metadata
    values = {
        "data-requires-python": file.requires_python,
        "data-upload-time": file.upload_time,
        "data-core-metadata": metadata and (_best_hash(metadata) if isinstance(metadata, dict) else "true"),
        "data-yanked": file.yanked,
        MARK: file.is_marked,
    }
    attributes = {name: "" if value is True else str(value) for name, value in values.items() if value}
    href = f"{file.url.partition('#')[0]}#{_best_hash(file.hashes)}" if file.hashes else file.url
    return AdoptedLink(href=_resolve("", href), text=file.filename, attributes=attributes, size=file.size)


def _best_hash(hashes: dict[str, str]) -> str:
    algorithm = "sha256" if "sha256" in hashes else min(hashes)
    return f"{algorithm}={hashes[algorithm]}"
