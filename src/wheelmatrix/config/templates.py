"""The placeholders of a matrix: where each may stand, and filling them in.

Their values become known in three steps:

1. The planner knows those of the label: ``pt{torch:nodot}{toolkit:label}`` gives ``pt28cu128``.
2. The source gives ``{date}``, ``{commit}`` and ``{version}``.
3. A job gives ``{toolkit}`` and ``{archs:STYLE}``.

In a build's variables and commands, other braces belong to the shell and to cibuildwheel.
"""

import datetime
import difflib
import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import get_args

from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import spellings
from wheelmatrix.vendors.spellings import Style, spell
from wheelmatrix.vendors.toolkit import Toolkit, vendor_of

LABEL_PLACEHOLDERS = (
    "{toolkit:label}",
    "{toolkit:major}",
    "{toolkit:version}",
    "{torch}",
    "{torch:nodot}",
    "{torch:full}",
    "{feature}",
    "{cpu-level}",
    "{arch-set}",
)
FOLDER_PLACEHOLDERS = (*LABEL_PLACEHOLDERS, "{label}")
_LONGEST_TEMPLATE = 200
_PLACEHOLDER = re.compile(r"\{[^{}]*\}")

SOURCE_PLACEHOLDERS = ("{version}", "{date}", "{commit}")
JOB_PLACEHOLDERS = (*(f"{{archs:{style}}}" for style in get_args(Style)), "{toolkit}")
BUILD_PLACEHOLDERS = (*SOURCE_PLACEHOLDERS, *FOLDER_PLACEHOLDERS, *JOB_PLACEHOLDERS)
TEST_PLACEHOLDERS = ("{version}", "{label}", *JOB_PLACEHOLDERS)
# The job's workspace and cibuildwheel fill these in.
_PATH_PLACEHOLDERS = ("{prefix}", "{project}", "{package}", "{wheel}", "{dest_dir}", "{ldpaths}")

_NAME_IN_BRACES = r"\{[A-Za-z][\w-]{1,30}(?::[A-Za-z _-]{0,20})?\}"
# After one of these signs, braces are the shell's or git's, as in ${HOME} and HEAD^{commit}.
_IN_TEXT = re.compile(rf"(?<![$^@%{{])(?:\{{(?P<doubled>{_NAME_IN_BRACES})\}}|{_NAME_IN_BRACES})")
_TYPO_SIMILARITY = 0.8
_OPEN_F_STRING = re.compile(r"""(?<![\w./-])r?fr?\\?(["'])(?:(?!\1).)*\Z""")
_LONGEST_F_STRING = 200
_VERSION_WITH_LABEL = re.compile(r"(?<![$^@%{])\{version\}\+(?P<label>[A-Za-z0-9]+(?:\.[A-Za-z0-9]+)*)")

VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
"""A variable that a value in ``env:`` or ``version:`` refers to."""

_VERSION_EXAMPLES = {"{version}": "1.0", "{date}": "20260131", "{commit}": "a1b2c3d"}
SHORT_COMMIT_LENGTH = 7
_VERSION_FIX = 'write one such as 2.1.0, "{version}.dev{date}" or "{version}+g{commit}"'


def label_values(toolkit: Toolkit, torch: str, feature: str, cpu_level: str, arch_set: str) -> dict[str, str]:
    """What each placeholder stands for. One for an axis that the variant does not have is empty."""
    has_version = toolkit.is_for_gpu
    torch_numbers = torch.partition("+")[0].split(".") if torch else []
    # 2.8 is written out as 2.8.0.
    full_torch = [*torch_numbers, "0"] if len(torch_numbers) == 2 else torch_numbers
    return {
        "{toolkit:label}": toolkit.label,
        "{toolkit:major}": str(toolkit.major) if has_version else "",
        "{toolkit:version}": toolkit.version if has_version else "",
        "{torch}": ".".join(torch_numbers[:2]),
        "{torch:nodot}": "".join(torch_numbers[:2]),
        "{torch:full}": ".".join(full_torch),
        "{feature}": feature,
        "{cpu-level}": cpu_level,
        "{arch-set}": arch_set,
    }


def label(template: str, replacements: Mapping[str, str]) -> str:
    """A label as a local version has it: dots between its words, and no leading zeros. Capitals stay."""
    words = re.findall(r"[A-Za-z0-9]+", _fill(template, replacements))
    return ".".join(str(int(word)) if word.isdigit() else word for word in words)


