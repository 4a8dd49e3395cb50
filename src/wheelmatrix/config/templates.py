"""Checking and replacements in the settings that hold placeholders. There are three kinds.

- ``label`` and ``index-folder`` let a project keep the names that it had: ``pt{torch:nodot}{toolkit:label}``
  gives ``pt28cu128``.
- A build's variables and commands may hold ``{toolkit}`` and ``{archs:STYLE}``. Other braces in them belong
  to the shell and to cibuildwheel.
- ``version``, such as ``{version}.dev{date}``, replaces a project's own version. The date and the commit are
  known once the source is, and the project's version only from its wheel.
"""

import datetime
import os
import re
from collections.abc import Iterable, Mapping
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

BUILD_PLACEHOLDERS = (*(f"{{archs:{style}}}" for style in get_args(Style)), "{toolkit}")
# After a dollar sign, braces hold a variable of the shell.
_BUILD_PLACEHOLDER_OR_TYPO = re.compile(r"(?<!\$)\{(?:archs|archs?:[\w -]{0,20}|toolkit(?::[\w -]{0,20})?)\}")

_VERSION_EXAMPLES = {"{version}": "1.0", "{date}": "20260131", "{commit}": "a1b2c3d"}
_SHORT_COMMIT_LENGTH = 7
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


def expand(text: str, toolkit: Toolkit, archs: Iterable[str]) -> str:
    """The text with its placeholders filled in."""
    if "{" not in text:
        return text
    archs = tuple(archs)
    values = {"{toolkit}": str(toolkit)}
    for style in get_args(Style):
        values[f"{{archs:{style}}}"] = spell(archs, style)
    return _BUILD_PLACEHOLDER_OR_TYPO.sub(lambda found: values.get(found[0], found[0]), text)


def check_placeholders(text: str) -> str:
    """Return the text, or raise if it holds a misspelt placeholder."""
    for found in _BUILD_PLACEHOLDER_OR_TYPO.finditer(text):
        if found[0] not in BUILD_PLACEHOLDERS:
            raise InputError(
                f"{found[0]} is not a placeholder", f"use one of {', '.join(BUILD_PLACEHOLDERS)}"
            )
    return text


def check_version(written: str) -> str:
    """Return a version's template, or raise if no project could get a valid version from it."""
    template = written.strip()
    example = template
    for placeholder in _PLACEHOLDER.findall(template):
        if placeholder not in _VERSION_EXAMPLES:
            raise InputError(
                f"{placeholder} is not a placeholder here", f"use {', '.join(_VERSION_EXAMPLES)}"
            )
        example = example.replace(placeholder, _VERSION_EXAMPLES[placeholder])
    if not _normalize_version(example):
        raise InputError(f"{template!r} does not give a valid version", _VERSION_FIX)
    return template


def version_needs_commit(template: str) -> bool:
    return "{commit}" in template


def today() -> str:
    """The date in UTC as ``20260131``. ``SOURCE_DATE_EPOCH`` sets it, as for every reproducible build."""
    epoch = os.environ.get("SOURCE_DATE_EPOCH")
    if not epoch:
        return datetime.datetime.now(datetime.UTC).strftime("%Y%m%d")
    try:
        return datetime.datetime.fromtimestamp(int(epoch), datetime.UTC).strftime("%Y%m%d")
    except (ValueError, OverflowError, OSError):
        raise InputError(f"SOURCE_DATE_EPOCH is {epoch!r}", "set it to the seconds since 1970") from None


def fill_in_source(template: str, *, date: str, commit: str) -> str:
    """The template with only ``{version}`` left in it."""
    return template.replace("{date}", date).replace("{commit}", commit[:_SHORT_COMMIT_LENGTH])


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
    return expand(value, spellings.parse_toolkit(vendor.example_version, vendor.kind), ["sm_80"])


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
