"""This machine's way to the package indexes: mirrors, proxy and CA, for uv and for containers."""

import configparser
import contextlib
import functools
import itertools
import os
import re
import ssl
from pathlib import Path
from urllib.parse import unquote, urlsplit

_PASSED = (
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_INDEX_STRATEGY"),
    *("UV_FIND_LINKS", "UV_INSECURE_HOST", "UV_HTTP_TIMEOUT", "UV_EXCLUDE_NEWER", "UV_OFFLINE"),
)
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")
_SAMPLED_PAGES = 20
_PIP_TO_UV = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
}


def is_offline() -> bool:
    """Whether this run may use nothing but the cache."""
    return os.environ.get("UV_OFFLINE") == "1"


def ca_bundle() -> Path | None:
    """The certificates that this machine trusts."""
    named = (*map(os.environ.get, _CA_VARIABLES), _pip_settings().get("cert"))
    paths = (Path(name) for name in (*named, ssl.get_default_verify_paths().cafile) if name)
    return next((path.resolve() for path in paths if path.is_file()), None)


def environment() -> dict[str, str]:
    """The variables that give pip, uv, curl and git the settings that pip and uv have here."""
    env = {}
    pip = _pip_settings()
    for key, uv_name in _PIP_TO_UV.items():
        if values := pip.get(key, "").split():
            env[f"PIP_{key.upper().replace('-', '_')}"] = " ".join(values)
            env[uv_name] = ("," if key == "find-links" else " ").join(values)
    if "UV_EXTRA_INDEX_URL" in env:
        env["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # what pip does with the same setting
    if bundle := ca_bundle():
        env |= dict.fromkeys(_CA_VARIABLES, str(bundle))
    if is_offline() or pip.get("no-index", "").lower() in ("1", "true", "yes"):
        env["PIP_NO_INDEX"] = "1"
    return env | {name: os.environ[name] for name in _PASSED if name in os.environ}


def local_paths() -> list[Path]:
    """The files and folders that ``environment`` names, which a container needs too."""
    words = (word for value in environment().values() for word in (value, *value.replace(",", " ").split()))
    paths = {Path(word.removeprefix("file://")) for word in words if word.startswith(("/", "file:///"))}
    paths |= {linked for path in paths if path.is_dir() for linked in _linked_folders(path)}
    return sorted(path for path in paths if path.exists() and path != Path("/"))


@functools.cache
def _linked_folders(index: Path) -> set[Path]:
    """The folders beside an index on disk that hold its files, as a mirror's ``packages`` does."""
    folders = set()
    with contextlib.suppress(OSError), os.scandir(index) as projects:
        for page in (Path(entry.path, "index.html") for entry in itertools.islice(projects, _SAMPLED_PAGES)):
            text = page.read_text(errors="replace") if page.is_file() else ""
            for link in re.findall(r"""href=["'](?:file://)?([./][^"'#]*)""", text):
                file = Path(os.path.normpath(page.parent / unquote(link)))
                if not file.is_relative_to(index) and index.parent in file.parents[1:]:
                    folders.add(index.parent / file.relative_to(index.parent).parts[0])
    return folders


def with_login(url: str) -> str:
    """A file's URL, with the login of the configured index on the same server."""
    parts = urlsplit(url)
    for word in " ".join(environment().values()).split():
        if word.startswith(f"{parts.scheme}://") and urlsplit(word).netloc.endswith(f"@{parts.netloc}"):
            return parts._replace(netloc=urlsplit(word).netloc).geturl()
    return url


def _pip_settings() -> dict[str, str]:
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    files = [
        Path("/etc/xdg/pip/pip.conf"),
        Path("/etc/pip.conf"),
        Path.home() / ".pip/pip.conf",
        config_home / "pip/pip.conf",
    ]
    chosen = os.environ.get("PIP_CONFIG_FILE")
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read([] if chosen == os.devnull else [*files, Path(chosen or os.devnull)])
    except (configparser.Error, UnicodeError):
        return {}
    sections = (parser[name] for name in ("global", "install") if parser.has_section(name))
    settings = {key.replace("_", "-"): value for section in sections for key, value in section.items()}
    for name, value in os.environ.items():
        if name.startswith("PIP_"):
            settings[name[4:].lower().replace("_", "-")] = value
    return settings
