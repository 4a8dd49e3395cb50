"""Reading over HTTP, with the user's proxy, CA bundle and .netrc."""

import io
from typing import BinaryIO, NamedTuple
from urllib.parse import urlsplit, urlunsplit

from wheelmatrix.publish import retry
from wheelmatrix.util import text
from wheelmatrix.util.errors import FailedError, InputError, UnavailableError
from wheelmatrix.version import __version__

_LARGEST_PAGE = 256 << 20
_CHUNK = 1 << 20


class Response(NamedTuple):
    status: int
    content_type: str
    body: bytes = b""


def without_login(url: str) -> str:
    """The URL without its user and password."""
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise InputError(f"{url} is not a URL: {error}") from None
    host = parts.netloc.rpartition("@")[2]
    return urlunsplit(parts._replace(netloc=host))


def get(
    url: str,
    *,
    accept: str = "*/*",
    login: tuple[str, str] | None = None,
    follow_redirects: bool = True,
    attempts: int = retry.ATTEMPTS,
) -> Response:
    """The server's response, once it is not a transient error."""

    def attempt() -> Response:
        body = io.BytesIO()
        response = _get_once(url, body, _LARGEST_PAGE, accept, login, follow_redirects)
        return response._replace(body=body.getvalue())

    return retry.with_retries(attempt, attempts)


def download(url: str, target: BinaryIO, largest: int) -> Response:
    """Write a file of at most ``largest`` bytes to ``target``."""

    def attempt() -> Response:
        target.seek(0)
        target.truncate()
        return _get_once(url, target, largest)

    return retry.with_retries(attempt)


def _get_once(
    url: str,
    target: BinaryIO,
    largest: int,
    accept: str = "*/*",
    login: tuple[str, str] | None = None,
    follow_redirects: bool = True,
) -> Response:
    # Importing requests is slow, and an index in a folder does not need it.
    import requests

    shown_url = without_login(url)
    headers = {"Accept": accept, "Cache-Control": "no-cache", "User-Agent": f"wheelmatrix/{__version__}"}
    try:
        with requests.get(
            url,
            headers=headers,
            auth=login,
            allow_redirects=follow_redirects,
            stream=True,
            timeout=retry.TIMEOUT_SECONDS,
        ) as response:
            if response.status_code in retry.TRANSIENT_STATUSES:
                raise retry.TransientError(f"{shown_url}: {response.status_code} {response.reason}")
            for chunk in response.iter_content(_CHUNK):
                target.write(chunk)
                if target.tell() > largest:
                    raise InputError(f"{shown_url} is larger than {text.size(largest)}", "check the URL")
            return Response(response.status_code, response.headers.get("Content-Type", ""))
    except requests.exceptions.SSLError as error:
        fix = "name the server's CA in REQUESTS_CA_BUNDLE"
        raise UnavailableError(f"{shown_url}: {error}", fix) from None
    except requests.TooManyRedirects:
        raise FailedError(f"{shown_url} redirects without end", "check the URL") from None
    except ValueError:
        raise InputError(f"{shown_url} is not a valid URL") from None
    except requests.RequestException as error:
        # Only the error's kind is shown, since its text may hold the login.
        raise retry.TransientError(f"no whole answer from {shown_url}: {type(error).__name__}") from None
