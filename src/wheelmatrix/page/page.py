"""Writes the compatibility page."""

import base64
import functools
import hashlib
import re
from collections.abc import Mapping, Sequence
from importlib import resources
from urllib.parse import quote

import jinja2

from wheelmatrix.page import model, offers, view
from wheelmatrix.page.model import ReleaseLink, Section
from wheelmatrix.release import records, releases
from wheelmatrix.release.model import Manifest
from wheelmatrix.util import text

NAME = "index.html"

# They are joined into one script, in which each may use what those before it define.
_SCRIPTS = (
    "data",
    "gpu_names",
    "reports",
    "choose",
    "commands",
    "answer",
    "dead_end",
    "filter",
    "form",
    "main",
)


def of_wheelhouse(manifest: Manifest) -> bytes:
    """Return the page that lies beside a wheelhouse's wheels."""
    return render(_sections_of_wheelhouse(manifest))


def is_ours(content: bytes) -> bool:
    """Whether wheelmatrix wrote a page."""
    return b'content="wheelmatrix"' in content


def render(
    sections: Sequence[Section], history: Mapping[str, Sequence[ReleaseLink]] | None = None, home: str = NAME
) -> bytes:
    """Return the page for these releases. ``history`` links every release, by project, the newest first.

    ``home`` is the name of the page at the index's root.
    """
    # The script knows only the compiled packages, and finds each by its place on the page.
    compiled = [section for section in sections if not section.is_pure]
    sections = [*compiled, *(section for section in sections if section.is_pure)]
    style = _asset("page.css")
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    # The page shows text from packages, so it may run nothing but its own script, and load nothing.
    policy = f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}"
    html = _template().render(
        releases=[view.of_release(section) for section in sections],
        root=sections[0].root if sections else "",
        most_columns=model.MOST_COLUMNS,
        history=history or {},
        data=offers.script_data(compiled),
        home=home,
        probe=_asset("probe.txt").strip(),
        style=style,
        script=script,
        policy=policy,
    )
    return html.encode()


def _sections_of_wheelhouse(manifest: Manifest) -> list[Section]:
    # `split` tidies file names, as by turning %2B into +, and the links must name the files as they are.
    links_by_name = {records.name_of(wheel.file): quote(wheel.file) for wheel in manifest.wheels}
    sections = []
    for project, version, own_manifest in releases.split(manifest):
        links = {wheel.file: links_by_name[records.name_of(wheel.file)] for wheel in own_manifest.wheels}
        sections.append(Section(project, version, own_manifest, links))
    return sections or [Section("No wheels", "", manifest, {})]


def _hash(inline: str) -> str:
    """Return the source expression with which a content security policy allows an inline text."""
    digest = hashlib.sha256(inline.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"


@functools.cache
def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text("utf-8")


def _label_parts(label: str) -> list[str]:
    """Split a label where a line may break: ``cu128``, ``.torch2.9`` and ``.hopper``."""
    return re.split(r"(?=\.[a-z])", label)


def _without_control_codes(value: object) -> object:
    # Markup is a subclass of str, and must pass as it is.
    return text.printable(value) if type(value) is str else value


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_without_control_codes,
    )
    environment.filters.update(size=text.size, plural=text.plural, label_parts=_label_parts)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.from_string(_asset("page.html"))
