"""Reading over HTTP, with the user's proxy, CA bundle and .netrc.

Importing requests is slow and most commands use no network, so only the functions that need it import it.
"""

import configparser
import contextlib
import io
import os
import ssl
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple
from urllib.parse import urlsplit, urlunsplit

from wheelmatrix.util import log, process, text
from wheelmatrix.util.errors import FailedError, InputError, UnavailableError
from wheelmatrix.version import __version__

if TYPE_CHECKING:
    import requests

ATTEMPTS = 6
TIMEOUT_SECONDS = 30
TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")

_LARGEST_PAGE = 256 << 20
_CHUNK = 1 << 20
_TRY_LATER = "check the network, or run the same command again once the server is back"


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
    attempts: int = ATTEMPTS,
) -> Response:
    """Return the server's response, once it is not a transient error."""
    body = io.BytesIO()
    response = _fetch(url, body, _LARGEST_PAGE, attempts, accept, login, follow_redirects)
    return response._replace(body=body.getvalue())


def download(url: str, target: Path, *, largest: int = sys.maxsize, attempts: int = ATTEMPTS) -> int:
    """Write the server's answer to a file, and return its status."""
    with target.open("wb") as file:
        return _fetch(url, file, largest, attempts).status


def ca_bundle() -> Path | None:
    """The file of the certificates that this machine trusts."""
    candidates = [os.environ.get(name) for name in CA_VARIABLES]
    candidates += [pip_settings().get("cert"), ssl.get_default_verify_paths().cafile]
    for candidate in candidates:
        if candidate and Path(candidate).is_file():
            return Path(candidate).resolve()
    return None


def pip_settings() -> dict[str, str]:
    """What ``pip install`` would be set to, from its files and then its variables."""
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(_pip_files())
    except (configparser.Error, UnicodeError):
        return {}
    settings = {}
    for section in ("global", "install"):
        if parser.has_section(section):
            for key, value in parser[section].items():
                settings[key.replace("_", "-")] = value
    for name in os.environ:
        if name.startswith("PIP_"):
            key = name.removeprefix("PIP_").lower().replace("_", "-")
            settings[key] = os.environ[name]
    return settings


def _pip_files() -> list[Path]:
    """pip's configuration files, in the order in which it reads them."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:  # This is how pip is told to read none.
        return []
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    files = [
        Path("/etc/xdg/pip/pip.conf"),
        Path("/etc/pip.conf"),
        Path.home() / ".pip/pip.conf",
        config_home / "pip/pip.conf",
    ]
    if chosen:
        files.append(Path(chosen))
    return files


def _fetch(
    url: str,
    target: BinaryIO,
    largest: int,
    attempts: int,
    accept: str = "*/*",
    login: tuple[str, str] | None = None,
    follow_redirects: bool = True,
) -> Response:
    import requests

    shown_url = text.hide_logins(without_login(url))
    # urllib3 tries again only until the headers have come. This loop is for a body that breaks off.
    for _ in range(attempts):
        with _errors_explained(shown_url, attempts), _session(attempts) as session:
            log.debug(f"GET {shown_url}")
            response = session.get(
                url,
                headers={"Accept": accept},
                auth=login,
                allow_redirects=follow_redirects,
                stream=True,
                timeout=TIMEOUT_SECONDS,
            )
            with response, contextlib.suppress(requests.RequestException):
                _save(response, target, largest, shown_url)
                break
    else:
        raise UnavailableError(f"no whole answer from {shown_url} (tried {attempts} times)", _TRY_LATER)

    log.debug(f"{response.status_code} {response.reason} from {shown_url}")
    if response.status_code in TRANSIENT_STATUSES:
        cause = f"{shown_url}: {response.status_code} {response.reason} (tried {attempts} times)"
        raise UnavailableError(cause, _TRY_LATER)
    return Response(response.status_code, response.headers.get("Content-Type", ""))


def _session(attempts: int) -> "requests.Session":
    import requests
    import urllib3

    retry = urllib3.Retry(
        total=attempts - 1,
        other=0,  # A certificate that is refused will be refused again.
        status_forcelist=TRANSIENT_STATUSES,
        raise_on_status=False,
        respect_retry_after_header=False,  # A server may ask for hours.
        backoff_factor=0.25,
        backoff_jitter=0.1,
    )

    class Adapter(requests.adapters.HTTPAdapter):
        def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
            host, pool = super().build_connection_pool_key_attributes(*args, **kwargs)
            if host["scheme"] == "https":
                pool["ssl_context"] = _tls_context()
            return host, pool

    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, Adapter(max_retries=retry))
    session.headers.update({"Cache-Control": "no-cache", "User-Agent": f"wheelmatrix/{__version__}"})
    return session


def _tls_context() -> ssl.SSLContext:
    """Trust the public CAs and the user's. The user's bundle often holds only a company's."""
    import certifi
    import urllib3

    context = urllib3.util.create_urllib3_context()
    context.load_verify_locations(certifi.where())
    if bundle := ca_bundle():
        context.load_verify_locations(bundle)
    return context


def _save(response: "requests.Response", target: BinaryIO, largest: int, shown_url: str) -> None:
    target.seek(0)
    target.truncate()
    for chunk in response.iter_content(_CHUNK):
        process.check_stopped()
        target.write(chunk)
        if target.tell() > largest:
            raise InputError(f"{shown_url} is larger than {text.size(largest)}", "check the URL")


@contextlib.contextmanager
def _errors_explained(shown_url: str, attempts: int) -> Iterator[None]:
    """Turn the errors of requests into ours. Their own text may hold the URL's login or query."""
    import requests

    try:
        yield
    except requests.exceptions.SSLError as error:
        reason = getattr(error.args[0], "reason", error)
        fix = "name the server's CA in REQUESTS_CA_BUNDLE"
        raise UnavailableError(f"{shown_url}: {reason}", fix) from None
    except requests.TooManyRedirects:
        raise FailedError(f"{shown_url} redirects without end", "check the URL") from None
    except ValueError:
        fix = "correct it; if a proxy is set, that must be an http:// or https:// URL too"
        raise InputError(f"{shown_url}, or its proxy, is not a valid URL", fix) from None
    except requests.RequestException as error:
        cause = f"no answer from {shown_url}: {type(error).__name__} (tried {attempts} times)"
        raise UnavailableError(cause, _TRY_LATER) from None
