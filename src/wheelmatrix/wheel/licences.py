"""The licences of the libraries in a wheel: as SPDX expressions, and in its metadata (PEP 639)."""

import posixpath
import re
from collections.abc import Mapping, Sequence

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

from wheelmatrix import machine_facts
from wheelmatrix.wheel import metadata
from wheelmatrix.wheel.archive import Archive
from wheelmatrix.wheel.metadata import Headers

FOLDER = "licenses"
"""In the dist-info folder."""

_FIRST_METADATA_VERSION = "2.4"
_OPERATOR = re.compile(r"(\s+(?:and|or)\s+(?!later)|[()])", re.IGNORECASE)
# As Debian and RPM write them: GPL-2+, LGPLv2.1.
_GNU_LICENCE = re.compile(r"([AL]?GPL)[-v](\d)(\.\d)?(\+?)")
_IN_SPDX = {"expat": "MIT", "asl 2.0": "Apache-2.0"}
_COPYLEFT = re.compile(
    r"GPL|General.Public|(?<![a-z])(?:MPL|EPL|CPL|EUPL|CDDL|OSL|SSPL|CECILL(?!-B)|Sleepycat|CC-BY-SA)",
    re.IGNORECASE,
)


def as_expression(declared: str) -> str:
    """A package's licence as an SPDX expression. A name that SPDX lacks becomes a ``LicenseRef``."""
    if not declared.strip():
        return ""
    terms = [part if _OPERATOR.fullmatch(part) else _as_term(part) for part in _OPERATOR.split(declared)]
    return _canonical(" ".join(terms)) or _as_term(declared)


def is_copyleft(expression: str) -> bool:
    """Whether no choice that an expression offers is free of copyleft. A linking exception lifts it."""
    if not _COPYLEFT.search(expression):
        return False
    from license_expression import ExpressionError, Licensing  # Slow to import.

    licensing = Licensing()
    try:
        parsed = licensing.parse(expression, simple=True)
    except (ExpressionError, IndexError, RecursionError):
        return True
    can_be_met = {}
    for term in parsed.symbols:
        binds = _COPYLEFT.search(str(term)) and "exception" not in str(term).lower()
        can_be_met[term] = licensing.FALSE if binds else licensing.TRUE
    return not parsed.subs(can_be_met, simplify=True)


def declare(
    headers: Headers, wheel: Archive, expressions: Sequence[str], texts: Mapping[str, bytes]
) -> dict[str, bytes]:
    """Add others' licences to a wheel's METADATA. Returns the files that its dist-info folder must gain."""
    own = headers.first("License-Expression")
    # Without the project's own licence, an expression would say that the others' is all that applies.
    if own and any(expressions):
        parts = dict.fromkeys(filter(None, (own, *expressions)))
        grouped = [f"({part})" if " OR " in part.upper() else part for part in parts]
        headers.set("License-Expression", " AND ".join(grouped))
    if not texts:
        return {}

    files = dict(texts)
    version = machine_facts.numbers(headers.first("Metadata-Version"))
    if version < machine_facts.numbers(_FIRST_METADATA_VERSION):
        files |= _own_files_in_new_place(headers, wheel)
        headers.set("Metadata-Version", _FIRST_METADATA_VERSION)
    headers.add("License-File", sorted(files))
    return {f"{FOLDER}/{name}": text for name, text in sorted(files.items())}


def _own_files_in_new_place(headers: Headers, wheel: Archive) -> dict[str, bytes]:
    """Before PEP 639, a ``License-File`` could lie anywhere. Now PyPI wants it in the folder."""
    dist_info = metadata.dist_info(wheel)
    named = set(map(posixpath.basename, headers.all("License-File")))
    headers.remove("License-File")
    files = {}
    for member in wheel.members:
        name = member.removeprefix(f"{dist_info}/")
        if name == member or name.endswith("/"):
            continue
        if name.startswith(f"{FOLDER}/"):
            headers.add("License-File", [name.removeprefix(f"{FOLDER}/")])
        elif name in named or name.upper().startswith(("LICEN", "COPYING")):
            files[name] = metadata.read_small_member(wheel, member)
    return files


def _as_term(name: str) -> str:
    name = _IN_SPDX.get(name.strip().lower(), name)
    if gnu := _GNU_LICENCE.fullmatch(name.strip()):
        name = f"{gnu[1]}-{gnu[2]}{gnu[3] or '.0'}-{'or-later' if gnu[4] else 'only'}"
    words = re.findall(r"[A-Za-z0-9.]+", name.strip().removeprefix("LicenseRef-"))
    return (_canonical(name) or f"LicenseRef-{'-'.join(words)}") if words else ""


def _canonical(expression: str) -> str:
    """Empty if it is not valid."""
    try:
        return canonicalize_license_expression(expression)
    except InvalidLicenseExpression:
        return ""
