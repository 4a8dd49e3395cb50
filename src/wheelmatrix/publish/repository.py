"""An index that takes uploads: where it is, and which files it already holds."""

import os
from datetime import datetime
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import msgspec
from twine.utils import DEFAULT_REPOSITORY, TEST_REPOSITORY

from wheelmatrix.errors import FailedError, InputError
from wheelmatrix.publish import web
from wheelmatrix.publish.storage import scheme_of

_JSON = "application/vnd.pypi.simple.v1+json"
_NAMED = {"pypi": DEFAULT_REPOSITORY, "testpypi": TEST_REPOSITORY}
_PUBLIC = {
    urlsplit(url).hostname: url.replace("//upload.", "//").replace("/legacy/", "/simple/")
    for url in _NAMED.values()
}
CREDENTIALS = (
    "set TWINE_USERNAME and TWINE_PASSWORD (for PyPI, TWINE_PASSWORD is the token), or use trusted publishing"
)


class Held(msgspec.Struct, frozen=True, rename="kebab"):
    """A file that the index lists, as in PEP 691."""

    filename: str
    hashes: dict[str, str] = {}
    upload_time: datetime | None = None


class _Listing(msgspec.Struct):
    files: list[Held]


class Repository(NamedTuple):
    """``pypi``, ``testpypi``, or the URL to which twine uploads."""

    place: str

    @property
    def url(self) -> str:
        return web.without_login(_NAMED.get(self.place, self.place))

    @property
    def public(self) -> bool:
        return urlsplit(self.url).hostname in _PUBLIC

    def twine_environment(self) -> dict[str, str]:
        """This process's variables, with this repository in the place of any that they name."""
        env = {name: value for name, value in os.environ.items() if not name.startswith("TWINE_REPOSITORY")}
        target = (
            {"TWINE_REPOSITORY": self.place} if self.place in _NAMED else {"TWINE_REPOSITORY_URL": self.url}
        )
        login = dict(zip(("TWINE_USERNAME", "TWINE_PASSWORD"), self._login() or (), strict=False))
        return {**env, **target, **login}

    def files(self, name: str) -> dict[str, Held]:
        """The files of a package, by name; none if it is new there."""
        for root in self._simple_roots():
            # Mirrors redirect to PyPI for a package that they lack, and those files are not theirs.
            url = f"{root}{name}/"
            login = None if self.public else self._login()
            answer = web.get(url, accept=f"{_JSON}, text/html;q=0.1", login=login, follow=False)
            if answer.status in (401, 403):
                raise FailedError(
                    f"{url} answers {answer.status}: the login is missing or wrong", CREDENTIALS
                )
            if answer.status == 200:
                return {held.filename: held for held in _parse(answer, url)}
        return {}

    def _simple_roots(self) -> tuple[str, ...]:
        if self.public:
            return (_PUBLIC[urlsplit(self.url).hostname or ""],)
        base = self.url.rstrip("/").removesuffix("/legacy")
        return (f"{base}/simple/", f"{base}/+simple/")

    def _login(self) -> tuple[str, str] | None:
        parts = urlsplit(self.place)
        user = unquote(parts.username or "") or os.environ.get("TWINE_USERNAME")
        password = unquote(parts.password or "") or os.environ.get("TWINE_PASSWORD")
        return (user, password) if user and password else None


def takes_uploads(place: str) -> bool:
    return place in _NAMED or scheme_of(place) in ("http", "https")


def _parse(answer: web.Answer, url: str) -> list[Held]:
    if "json" not in answer.content_type:
        links = _Links()
        links.feed(answer.body.decode(errors="replace"))
        return links.found
    try:
        return msgspec.json.decode(answer.body, type=_Listing).files
    except msgspec.DecodeError as error:
        raise InputError(f"{url} is not a package's page: {error}", "check the upload URL") from None


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[Held] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (href := dict(attrs).get("href")):
            address, _, fragment = href.partition("#")
            algorithm, _, digest = fragment.partition("=")
            name = unquote(address.partition("?")[0].rpartition("/")[2])
            self.found.append(Held(name, {algorithm: digest} if digest else {}))