def folder(template: str, replacements: Mapping[str, str]) -> str:
    """An index's folder. The separators that an empty placeholder leaves behind are dropped."""
    segments = []
    for segment in _fill(template, replacements).split("/"):
        tidied = re.sub(r"([._+-])[._+-]+", r"\1", segment).strip("._+-")
        if tidied:
            segments.append(tidied)
    return "/".join(segments)


def check_label(written: str) -> str:
    """Return a label's template, or raise if it cannot give a label."""
    # People copy the plus sign along with a local version.
    template = written.strip().removeprefix("+")
    _check_template(template, LABEL_PLACEHOLDERS, separators="._-")
    return template


def check_folder(written: str) -> str:
    """Return a folder's template, or raise if it cannot give a folder below an index's root."""
    template = written.strip().strip("/")
    _check_template(template, FOLDER_PLACEHOLDERS, separators="._+/-")
    if ".." in template.split("/"):
        raise InputError(f"{template} leaves the index", "name a folder below the index's root")
    return template


def fill(text: str, values: Mapping[str, str]) -> str:
    """The text with some of its placeholders filled in. The others stay for a later step."""

    def replacement(found: re.Match[str]) -> str:
        return found[0] if _is_in_an_f_string(found) else values.get(found[0], found[0])

    def with_label(found: re.Match[str]) -> str:
        """A version has one plus sign, so a label joins the local part that it may have already."""
        if _is_in_an_f_string(found):
            return found[0]
        from wheelmatrix.wheel import names  # Most plans need not pay for this import.

        return names.labelled("", values["{version}"], found["label"], "local")[1]

    if "+" in values.get("{version}", ""):
        text = fill(text, {name: value for name, value in values.items() if name != "{version}"})
        text = _VERSION_WITH_LABEL.sub(with_label, text)
    return _IN_TEXT.sub(replacement, text)


def used_in(texts: Iterable[str], placeholders: Collection[str]) -> list[str]:
    """Those of some placeholders that these texts hold."""
    found = {match[0] for text in texts for match in _IN_TEXT.finditer(text) if not _is_in_an_f_string(match)}
    return [placeholder for placeholder in placeholders if placeholder in found]


def expand(text: str, toolkit: Toolkit, archs: Iterable[str], more: Mapping[str, str] = {}) -> str:
    """The last step: fill in the job's placeholders and ``more``, and turn ``{{name}}`` into ``{name}``."""
    if "{" not in text:
        return text
    archs = tuple(archs)
    values = {"{toolkit}": str(toolkit)}
    for style in get_args(Style):
        values[f"{{archs:{style}}}"] = spell(archs, style)

    def replacement(found: re.Match[str]) -> str:
        if found["doubled"] and not _is_in_an_f_string(found):
            return found["doubled"]
        return values.get(found[0], found[0])

    return _IN_TEXT.sub(replacement, fill(text, more))


def check_placeholders(text: str, known: Collection[str], *, is_command: bool = False) -> str:
    """Return the text, or raise if it holds a placeholder that would not be filled in."""
    for found in _IN_TEXT.finditer(text):
        written = found[0]
        if found["doubled"] or written in (*known, *_PATH_PLACEHOLDERS) or _is_in_an_f_string(found):
            continue
        if is_command and (written.isupper() or (_is_in_a_program(found) and not _is_typo(written, known))):
            continue
        if not known:
            raise InputError(f"{written} is not filled in here", "write the value itself")
        fix = f"use one of {', '.join(known)}; for the text itself, write {{{written}}}"
        raise InputError(f"{written} is not a placeholder", fix)
    return text


def _is_in_an_f_string(found: re.Match[str]) -> bool:
    """In a line of Python, such braces name a variable."""
    return bool(_OPEN_F_STRING.search(found.string, max(found.start() - _LONGEST_F_STRING, 0), found.start()))


def _is_in_a_program(found: re.Match[str]) -> bool:
    """Whether braces may lie in single quotes or a here-document, where awk and the like have them too."""
    before, after = found.string[: found.start()], found.string[found.end() :]
    return ("'" in before and "'" in after) or "<<" in before


def _is_typo(written: str, known: Collection[str]) -> bool:
    if written.startswith(("{archs", "{arch:", "{toolkit:")):
        return True
    words = [placeholder.strip("{}") for placeholder in known]
    return bool(difflib.get_close_matches(written.strip("{}"), words, cutoff=_TYPO_SIMILARITY))


