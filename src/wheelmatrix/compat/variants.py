"""A wheel's variant properties, made from its bytes by the compatibility rule.

An installer takes a wheel if the machine has one of the values listed for each feature.
"""

import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from wheelmatrix.planning.model import Variant
from wheelmatrix.release import records
from wheelmatrix.util.versions import Platform
from wheelmatrix.vendors import archs
from wheelmatrix.vendors.code import GpuLibrary
from wheelmatrix.vendors.toolkit import Kind, vendors
from wheelmatrix.vendors.vendor import NO_GPU, Vendor
from wheelmatrix.wheel import inventory, names, rewrite, variant_json
from wheelmatrix.wheel.variant_json import Properties, VariantMetadata


def add_metadata(wheel: Path, variant: Variant, own: Collection[str] | None = None) -> Path:
    """Give a freshly built wheel its ``variant.json``, and return its path, which may be a new one.

    ``own`` names the members that the build compiled.
    """
    toolkit = variant.toolkit
    libraries = records.libraries(inventory.read(wheel), toolkit, own)
    platform = names.parse(wheel.name).platform
    claimed = properties(libraries, toolkit.kind, variant.cpu_level, platform)

    # A release gives each label one set of properties, and those of another platform differ.
    label = names.as_variant_label(variant.label)
    if platform != Platform.X86_64:
        label += f".{platform}"
    return _write_metadata(wheel, label, VariantMetadata.of(label, claimed))


def update_metadata(wheel: Path) -> None:
    """Make the ``variant.json`` of anyone's wheel true again after slicing, if it has one."""
    old = variant_json.read(wheel)
    if old is None or len(old.variants) != 1:
        return
    [(old_label, old_properties)] = old.variants.items()
    name = names.parse(wheel.name)
    libraries = records.libraries(inventory.read(wheel))

    claimed = dict(old_properties)
    for vendor in _vendors_in(claimed):
        features = vendor.variant_features(libraries, name.platform)
        claimed[vendor.variant_namespace] = vendor.narrowed_features(
            claimed[vendor.variant_namespace], features
        )
    _write_metadata(wheel, name.variant, replace(old, variants={name.variant or old_label: claimed}))


def properties(libraries: Sequence[GpuLibrary], kind: Kind, cpu_level: str, platform: str) -> Properties:
    """What a wheel with these libraries may claim."""
    claimed: Properties = {}
    vendor = vendors()[kind]
    if vendor.variant_namespace:
        claimed[vendor.variant_namespace] = vendor.variant_features(libraries, platform)

    # A CPU wheel states even the lowest level. Without any property it would have to take the label
    # "null", which only one wheel of a release can have.
    if not claimed or cpu_level != "v1":
        if platform == Platform.AARCH64:
            claimed["aarch64"] = {"version": ["8a"]}
        else:
            claimed["x86_64"] = {"level": [cpu_level]}
    return claimed


def is_chosen_by_uv(claimed: Properties) -> bool:
    """Whether there is a machine for which uv takes this variant."""
    return all(
        vendor.is_detected_by_uv and [NO_GPU] not in claimed[vendor.variant_namespace].values()
        for vendor in _vendors_in(claimed)
    )


def false_claims(claimed: Properties, libraries: Sequence[GpuLibrary], platform: str) -> list[str]:
    """The GPU archs that someone else's wheel claims, although some of its kernels do not run there."""
    false = []
    for vendor in _vendors_in(claimed):
        false += vendor.false_claims(claimed[vendor.variant_namespace], libraries, platform)
    return list(archs.ordered(false))


def _vendors_in(claimed: Properties) -> list[Vendor]:
    return [vendor for vendor in vendors().values() if vendor.variant_namespace in claimed]


def _write_metadata(wheel: Path, file_label: str, metadata: VariantMetadata) -> Path:
    output = rewrite.Output(file_label, "variant", dist_info_files={variant_json.NAME: metadata.encode()})
    with tempfile.TemporaryDirectory(dir=wheel.parent, prefix=".") as scratch:
        [written] = rewrite.rewrite(wheel, [output], Path(scratch))
        final = written.replace(wheel.with_name(written.name))
    if final != wheel:
        wheel.unlink()
    return final
