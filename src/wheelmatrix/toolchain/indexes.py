"""This machine's way to the package indexes: mirrors, proxy and CA, for uv and for containers."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from wheelmatrix.util import net, text

_PROXY_VARIABLES = (
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "ALL_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
)
_UV_VARIABLES = (
    "UV_DEFAULT_INDEX",
    "UV_EXCLUDE_NEWER",
    "UV_EXTRA_INDEX_URL",
    "UV_FIND_LINKS",
    "UV_HTTP_TIMEOUT",
    "UV_INDEX",
    "UV_INDEX_STRATEGY",
    "UV_INDEX_URL",
    "UV_INSECURE_HOST",
    "UV_OFFLINE",
)
# Each of pip's settings, with uv's variable for it and the separator that uv wants between values.
_PIP_TO_UV = {
    "index-url": ("UV_INDEX_URL", " "),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
}
_LOCAL_LINK = re.compile(r"""href=["'](?:file://)?([./][^"'#]*)""")
_SAMPLED_PAGES = 20

_URL = re.compile(r"[a-z][a-z0-9+]*://[^\s;]+")


def is_set_offline() -> bool:
    """Whether the user has turned uv's network off, which counts as ``--offline`` for every run."""
    return os.environ.get("UV_OFFLINE") == "1"


def environment(*, offline: bool = False) -> dict[str, str]:
    """The variables that give pip, uv, curl and git the settings that pip and uv have here."""
    pip = net.pip_settings()
    env = {}
    for setting, (uv_name, uv_separator) in _PIP_TO_UV.items():
        values = pip.get(setting, "").split()
        if values:
            pip_name = "PIP_" + setting.upper().replace("-", "_")
            env[pip_name] = " ".join(values)
            env[uv_name] = uv_separator.join(values)
    if "UV_EXTRA_INDEX_URL" in env:
        env["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # This is what pip does with an extra index.
    if pip.get("no-index", "").lower() in ("1", "true", "yes"):
        env["PIP_NO_INDEX"] = "1"

    bundle = net.ca_bundle()
    if bundle:
        env |= dict.fromkeys(net.CA_VARIABLES, str(bundle))

    # uv's own variables win over what was translated from pip's settings.
    for name in (*_PROXY_VARIABLES, *_UV_VARIABLES):
        if name in os.environ:
            env[name] = os.environ[name]

    if offline or is_set_offline():
        env |= {"UV_OFFLINE": "1", "PIP_NO_INDEX": "1"}
    return env


def local_paths() -> list[Path]:
    """The files and folders that ``environment`` names, which a container needs too."""
    paths = set()
    for value in environment().values():
        # A value is one path, which may hold spaces, or a list.
        for word in (value, *value.replace(",", " ").split()):
            if word.startswith(("/", "file:///")):
                paths.add(Path(word.removeprefix("file://")))
    for index in [path for path in paths if path.is_dir()]:
        paths |= _linked_folders(index)
    return sorted(path for path in paths if path.exists() and path != Path("/"))


@functools.cache
def _linked_folders(index: Path) -> set[Path]:
    """The folders beside an index on disk that hold its files, as a mirror's ``packages`` does."""
    mirror = index.parent
    folders = set()
    with contextlib.suppress(OSError), os.scandir(index) as projects:
        for project in itertools.islice(projects, _SAMPLED_PAGES):
            for file in _linked_files(Path(project.path, "index.html")):
                is_in_a_folder_of_the_mirror = mirror in file.parent.parents
                if is_in_a_folder_of_the_mirror and not file.is_relative_to(index):
                    folders.add(mirror / file.relative_to(mirror).parts[0])
    return folders


def _linked_files(page: Path) -> list[Path]:
    if not page.is_file():
        return []
    links = _LOCAL_LINK.findall(page.read_text(errors="replace"))
    return [Path(os.path.normpath(page.parent / unquote(link))) for link in links]


def with_login(url: str) -> str:
    """A file's URL, with the login of the configured index on the same server."""
    return restore_login(url, environment().values())


def restore_login(requirement: str, originals: Iterable[str]) -> str:
    """A requirement whose URL has the login that a URL in ``originals`` has for the same server."""
    known_urls = [url for original in originals for url in _URL.findall(original)]
    return _URL.sub(lambda url: _with_login(url[0], known_urls), requirement)


def _with_login(url: str, known_urls: list[str]) -> str:
    hidden = text.hide_logins(url)
    for known in known_urls:
        if text.hide_logins(known) == hidden:
            return known  # This also brings back a token in the query.

    scheme, host, path = _split(hidden)
    for known in known_urls:
        known_scheme, known_host, _ = _split(text.hide_logins(known))
        has_login = f"{text.HIDDEN}@" in text.hide_logins(known)
        if has_login and (known_scheme, known_host) == (scheme, host):
            login = known.removeprefix(scheme).partition(f"@{host}")[0]
            return f"{scheme}{login}@{host}{path}"

    # Over ssh, the user is nearly always this one. Elsewhere a .netrc may have the login.
    fallback = "git@" if scheme.endswith("ssh://") else ""
    return url.replace(f"://{text.HIDDEN}@", f"://{fallback}")


def _split(hidden_url: str) -> tuple[str, str, str]:
    """The scheme, the host and the rest of a URL whose login is hidden."""
    scheme, separator, rest = hidden_url.partition("://")
    host, slash, path = rest.removeprefix(f"{text.HIDDEN}@").partition("/")
    return scheme + separator, host, slash + path
