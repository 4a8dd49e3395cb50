"""The rows of the CUDA table, as each release's nvcc states them."""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import tomlkit

from tables import index
from wheelmatrix.toolchain import conda, gcc, sites
from wheelmatrix.util.versions import Platform

_FIRST_WITH_A_WHEEL = (13, 0)
_HOST_COMPILER = ("gxx_linux-64=12", "sysroot_linux-64=2.28")


class Facts(NamedTuple):
    gcc: int
    ptx: str
    archs: set[str]
    """Without ``sm_``."""


def update(table, index_url):
    """Write a row for every release that the index has, as a change from the row before it."""
    released = {wheel.version.release[:2] for wheel in index.wheels(index_url, "cuda-toolkit")}
    versions = [
        f"{major}.{minor}" for major, minor in sorted(released) if (major, minor) >= _FIRST_WITH_A_WHEEL
    ]

    archs = set()
    for version, row in table.items():
        if version in versions:
            break
        archs = (archs | set(row.get("adds", "").split())) - set(row.get("drops", "").split())

    host = conda.install("host-compiler", conda.solve(_HOST_COMPILER))
    for version in versions:
        with tempfile.TemporaryDirectory() as folder:
            wheels = sites.resolve_binaries([f"cuda-toolkit[nvcc]=={version}.*"], Platform.X86_64)
            sites.unpack(wheels, Path(folder), Platform.X86_64)
            (root,) = Path(folder).glob("nvidia/cu*")
            facts = ask(root, gcc.program(host, Platform.X86_64, "g++"))
        print(f"CUDA {version}: gcc {facts.gcc}, PTX {facts.ptx}, {len(facts.archs)} archs")
        table[version] = _row(facts, archs)
        archs = facts.archs


def ask(root, host_compiler):
    """What the nvcc in a toolkit's folder takes, and what it writes."""
    (root / "empty.cu").write_text("__global__ void kernel() {}\n")

    def nvcc(*arguments):
        argv = [root / "bin/nvcc", "-ccbin", host_compiler, *arguments]
        return subprocess.run(argv, capture_output=True, text=True, cwd=root)

    # nvcc lists only the plain archs, so try each of them with the two suffixes.
    archs = set(nvcc("--list-gpu-code").stdout.split())
    for arch in [plain + suffix for plain in archs for suffix in "af"]:
        if nvcc("--dryrun", "-c", "empty.cu", f"-arch={arch}").returncode == 0:
            archs.add(arch)

    header = (root / "include/crt/host_config.h").read_text()
    ptx = nvcc("-ptx", "empty.cu", "-o", "/dev/stdout").stdout
    return Facts(
        gcc=int(re.search(r"#if __GNUC__ > (\d+)", header)[1]),
        ptx=re.search(r"\.version (\S+)", ptx)[1],
        archs={arch.removeprefix("sm_") for arch in archs},
    )


def _row(facts, earlier_archs):
    fields = [f"gcc = {facts.gcc}", f'ptx = "{facts.ptx}"']
    for name, archs in (("adds", facts.archs - earlier_archs), ("drops", earlier_archs - facts.archs)):
        if archs:
            in_order = sorted(archs, key=lambda arch: (int(arch.rstrip("af")), arch))
            fields.append(f'{name} = "{" ".join(in_order)}"')
    return tomlkit.value("{ " + ", ".join(fields) + " }")
