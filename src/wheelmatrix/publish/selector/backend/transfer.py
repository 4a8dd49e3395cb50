"""Downloading a wheel and checking its hash, through the proxy and with the CA bundle that pip would use.

An installer does not pass its command line on to a backend, so ``--proxy`` and ``--cert`` do not arrive.
Variables and pip's configuration files do.
"""

from __future__ import annotations

import base64
import configparser
import hashlib
import http.client
import netrc
import os
import ssl
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

from .refusal import Refusal

_ATTEMPTS = 4
_TIMEOUT_SECONDS = 30
_CHUNK = 1 << 20
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_CA_BUNDLE_VARIABLES = ("PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")


def fetch(url: str, sha256: str, target: Path) -> None:
    """Download a file. It appears under its name only if its hash is right."""
    partial = target.with_name(f"{target.name}.partial")
    try:
        found = _download_with_retries(url, partial)
        if found != sha256:
            raise Refusal(
                f"{url} has the wrong sha256 hash: {found}, where the release recorded {sha256}",
                "the file was changed on the server or on the way; tell the project, and do not install it",
            )
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _download_with_retries(url: str, target: Path) -> str:
    opener = _opener(url)
    failures = 0
    while True:
        try:
            return _download(opener, url, target)
        except (OSError, http.client.HTTPException) as error:
            failures += 1
            if failures == _ATTEMPTS or not _is_transient(error):
                raise Refusal(f"cannot download {url}: {error}", _fix_for(error)) from None
            time.sleep(0.125 * 2**failures)


def _download(opener: urllib.request.OpenerDirector, url: str, target: Path) -> str:
    """Write the file, and return its hash."""
    request = urllib.request.Request(url, headers={"User-Agent": "wheelmatrix-selector"})
    login = _login_for(url)
    if login:
        # The login is for this host alone, and must not follow a redirect.
        request.add_unredirected_header("Authorization", "Basic " + base64.b64encode(login.encode()).decode())
    digest = hashlib.sha256()
    with opener.open(request, timeout=_TIMEOUT_SECONDS) as response, target.open("wb") as file:
        while chunk := response.read(_CHUNK):
            digest.update(chunk)
            file.write(chunk)
        # Read in pieces, a body that breaks off looks like one that ends.
        if response.length:
            raise http.client.IncompleteRead(b"", response.length)
    return digest.hexdigest()


def _is_transient(error: Exception) -> bool:
    if isinstance(error, urllib.error.HTTPError):
        return error.code in _TRANSIENT_STATUSES
    return not _is_about_certificates(error)


def _is_about_certificates(error: Exception) -> bool:
    return isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError)


def _fix_for(error: Exception) -> str:
    if _is_about_certificates(error):
        return "name the CA bundle in PIP_CERT or SSL_CERT_FILE; pip's --cert does not reach the selector"
    if isinstance(error, urllib.error.HTTPError) and error.code in (401, 403):
        return "put the login for that host in ~/.netrc"
    if isinstance(error, urllib.error.HTTPError):
        return "try again later, and tell the project if it lasts"
    return "check the network; set a proxy in HTTPS_PROXY, since pip's --proxy does not reach the selector"


def _opener(url: str) -> urllib.request.OpenerDirector:
    settings = _pip_settings()
    proxies = urllib.request.getproxies()
    pip_proxy = os.environ.get("PIP_PROXY") or settings.get("proxy")
    for scheme in ("http", "https"):
        proxy = pip_proxy or proxies.get(scheme) or proxies.get("all")
        if proxy:
            proxies[scheme] = proxy

    context = ssl.create_default_context()
    bundles = [settings.get("cert"), *(os.environ.get(name) for name in _CA_BUNDLE_VARIABLES)]
    for bundle in dict.fromkeys(filter(None, bundles)):
        path = Path(bundle).expanduser()
        try:
            if path.is_dir():
                context.load_verify_locations(capath=path)
            else:
                context.load_verify_locations(cafile=path)
        except OSError as error:
            raise Refusal(
                f"cannot download {url}: the CA bundle {bundle} cannot be read: {error}",
                "correct the variable or the pip setting that names it",
            ) from None
    handlers = (urllib.request.ProxyHandler(proxies), urllib.request.HTTPSHandler(context=context))
    return urllib.request.build_opener(*handlers)


def _pip_settings() -> dict[str, str]:
    """The settings in pip's configuration files. A later file wins, as in pip."""
    named_file = os.environ.get("PIP_CONFIG_FILE", "")
    if named_file == os.devnull:
        return {}
    user_folder = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    files = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", "~/.pip/pip.conf", f"{user_folder}/pip/pip.conf"]
    files += [f"{sys.prefix}/pip.conf", named_file]
    parser = configparser.RawConfigParser()
    try:
        parser.read(map(os.path.expanduser, files))
    except (configparser.Error, UnicodeError):
        # pip would have stopped at this file, so the installer is another one.
        return {}
    settings: dict[str, str] = {}
    for section in ("global", "install"):
        if parser.has_section(section):
            settings.update(parser.items(section))
    return settings


def _login_for(url: str) -> str:
    """``user:password`` from .netrc; empty if it has none for this host."""
    try:
        entry = netrc.netrc(os.environ.get("NETRC")).authenticators(urlsplit(url).hostname or "")
    except (OSError, netrc.NetrcParseError):
        return ""
    if entry is None:
        return ""
    user, _, password = entry
    return f"{user}:{password}"
