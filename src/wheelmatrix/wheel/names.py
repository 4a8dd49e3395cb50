"""Wheel file names, what their tags promise, and where a variant's label goes in them.

A name is ``NAME-VERSION[-BUILD]-PYTHON-ABI-PLATFORM[-VARIANT].whl``. The last part is the label of a wheel
variant (PEP 825). pip ignores a file that has one, and ``packaging`` refuses to parse it. Any other wheel has
its label in its version, in its name, or nowhere.
"""

import re
from typing import Literal, NamedTuple, assert_never
from urllib.parse import unquote

from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from wheelmatrix.util.errors import InputError
from wheelmatrix.util.versions import PythonVersion

_LONGEST_NAME = 255
_NAME_CHARACTERS = re.compile(r"[\w.+!-]+")
_WITH_VARIANT = re.compile(
    r"""
    (?P<plain>
        [^-]+ - [^-]+                    # name and version
        (?: - \d[^-]* )?                 # only a build tag starts with a digit
        - [^-\d][^-]* - [^-]+ - [^-]+    # Python, ABI and platform
    )
    - (?P<label> [0-9a-z._]+ ) \.whl
    """,
    re.VERBOSE,
)
_LINUX_TAG = re.compile(r"(?:manylinux(?:_\d+_\d+|\d+)|musllinux_\d+_\d+|linux)_(?P<machine>.+)")
_MANYLINUX_TAG = re.compile(r"manylinux_(?P<major>\d+)_(?P<minor>\d+)_.+")
_GLIBC_OF_LEGACY_TAGS = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}

Naming = Literal["local", "suffix", "none", "variant"]

NULL_LABEL = "null"
"""The label of the variant that has no properties, and so suits every machine."""

_LABEL = re.compile(r"[a-z0-9]+(?:[._-][a-z0-9]+)*", re.ASCII | re.IGNORECASE)
_SEPARATOR = re.compile("[._-]")
_LONGEST_LABEL = 100


class WheelName(NamedTuple):
    """The parts of a file name. ``name`` and ``version`` are normalised: ``my-pkg``, ``1.0+cu128``."""

    name: str
    version: str
    build: str
    tags: frozenset[Tag]
    variant: str = ""
    """The variant label; empty for an ordinary wheel."""

    def supports(self, python: PythonVersion | str) -> bool:
        """Whether this CPython installs the wheel, whatever the platform."""
        if isinstance(python, str):
            python = PythonVersion.parse(python)
        release = (python.major, python.minor)
        accepted_tags = [
            *cpython_tags(release, [python.abi_tag], ["any"]),
            *compatible_tags(release, python.interpreter_tag, ["any"]),
        ]
        accepted = {(tag.interpreter, tag.abi) for tag in accepted_tags}
        return any((tag.interpreter, tag.abi) in accepted for tag in self.tags)

    def check_is(self, name: str, version: str) -> None:
        """Refuse a wheel whose METADATA gives another name or release than its file name."""
        same_name = canonicalize_name(name) == self.name
        try:
            same_release = Version(version).public == Version(self.version).public
        except ValueError:
            same_release = False
        if not (same_name and same_release):
            raise InputError(
                f"the wheel is named {self.name} {self.version}, "
                f"but its METADATA says {name[:_LONGEST_NAME]!r} {version[:_LONGEST_NAME]!r}",
                "give the file its original name",
            )

    @property
    def platform(self) -> str:
        """``x86_64``, ``aarch64`` or ``any``. For a system other than Linux, the whole platform tag."""
        platform_tag = min(tag.platform for tag in self.tags)
        linux = _LINUX_TAG.fullmatch(platform_tag)
        return linux["machine"] if linux else platform_tag

    @property
    def is_for_musl(self) -> bool:
        """Whether every one of its tags is for Linux with musl."""
        return all(tag.platform.startswith("musllinux") for tag in self.tags)

    @property
    def glibc(self) -> str:
        """The oldest glibc that its tags accept; empty if they name none."""
        versions = [_glibc_of(tag.platform) for tag in self.tags]
        oldest = min(filter(None, versions), default=None)
        if oldest is None:
            return ""
        major, minor = oldest
        return f"{major}.{minor}"


