"""All that differs between CUDA, ROCm and CPU builds. Other packages ask a ``Vendor``, and name none.

The class itself is the CPU, which has no toolkit. A GPU vendor overrides what applies to it, is listed in
``toolkit.vendors``, and has rows in the tables of this package.
"""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Literal, NamedTuple

from wheelmatrix.vendors.code import GpuLibrary
from wheelmatrix.vendors.toolkit import Kind, Toolkit

Download = Literal["conda", "pip"]
VariantFeatures = dict[str, list[str]]
NO_GPU = "none"
"""A value of a variant feature that no machine has. A wheel claims it if every other would be false."""


class ToolkitUse(NamedTuple):
    """What a build asks of its toolkit. The fields after ``archs`` are the matrix's keys."""

    toolkit: Toolkit
    archs: tuple[str, ...]
    libraries: tuple[str, ...]
    toolchain: str
    toolchain_index: str
    image: str
    runtime: str


class Obstacle(NamedTuple):
    cause: str
    fix: str


class RuntimeWheel(NamedTuple):
    """A wheel of the vendor's that holds a run-time library."""

    requirement: str
    folder: str
    """The folder of its libraries, below site-packages."""


class Vendor:
    """A maker of GPUs, with its toolkit."""

    # Names.

    kind: Kind = "cpu"
    title = "CPU"
    company = ""
    label = "cpu"
    """A toolkit's part of a wheel's label, with ``{major}`` and ``{minor}``."""
    arch_prefixes: tuple[str, ...] = ()
    example_version = ""
    example_archs = ""

    # Getting a toolchain.

    compiler = ""
    first_compiler_wheel: Toolkit | None = None
    """The oldest release whose compiler comes as a wheel."""
    prefers_runtime_wheels = False
    """Whether a wheel takes its libraries from the vendor's wheels, wherever its compiler came from."""

    def default_toolchain(self, toolkit: Toolkit) -> Download | Literal["auto"]:
        """The toolchain of an entry that names neither one nor an image."""
        return "conda"

    def download_for(self, use: ToolkitUse) -> Download | None:
        """The toolchain that can download all that a build needs, if there is one."""
        return "conda"

    def obstacles(self, use: ToolkitUse) -> list[Obstacle]:
        """Why no machine can give a build the toolchain that it names."""
        return []

    def conda_warning(self, toolkit: Toolkit) -> str:
        """Why conda-forge may not have a release's compiler; empty if it has."""
        return ""

    def newest_gcc(self, toolkit: Toolkit) -> int | None:
        """The newest gcc that a release takes, if it has a limit."""
        return None

    def image_arguments(self, toolkit: Toolkit, library_names: Sequence[str]) -> dict[str, str]:
        """The ``ARG`` values of the vendor's Dockerfile, for an image with these libraries."""
        return {}

    # Building. A job has a made-up toolkit folder, named for ``kind``, whose compilers are the shim.

    root_variable = ""
    """The usual variable for the toolkit's folder."""
    standard_path = ""
    """Where the vendor's packages install the toolkit."""
    shim_roles: Mapping[str, str] = MappingProxyType({})
    """The role that the shim plays at each path of the toolkit folder."""
    gpu_tools: tuple[str, ...] = ()
    """The paths in the toolkit folder of the programs that list a machine's GPUs."""
    cmake_arch_variables: tuple[str, ...] = ()
    has_compute_capability = False
    """Whether its GPUs have the number that some projects read from ``CUDA_COMPUTE_CAP``."""

    def build_variables(self, root: str, cxx: str, archs: Sequence[str]) -> dict[str, str]:
        """Where the toolkit is and which archs to build, under each name that some build system reads."""
        return {}

    def host_flags(self, root: str) -> list[str]:
        """The flags that the host compiler needs for the toolkit."""
        return []

    def oldest_driver(self, toolkit: Toolkit) -> str:
        """The driver that came with a release, where the vendor's drivers have versions that matter."""
        return ""

    # torch.

    has_torch_on_pypi = True
    torch_gpu_libraries: frozenset[str] = frozenset()
    """The libraries that only torch's build for this vendor has."""

    def libraries_for_torch(self, toolkit: Toolkit, *, for_cmake: bool) -> tuple[str, ...]:
        """The libraries that torch expects a toolchain to have. Its CMake files insist on more."""
        return ()

    def can_torch_ask_for(self, arch: str) -> bool:
        """Whether torch's build helpers have a spelling for an arch."""
        return True

    def oldest_runtime(self, arch: str) -> Toolkit | None:
        """The oldest release whose runtime loads an arch, if an older one may fail to."""
        return None

    # Running.

    runtime_libraries: tuple[str, ...] = ()
    """The toolkit's run-time libraries, as ``sonames`` writes them."""
    bundled_libraries: tuple[str, ...] = ()
    """The vendor's libraries that ``runtime: bundle`` copies into a wheel which opens them."""
    visible_devices_variable = ""
    fails_beside_unserved_gpus = False
    """Whether its runtime may load no kernels at all while it sees a GPU for which there are none."""
    calls_missing_code_damaged = False
    """Whether its runtime has one error for damaged code, and for code that has nothing for the GPU."""
    device_file = ""
    """A file that shows that there are GPUs, where listing them takes a runtime that a wheel may bring."""

    def has_runtime_wheels(self, toolkit: Toolkit) -> bool:
        """Whether the vendor publishes a release's run-time libraries as wheels."""
        return False

    def runtime_wheel(self, soname: str, use: ToolkitUse, installed: Iterable[str]) -> RuntimeWheel | None:
        """The wheel that has a library. ``installed`` are the file names of those that the build saw."""
        return None

    def runtime_index(self, use: ToolkitUse) -> str:
        """The index of the vendor's wheels; empty if it is the usual one."""
        return use.toolchain_index

    def required_runtime(self, toolkit: Toolkit, *, has_torch: bool) -> str:
        """The major release that a machine or its torch must have already, as in ``rocm6``; or empty."""
        return ""

    def is_only_for_arm_servers(self, toolkit: Toolkit) -> bool:
        """Whether a release's libraries for aarch64 may fail on the vendor's embedded boards."""
        return False

    def container_flags(self, engine: str) -> list[str]:
        """The flags with which ``docker`` or ``podman`` gives a container the machine's GPUs."""
        return []

    # Wheel variants.

    variant_namespace = ""
    is_detected_by_uv = True

    def variant_features(self, libraries: Sequence[GpuLibrary], platform: str) -> VariantFeatures:
        """What a wheel with this GPU code may claim."""
        return {}

    def narrowed_features(self, old: VariantFeatures, new: VariantFeatures) -> VariantFeatures:
        """What a wheel may claim after it was sliced, given its old claims and those of its code now."""
        return old | new

    def false_claims(
        self, features: VariantFeatures, libraries: Sequence[GpuLibrary], platform: str
    ) -> list[str]:
        """The archs that some features claim, although not all kernels run there."""
        return []
