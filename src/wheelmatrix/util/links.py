"""The links of an HTML page, as an installer reads those of an index."""

import posixpath
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import unquote


class Link(NamedTuple):
    href: str
    attributes: dict[str, str]

    @property
    def file(self) -> str:
        path = self.href.partition("#")[0].partition("?")[0]
        return unquote(posixpath.basename(path))

    @property
    def hashes(self) -> dict[str, str]:
        """From the fragment, which PEP 503 writes as ``#ALGORITHM=DIGEST``."""
        algorithm, _, digest = self.href.partition("#")[2].partition("=")
        return {algorithm: digest} if digest else {}


def of_page(page: bytes) -> list[Link]:
    parser = _Parser()
    parser.feed(page.decode(errors="replace"))
    return parser.links


class _Parser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[Link] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in attrs}
        if tag == "a" and attributes.get("href"):
            self.links.append(Link(attributes.pop("href"), attributes))
