"""The cause and the fix of a finding, as exact as the message and the toolkit allow."""

import re
from collections.abc import Sequence

from wheelmatrix.diagnose.rules import SOURCE_ERROR, UNKNOWN
from wheelmatrix.diagnose.scan import TOOLKIT_ROLES, Hit
from wheelmatrix.gpu import parts, toolkit_facts
from wheelmatrix.gpu.toolkit import Toolkit

MISSING_MODULE = re.compile(r"No module named '(\w+)")
_GROUP = re.compile(r"\{(\w+)\}")
_FILE = r"([\w./+-]{1,200})"
_MISSING_FILE = re.compile(
    rf"""fatal error: ['"]?{_FILE}(?:: No such file|['"] file not found)|cannot open source file "{_FILE}"|"""
    rf"""'{_FILE}', needed by .* missing and no known rule|No rule to make target '{_FILE}', needed by"""
)
_FAILED_DOWNLOAD = re.compile(
    r"Each download failed|Failed to clone repository|Could(?: not|n't) resolve host|<urlopen error"
)
_NVIDIA = re.compile(r"(?:(sm|compute|lto)_?)?(\d+)\.?(\d[af]?)")


def explain(hit: Hit, archs: Sequence[str], toolkit: Toolkit | None) -> tuple[str, str]:
    """The cause and the fix."""
    kind, rule = hit.pattern.kind, hit.pattern.rule
    cause, fix = (
        _GROUP.sub(lambda group: hit.groups.get(group[1], group[0]), template)
        for template in (rule.cause or kind.cause, rule.fix or kind.fix)
    )
    facts = []
    if kind.name == "arch-unsupported-by-toolkit" and archs:
        cause = f"The compiler does not know {', '.join(archs)}."
        facts = [_which_toolkit(arch, toolkit) for arch in archs]
    elif kind.name == "host-compiler-unsupported" and toolkit and toolkit in toolkit_facts.known("cuda"):
        newest = hit.groups.get("newest") or toolkit_facts.max_gcc(toolkit)
        facts = [f"{toolkit.title} takes gcc {newest} at most"]
    elif kind.name == "toolkit-not-found" and (part := parts.part_with(hit.groups.get("part", ""))):
        fix = f"Add `{part}` to `libraries`. With a toolkit of your own, install its development package."
    elif kind.name in (SOURCE_ERROR, UNKNOWN) and (missing := _MISSING_FILE.search(hit.excerpt.text)):
        fix = (
            f"If {''.join(missing.groups(''))} is a library's, add its package to `conda`, or install it in "
            "`before-all`. If it is the project's, see that its submodule is checked out, that git does not "
            "ignore it, and that the sdist ships it."
        )
    elif kind.name == UNKNOWN and (module := MISSING_MODULE.search(hit.excerpt.text)):
        fix = (
            f"Add the package that has {module[1]} to `build-requires` if the build imports it, or to "
            "`requires` if the wheel does."
        )
    elif kind.name == UNKNOWN and _FAILED_DOWNLOAD.search(hit.excerpt.text):
        fix = (
            "The build downloads something, and could not. Check its address and the proxy, or give the "
            "build a copy: CMake takes one from FETCHCONTENT_SOURCE_DIR_<NAME>, set in `cmake`."
        )
    return cause, ". ".join([*filter(None, facts), fix])


def canonical(spelling: str) -> str:
    """The canonical name of an arch as a message spells it."""
    spelling = spelling.lower()
    if found := _NVIDIA.fullmatch(spelling):
        return f"{'compute' if found[1] == 'compute' else 'sm'}_{found[2]}{found[3]}"
    processor, *features = spelling.split(":")
    return ":".join([processor, *sorted(features)])


def toolkit_at(message: Hit, mentions: Sequence[Hit]) -> Toolkit | None:
    """The toolkit that the log names last before a message. A tool's own word beats a path."""
    for role in TOOLKIT_ROLES:
        for hit in reversed(mentions):
            if hit.role == role and hit.start < message.start:
                ((kind, version),) = hit.groups.items()
                return Toolkit.from_name(f"{kind}-{version}")
    return None


def _which_toolkit(arch: str, toolkit: Toolkit | None) -> str:
    kind = toolkit_facts.kind_of(arch)
    if toolkit and toolkit.kind == kind:
        return toolkit_facts.why_not(toolkit, arch)
    first, last = toolkit_facts.first_with(arch), toolkit_facts.last_with(arch)
    if not first or not last:
        return f"No known toolkit has {arch}"
    until = "or later" if last == toolkit_facts.known(kind)[-1] else f"to {last.version}"
    return f"{arch} needs {first.title} {until}"
