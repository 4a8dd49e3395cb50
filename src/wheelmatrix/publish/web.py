"""Reading small files over HTTP, with the user's proxy, CA bundle and .netrc."""

from typing import NamedTuple
from urllib.parse import urlsplit, urlunsplit

from wheelmatrix import text
from wheelmatrix.errors import FailedError, InputError, UnavailableError
from wheelmatrix.publish import retry
from wheelmatrix.version import __version__

_LARGEST = 256 << 20


class Answer(NamedTuple):
    status: int
    body: bytes
    content_type: str


def without_login(url: str) -> str:
    """The URL without its user and password."""
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise InputError(f"{url} is not a URL: {error}") from None
    return urlunsplit(parts._replace(netloc=parts.netloc.rpartition("@")[2]))


def get(
    url: str, *, accept: str = "*/*", login: tuple[str, str] | None = None, follow: bool = True
) -> Answer:
    """The server's answer, once it is not a passing error."""
    import requests

    shown = without_login(url)
    headers = {"Accept": accept, "Cache-Control": "no-cache", "User-Agent": f"wheelmatrix/{__version__}"}

    def attempt() -> Answer:
        try:
            with requests.get(
                url,
                headers=headers,
                auth=login,
                allow_redirects=follow,
                stream=True,
                timeout=retry.TIMEOUT_SECONDS,
            ) as response:
                if response.status_code in retry.PASSING_STATUSES:
                    raise retry.Passing(f"{shown}: {response.status_code} {response.reason}")
                body = bytearray()
                for chunk in response.iter_content(1 << 20):
                    body += chunk
                    if len(body) > _LARGEST:
                        raise InputError(f"{shown} is larger than {text.size(_LARGEST)}", "check the URL")
                return Answer(response.status_code, bytes(body), response.headers.get("Content-Type", ""))
        except requests.exceptions.SSLError as error:
            raise UnavailableError(
                f"{shown}: {error}", "name the server's CA in REQUESTS_CA_BUNDLE"
            ) from None
        except requests.TooManyRedirects:
            raise FailedError(f"{shown} redirects without end", "check the URL") from None
        except ValueError:
            raise InputError(f"{shown} is not a valid URL") from None
        except requests.RequestException as error:
            raise retry.Passing(f"no whole answer from {shown}: {type(error).__name__}") from None

    return retry.patiently(attempt)
