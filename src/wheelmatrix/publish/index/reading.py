"""Reading a static index wherever it is: in a folder, in a bucket, or behind a URL."""

from pathlib import Path
from urllib.parse import quote, urljoin

from wheelmatrix.publish.index import catalog as catalogs
from wheelmatrix.publish.index import storage
from wheelmatrix.publish.index.catalog import Catalog, Release
from wheelmatrix.release import files
from wheelmatrix.release.model import Manifest
from wheelmatrix.util import net, store, text
from wheelmatrix.util.errors import InputError


class Reader:
    """The files of one index, by key."""

    def __init__(self, place: str | storage.Storage) -> None:
        self._url = ""
        self._storage = None
        if isinstance(place, str) and storage.scheme_of(place) in ("http", "https"):
            self._url = root_of(place).rstrip("/") + "/"
            self.name = text.hide_logins(net.without_login(self._url))
        else:
            self._storage = storage.open_storage(place) if isinstance(place, str) else place
            self.name = self._storage.name

    def read(self, key: str) -> bytes | None:
        """A file; None if the index has none of that name."""
        if self._storage:
            return self._storage.read(key).data
        response = net.get(self._url + quote(key))
        if response.status == 404:
            return None
        _require_success(response.status, self.name + key)
        return response.body

    def catalog(self) -> Catalog:
        """An empty one where there is no index yet."""
        data = self.read(catalogs.KEY)
        return Catalog() if data is None else catalogs.decode(data, self.name)

    def manifest(self, release: Release) -> Manifest:
        return release.parse_manifest(self.read(release.manifest_key), self.name)

    def download(self, key_or_url: str, sha256: str, target: Path) -> None:
        """Copy a file of the index, or one that it links to. ``sha256`` is empty if it is not known."""
        shown = text.hide_logins(key_or_url)
        if self._url and key_or_url.startswith("/"):
            key_or_url = urljoin(self._url, key_or_url)
        if storage.scheme_of(key_or_url):
            _require_success(net.download(key_or_url, target), shown)
        elif self._url:
            _require_success(net.download(self._url + quote(key_or_url), target), self.name + shown)
        elif not key_or_url.startswith(("/", "..")) and (data := self.read(key_or_url)) is not None:
            target.write_bytes(data)
        else:
            raise InputError(f"the index at {self.name} lacks {shown}", "restore the file from a backup")

        if sha256 and not store.has_digest(target, sha256):
            raise InputError(f"{shown} is not the file that {self.name} lists", "restore it from a backup")


def root_of(place: str) -> str:
    """People copy the URL of whichever file of the index they have open."""
    for file in ("index.html", catalogs.KEY, files.NAME):
        place = place.removesuffix(file)
    return place


def _require_success(status: int, url: str) -> None:
    if status != 200:
        fix = "put the login in ~/.netrc or in the URL" if status in (401, 403) else "check the URL"
        raise InputError(f"{url} answers {status}", fix)
