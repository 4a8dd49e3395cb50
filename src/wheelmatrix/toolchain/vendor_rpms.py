"""Which of the vendor's RPMs the recipes in ``docker/`` install on a manylinux image."""

from collections.abc import Sequence
from typing import assert_never

from wheelmatrix.planning import toolchain_rules
from wheelmatrix.planning.model import Target
from wheelmatrix.vendors import libraries, toolkit_facts
from wheelmatrix.vendors.toolkit import Toolkit

_NEWEST_GCC = 13
_FIRST_IN_RHEL_FOLDERS = Toolkit("rocm", 5, 3)
_FIRST_AMDROCM = Toolkit("rocm", 7, 11)
_FIRST_WITH_ONE_RCCL = Toolkit("rocm", 7, 13)
_FIRST_FOR_ALL_GPUS = Toolkit("rocm", 7, 14)
_FIRST_ON_STABLE = Toolkit("rocm", 10, 0)
# Where each family of GPUs has its own libraries, a build can use any: they have the same symbols.
_FAMILY_OF_EVERY_RELEASE = "gfx94x"


def library_names(cell: Target) -> tuple[str, ...]:
    """The libraries of a cell's image. An image serves any project, so it has what CMake needs for torch."""
    return (*cell.options.libraries, *toolchain_rules.torch_libraries(cell, for_cmake=True))


def build_arguments(toolkit: Toolkit, names: Sequence[str]) -> dict[str, str]:
    """The ``ARG`` values of a toolkit's Dockerfile, for an image with the named libraries."""
    match toolkit.kind:
        case "cuda":
            return _cuda(toolkit, names)
        case "rocm":
            return _rocm(toolkit, names)
        case "cpu":
            return {}
        case _:
            assert_never(toolkit.kind)


def _cuda(toolkit: Toolkit, names: Sequence[str]) -> dict[str, str]:
    release = toolkit.version.replace(".", "-")
    # This brings cuBLAS, cuFFT and the other libraries whose row in the table names no RPM.
    all_libraries = "cuda-libraries-devel" if toolkit.major >= 11 else "cuda-libraries-dev"
    packages = {f"cuda-compiler-{release}", f"{all_libraries}-{release}"}
    for library in libraries.select("cuda", names).values():
        packages.update(library.rpm.format(release=release, major=toolkit.major).split())
    return {
        "VERSION": toolkit.version,
        "GCC": str(min(_NEWEST_GCC, toolkit_facts.max_gcc(toolkit))),
        "PACKAGES": " ".join(sorted(packages)),
    }


def _rocm(toolkit: Toolkit, names: Sequence[str]) -> dict[str, str]:
    """``@RHEL@`` in a URL stands for the image's release of Red Hat, such as ``rhel8``."""
    version = toolkit.version
    wanted = libraries.select("rocm", names).values()
    if toolkit < _FIRST_AMDROCM:
        packages = {"rocm-hip-runtime-devel"}
        for library in wanted:
            packages.update(library.rpm.split())
        system = "@RHEL@" if toolkit >= _FIRST_IN_RHEL_FOLDERS else "centos8"
        return {
            "REPOSITORY": f"https://repo.radeon.com/rocm/{system}/{version}/main",
            "KEY": "https://repo.radeon.com/rocm/rocm.gpg.key",
            "PACKAGES": " ".join(sorted(packages)),
            "ROOT": "/opt/rocm",
        }

    repository = "https://repo.amd.com/rocm/packages-multi-arch"
    key = "https://repo.amd.com/rocm/packages/gpg/rocm.gpg"
    family = ""
    if toolkit < _FIRST_FOR_ALL_GPUS:
        repository = "https://repo.amd.com/rocm/packages"
        family = f"-{_FAMILY_OF_EVERY_RELEASE}"
    elif toolkit >= _FIRST_ON_STABLE:
        repository = "https://stable.repo.amd.com/rocm/core/packages"
        key = "https://stable.repo.amd.com/rocm/gpg/packages.gpg"

    packages = {f"amdrocm-llvm-devel{version}", f"amdrocm-runtime-devel{version}"}
    for part in {part for library in wanted for part in library.amdrocm.split()}:
        serves_every_family = part == "rccl" and toolkit >= _FIRST_WITH_ONE_RCCL
        packages.add(f"amdrocm-{part}-devel{version}{'' if serves_every_family else family}")
    return {
        "REPOSITORY": f"{repository}/@RHEL@/x86_64",
        "KEY": key,
        "PACKAGES": " ".join(sorted(packages)),
        "ROOT": f"/opt/rocm/core-{version}",
    }
