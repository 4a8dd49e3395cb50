"""An index that takes uploads: where it is, which files it already holds, and uploading to it with twine."""

import os
import re
import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import msgspec
from twine.utils import DEFAULT_REPOSITORY, TEST_REPOSITORY

from wheelmatrix.publish import gate, retry
from wheelmatrix.publish.index.storage import scheme_of
from wheelmatrix.util import links, net, process, text
from wheelmatrix.util.errors import FailedError, InputError, UnavailableError

CREDENTIALS = (
    "set TWINE_USERNAME and TWINE_PASSWORD (for PyPI, TWINE_PASSWORD is the token), or use trusted publishing"
)
_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"
_UPLOAD_URLS = {"pypi": DEFAULT_REPOSITORY, "testpypi": TEST_REPOSITORY}
_PUBLIC_HOSTS = {urlsplit(url).hostname for url in _UPLOAD_URLS.values()}

# With -P, a twine.py in the working directory is not taken for twine.
_TWINE_ARGUMENTS = (
    "-P",
    "-m",
    "twine",
    "--no-color",
    "upload",
    "--non-interactive",
    "--disable-progress-bar",
)
_SECONDS_PER_FILE = 4 * net.TIMEOUT_SECONDS
_SLOWEST_BYTES_PER_SECOND = 50_000
_LONGEST_MESSAGE = 500
_STATUS = re.compile(r"HTTPError: (\d{3})")
_NAME_TAKEN = re.compile(r"already (exist|been used)")
_NETWORK_ERROR = re.compile(r"ConnectionError|ChunkedEncodingError|Timeout")


class RemoteFile(msgspec.Struct, frozen=True, rename="kebab"):
    """A file that the index lists, as in PEP 691."""

    filename: str
    hashes: dict[str, str] = {}
    upload_time: datetime | None = None


class _Listing(msgspec.Struct):
    files: list[RemoteFile]


class Repository(NamedTuple):
    place: str
    """``pypi``, ``testpypi``, or the URL to which twine uploads, which may hold a login."""

    @property
    def url(self) -> str:
        return net.without_login(_UPLOAD_URLS.get(self.place, self.place))

    @property
    def public(self) -> bool:
        """Whether it is PyPI or TestPyPI."""
        return urlsplit(self.url).hostname in _PUBLIC_HOSTS

    def twine_environment(self) -> dict[str, str]:
        """This process's variables, with this repository in the place of any that they name."""
        env = {name: value for name, value in os.environ.items() if not name.startswith("TWINE_REPOSITORY")}
        if self.place in _UPLOAD_URLS:
            # By its name, twine also finds it in ~/.pypirc.
            env["TWINE_REPOSITORY"] = self.place
        else:
            env["TWINE_REPOSITORY_URL"] = self.url
        login = self._login()
        if login:
            env["TWINE_USERNAME"], env["TWINE_PASSWORD"] = login
        return env

    def files(self, name: str) -> dict[str, RemoteFile]:
        """The files of a package, by name; none if it is new there."""
        login = None if self.public else self._login()
        for root in self._simple_roots():
            url = f"{root}{name}/"
            # Mirrors redirect to PyPI for a package that they lack, and those files are not theirs.
            response = net.get(url, accept=_ACCEPT, login=login, follow_redirects=False)
            if response.status in (401, 403):
                cause = f"{url} answers {response.status}: the login is missing or wrong"
                raise FailedError(cause, CREDENTIALS)
            if response.status == 200:
                return {file.filename: file for file in _parse_page(response, url)}
        return {}

    def _simple_roots(self) -> tuple[str, ...]:
        """Where its list of packages may be."""
        if self.public:
            host = (urlsplit(self.url).hostname or "").removeprefix("upload.")
            return (f"https://{host}/simple/",)
        base = self.url.rstrip("/").removesuffix("/legacy")
        # The second is devpi's.
        return (f"{base}/simple/", f"{base}/+simple/")

    def _login(self) -> tuple[str, str] | None:
        parts = urlsplit(self.place)
        user = unquote(parts.username or "") or os.environ.get("TWINE_USERNAME")
        password = unquote(parts.password or "") or os.environ.get("TWINE_PASSWORD")
        if user and password:
            return user, password
        return None


def takes_uploads(place: str) -> bool:
    """Whether ``--to`` names a repository, and not a static index."""
    return place in _UPLOAD_URLS or scheme_of(place) in ("http", "https")


def upload_with_twine(repository: Repository, files: Sequence[Path]) -> Exception | None:
    """Upload files in turn, up to the first that fails, and return its error. It may have arrived anyway."""
    # twine wraps its messages at the terminal's width.
    env = repository.twine_environment() | {"COLUMNS": "1000"}
    total_size = sum(file.stat().st_size for file in files)
    timeout = len(files) * _SECONDS_PER_FILE + total_size / _SLOWEST_BYTES_PER_SECOND
    result = process.run([sys.executable, *_TWINE_ARGUMENTS, *files], env=env, timeout=timeout)
    if result.ok:
        return None
    if result.timed_out:
        return retry.TransientError(f"the upload to {repository.url} failed: it took too long")
    hide_secrets = text.redactor(text.secrets_in(env))
    return _explain_twine_error(repository, _last_error(hide_secrets(result.output)))


def _parse_page(response: net.Response, url: str) -> list[RemoteFile]:
    if "json" not in response.content_type:
        return [RemoteFile(link.file, link.hashes) for link in links.of_page(response.body)]
    try:
        return msgspec.json.decode(response.body, type=_Listing).files
    except msgspec.DecodeError as error:
        raise InputError(f"{url} is not a package's page: {error}", "check the upload URL") from None


def _explain_twine_error(repository: Repository, message: str) -> Exception:
    cause = f"the upload to {repository.url} failed: {message}"
    answered = _STATUS.search(message)
    status = int(answered[1]) if answered else None
    if status in net.TRANSIENT_STATUSES or (status is None and _NETWORK_ERROR.search(message)):
        return retry.TransientError(cause)
    if "NonInteractive" in message:
        return UnavailableError(f"there are no credentials for {repository.url}", CREDENTIALS)
    if status == 409 or _NAME_TAKEN.search(message):
        return FailedError(cause, gate.NEW_VERSION)
    if status in (401, 403):
        return FailedError(cause, CREDENTIALS)
    return FailedError(cause, "fix that, and run the same command again; it goes on where it stopped")


def _last_error(output: str) -> str:
    """twine's last message of the level ERROR, or else its last line, which ends a traceback."""
    output = output.strip()
    separator = "ERROR " if "ERROR " in output else "\n"
    message = output.rpartition(separator)[2]
    return " ".join(message.split())[:_LONGEST_MESSAGE]
