"""The metadata of wheel variants (PEP 825), which says on which machines each variant runs.

A wheel's ``variant.json`` describes that wheel's label. An index's ``NAME-VERSION-variants.json``
has the same shape, and describes every label of a release.
"""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from wheelmatrix.binary.span import DamagedError, located
from wheelmatrix.util.errors import InputError
from wheelmatrix.wheel import archive, metadata
from wheelmatrix.wheel.archive import Archive

NAME = "variant.json"

Properties = dict[str, dict[str, list[str]]]
"""By namespace and feature, the values of which a machine must have one."""

_CPU_LEVELS = ("v1", "v2", "v3", "v4")
_SCHEMA_URL = "https://variants-schema.wheelnext.dev/v0.2.0.json"
# What reads each namespace from the machine, the most important first. uv has all but AMD's built in.
_PROVIDERS: dict[str, dict[str, Any]] = {
    "nvidia": {
        "requires": ["nvidia-variant-provider"],
        "plugin-api": "nvidia_variant_provider.plugin:NvidiaVariantPlugin",
    },
    "amd": {
        "requires": ["rocm-bootstrap"],
        "plugin-api": "rocm_bootstrap.variant_provider:AMDVariantPlugin",
    },
    "x86_64": {"requires": ["x86-64-variant-provider"]},
    "aarch64": {"requires": ["aarch64-variant-provider"]},
}


class Priorities(msgspec.Struct, frozen=True):
    namespace: tuple[str, ...] = ()


class VariantMetadata(msgspec.Struct, frozen=True, kw_only=True, rename="kebab"):
    schema: str = msgspec.field(default=_SCHEMA_URL, name="$schema")
    default_priorities: Priorities = Priorities()
    providers: dict[str, dict[str, Any]] = {}
    variants: dict[str, Properties] = {}
    """By label."""

    @classmethod
    def of(cls, label: str, properties: Properties) -> Self:
        """The metadata of one variant, in our own namespaces."""
        # The format lets two lists of namespaces be joined only if one is the start of the other.
        known = list(_PROVIDERS)
        last_used = max(known.index(namespace) for namespace in properties)
        namespaces = tuple(known[: last_used + 1])
        return cls(
            default_priorities=Priorities(namespaces),
            providers={namespace: _PROVIDERS[namespace] for namespace in namespaces},
            variants={label: properties},
        )

    def only(self, labels: Collection[str]) -> Self:
        """This metadata, for some of its labels."""
        variants = {label: properties for label, properties in self.variants.items() if label in labels}
        return replace(self, variants=variants)

    def encode(self) -> bytes:
        compact = msgspec.json.encode(self, order="deterministic")
        return msgspec.json.format(compact, indent=1) + b"\n"


def read(wheel: Path) -> VariantMetadata | None:
    """A wheel's variant metadata; None if it has none."""
    with located(wheel.name), archive.opened(wheel) as opened:
        return read_from(opened)


def read_from(wheel: Archive) -> VariantMetadata | None:
    """The variant metadata of a wheel that is open; None if it has none."""
    data = metadata.read_small_member(wheel, f"{metadata.dist_info(wheel)}/{NAME}")
    if not data:
        return None
    try:
        return msgspec.json.decode(data, type=VariantMetadata)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise DamagedError(f"its {NAME} is not valid: {error}", "build the wheel again") from None


def cpu_level(properties_by_label: Mapping[str, Properties]) -> str:
    """The x86-64 level that a wheel variant asks for; empty if it names none."""
    levels = []
    for properties in properties_by_label.values():
        levels += properties.get("x86_64", {}).get("level", [])
    return min((level for level in levels if level in _CPU_LEVELS), default="")


def join(parts: Iterable[VariantMetadata]) -> VariantMetadata:
    """The metadata of a release, from that of its wheels. Where they disagree, the error says on what."""
    namespaces: dict[str, None] = {}
    providers: dict[str, dict[str, Any]] = {}
    variants: dict[str, Properties] = {}
    for part in parts:
        namespaces |= dict.fromkeys(part.default_priorities.namespace)
        for namespace, provider in part.providers.items():
            if providers.setdefault(namespace, provider) != provider:
                raise InputError(
                    f"the wheels of one release name two providers for the namespace {namespace}",
                    f"give every wheel the same provider in its {NAME}",
                )
        for label, properties in part.variants.items():
            if variants.setdefault(label, properties) != properties:
                raise InputError(
                    f"two wheels with the variant label {label} run on different machines",
                    "give each of them a label of its own",
                )
    priorities = Priorities(tuple(namespaces))
    return VariantMetadata(default_priorities=priorities, providers=providers, variants=variants)
