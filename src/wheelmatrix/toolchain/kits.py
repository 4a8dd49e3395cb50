"""The table of the vendors whose toolkits wheelmatrix can download, or must lay out for a build."""

from wheelmatrix.toolchain.cuda import CudaKit
from wheelmatrix.toolchain.prefix import Kit
from wheelmatrix.toolchain.rocm import RocmKit
from wheelmatrix.vendors.toolkit import Toolkit

_KITS = {"cuda": CudaKit(), "rocm": RocmKit()}


def of(toolkit: Toolkit) -> Kit:
    return _KITS.get(toolkit.kind, Kit())