def check_version(written: str) -> str:
    """Return a version's template, or raise if no project could get a valid version from it."""
    template = written.strip()
    example = VARIABLE.sub("1", template)
    for placeholder in _PLACEHOLDER.findall(example):
        if placeholder not in _VERSION_EXAMPLES:
            raise InputError(
                f"{placeholder} is not a placeholder here", f"use {', '.join(_VERSION_EXAMPLES)}"
            )
        example = example.replace(placeholder, _VERSION_EXAMPLES[placeholder])
    # A variable may hold more than a number, such as ".dev3". Its value is checked when it is known.
    if not _normalize_version(example) and not VARIABLE.search(template):
        raise InputError(f"{template!r} does not give a valid version", _VERSION_FIX)
    return template


def today() -> str:
    """The date in UTC as ``20260131``. ``SOURCE_DATE_EPOCH`` sets it, as for every reproducible build."""
    if stated := os.environ.get("WHEELMATRIX_DATE"):
        if not re.fullmatch(r"20\d\d[01]\d[0-3]\d", stated):
            raise InputError(f"WHEELMATRIX_DATE is {stated!r}", "set it to a date such as 20260131")
        return stated
    epoch = os.environ.get("SOURCE_DATE_EPOCH")
    if not epoch:
        return datetime.datetime.now(datetime.UTC).strftime("%Y%m%d")
    try:
        return datetime.datetime.fromtimestamp(int(epoch), datetime.UTC).strftime("%Y%m%d")
    except (ValueError, OverflowError, OSError):
        raise InputError(f"SOURCE_DATE_EPOCH is {epoch!r}", "set it to the seconds since 1970") from None


def fill_in_source(template: str, *, date: str, commit: str) -> str:
    """A version's template with only ``{version}`` left in it."""

    def value_of(reference: re.Match[str]) -> str:
        name = reference[1] or reference[2]
        if name not in os.environ:
            raise InputError(f"version: {template} holds ${name}, which is not set", f"set {name}")
        return os.environ[name].strip()

    filled = VARIABLE.sub(value_of, template)
    filled = filled.replace("{date}", date).replace("{commit}", commit[:SHORT_COMMIT_LENGTH])
    # An empty variable would leave ".dev", which is valid, and the same for every build.
    if not _normalize_version(filled.replace("{version}", "1.0")) or _lost_its_number(template, filled):
        raise InputError(f"version: {template} gives {filled!r}, which is no whole version", _VERSION_FIX)
    return filled


def _lost_its_number(template: str, filled: str) -> bool:
    return bool(VARIABLE.search(template) and re.search(r"(dev|post|rc)$", filled.partition("+")[0]))


def fill_in_version(template: str, own_version: str) -> str:
    """The version for a project that calls itself ``own_version``."""
    from packaging.version import Version

    own = Version(own_version)
    # Its local part is left out, as whatever the template appends would become part of that.
    candidates = [own.public]
    if own.dev is not None:
        candidates.append(own.public.rpartition(".dev")[0])
    candidates.append(own.base_version)
    # A version has one `.dev` and one `rc`. Where the template brings its own, the project's gives way.
    for candidate in candidates:
        version = _normalize_version(template.replace("{version}", candidate))
        if version:
            return version
    raise InputError(
        f"version: {template} gives no valid version for a project at {own_version}", _VERSION_FIX
    )


def example_of(value: str) -> str:
    """A value with its placeholders filled in for some cell, so that its form can be checked."""
    vendor = vendor_of("sm_80")
    toolkit = spellings.parse_toolkit(vendor.example_version, vendor.kind)
    names = label_values(toolkit, "2.8", "fast", "v3", "hopper") | {"{label}": toolkit.label}
    return expand(value, toolkit, ["sm_80"], names | _VERSION_EXAMPLES)


def _fill(template: str, replacements: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda placeholder: replacements[placeholder[0]], template)


def _check_template(template: str, placeholders: tuple[str, ...], separators: str) -> None:
    if not template:
        raise InputError("the value is empty", "give one, or remove the key")
    if len(template) > _LONGEST_TEMPLATE:
        raise InputError(f"the value is longer than {_LONGEST_TEMPLATE} characters", "shorten it")
    for placeholder in _PLACEHOLDER.findall(template):
        if placeholder not in placeholders:
            raise InputError(f"{placeholder} is not a placeholder", f"use one of {', '.join(placeholders)}")
    for character in _PLACEHOLDER.sub("", template):
        if not (character.isascii() and character.isalnum()) and character not in separators:
            raise InputError(
                f"{template} holds {character!r}",
                f"use ASCII letters and digits, placeholders, and any of {' '.join(separators)}",
            )


def _normalize_version(version: str) -> str:
    """The version as installers write it; empty if it is not valid."""
    # Most plans have no `version`, and need not pay for this import.
    from packaging.version import InvalidVersion, Version

    try:
        return str(Version(version))
    except InvalidVersion:
        return ""