def parse(filename: str) -> WheelName:
    """The parts of a file name, also where a download has turned ``+`` into ``%2B``."""
    not_a_wheel = InputError(
        f"{filename[:_LONGEST_NAME]} is not the name of a wheel",
        "give the file its original name, of the form NAME-VERSION-PYTHON-ABI-PLATFORM.whl",
    )
    unquoted = unquote(filename)
    if len(unquoted) > _LONGEST_NAME or not _NAME_CHARACTERS.fullmatch(unquoted):
        raise not_a_wheel
    try:
        name, version, build_parts, tags = parse_wheel_filename(plain(unquoted))
    except (InvalidWheelFilename, InvalidVersion):
        raise not_a_wheel from None
    build = "".join(map(str, build_parts))
    return WheelName(name, str(version), build, tags, variant_label(unquoted))


def variant_label(filename: str) -> str:
    """The variant label in a file name; empty if it has none."""
    parts = _WITH_VARIANT.fullmatch(filename)
    return parts["label"] if parts else ""


def plain(filename: str) -> str:
    """The file name without its variant label. Under that name, any installer takes the same bytes."""
    parts = _WITH_VARIANT.fullmatch(filename)
    return f"{parts['plain']}.whl" if parts else filename


def for_any_installer(filename: str) -> str:
    """A name under which pip and uv install a wheel that is known to fit, whatever its tags and label."""
    name, version, _ = unquote(filename).split("-", 2)
    return f"{name}-{version}-py3-none-any.whl"


def with_variant(filename: str, label: str) -> str:
    """The file name with this variant label, in the place of any that it has."""
    return f"{plain(filename).removesuffix('.whl')}-{label}.whl"


def stem(name: str, version: str) -> str:
    """``NAME-VERSION``, as it starts the names of a wheel, its dist-info folder and an sdist."""
    escaped_name = canonicalize_name(name).replace("-", "_")
    parsed = Version(version)
    # The capitals of a local version stay, if nothing else in it needs normalising.
    _, _, local = version.partition("+")
    if local.lower() == parsed.local:
        return f"{escaped_name}-{parsed.public}+{local}"
    return f"{escaped_name}-{parsed}"


def check_label(label: str) -> None:
    """Refuse a label that could not be part of a version, a name and a file name alike."""
    if len(label) > _LONGEST_LABEL or not _LABEL.fullmatch(label):
        raise InputError(
            f"{label[:_LONGEST_LABEL]!r} cannot be a wheel's label",
            f"use up to {_LONGEST_LABEL} letters and digits, with dots between the words, "
            "such as cu128.hopper",
        )


def labelled(name: str, version: str, label: str, naming: Naming) -> tuple[str, str]:
    """A project's name and version, with the label where ``naming`` puts it."""
    if not label:
        return name, version
    match naming:
        case "none" | "variant":
            return name, version
        case "suffix":
            return "-".join([name, *_words(label)]), version
        case "local":
            return name, _with_local_label(version, label)
        case _:
            assert_never(naming)


def public_version(version: str | Version) -> Version:
    """A version without its local part: the release that it belongs to."""
    return Version(Version(str(version)).public)


def without_label(version: str, label: str) -> str:
    """A normalised version without the label that ends its local part, if one does."""
    public, _, local = version.partition("+")
    rest = f".{local}".removesuffix("." + ".".join(_SEPARATOR.split(label.lower())))
    return f"{public}+{rest[1:]}".removesuffix("+")


def as_variant_label(label: str) -> str:
    """The label in the form that ends a file name: in lower case, and with ``.`` for ``-``."""
    check_label(label)
    return label.lower().replace("-", ".")


def _glibc_of(platform_tag: str) -> tuple[int, int] | None:
    manylinux = _MANYLINUX_TAG.fullmatch(platform_tag)
    if manylinux:
        return int(manylinux["major"]), int(manylinux["minor"])
    policy = platform_tag.partition("_")[0]
    return _GLIBC_OF_LEGACY_TAGS.get(policy)


def _words(label: str) -> list[str]:
    check_label(label)
    return _SEPARATOR.split(label.lower())


def _with_local_label(version: str, label: str) -> str:
    """Append a label to a version's local part.

    Words that end the one and start the other are not repeated: ``1.0+cu128`` and ``cu128.hopper`` give
    ``1.0+cu128.hopper``.
    """
    check_label(label)
    parsed = Version(version)
    old_words = _local_words(parsed)
    new_words = _local_words(Version(f"0+{label}"))
    # Installers ignore case, but a project's download URLs may have capitals, as in cxx11abiTRUE.
    spelt_words = label.split(".") if label.lower().split(".") == new_words else new_words
    overlap = len(old_words)
    while overlap and old_words[-overlap:] != new_words[:overlap]:
        overlap -= 1
    local = ".".join(old_words + spelt_words[overlap:])
    return f"{parsed.public}+{local}"


def _local_words(version: Version) -> list[str]:
    return version.local.split(".") if version.local else []
