"""Asking a real nvcc for what the toolkit table says of it."""

import re
import subprocess

from wheelmatrix.vendors import archs, toolkit_facts
from wheelmatrix.vendors.spellings import parse_archs
from wheelmatrix.vendors.toolkit import Toolkit


def check_row(version, prefix, folder):
    toolkit = Toolkit.from_name(f"cuda-{version}")
    (folder / "k.cu").write_text("__global__ void k() {}\n")

    def nvcc(*args):
        argv = [prefix / "bin/nvcc", "-ccbin", prefix / "bin/x86_64-conda-linux-gnu-g++", *args]
        return subprocess.run(argv, capture_output=True, text=True, cwd=folder)

    plain = set(nvcc("--list-gpu-code").stdout.split())
    special = {arch + suffix for arch in plain if int(arch[3:]) >= 89 for suffix in "af"}
    taken = {arch for arch in special if nvcc("--dryrun", "-c", "k.cu", f"-arch={arch}").returncode == 0}
    assert {arch for arch in toolkit_facts.archs(toolkit) if arch.startswith("sm_")} == plain | taken

    header = next(prefix.glob("targets/*/include/crt/host_config.h")).read_text()
    assert int(re.search(r"#if __GNUC__ > (\d+)", header)[1]) == toolkit_facts.max_gcc(toolkit)

    ptx = nvcc("-ptx", "k.cu", "-o", "/dev/stdout").stdout
    assert re.search(r"\.version (\S+)", ptx)[1] == toolkit_facts.ptx_isa(toolkit)

    for keyword in ("all", "all-major"):
        steps = nvcc("--dryrun", "-c", "k.cu", f"-arch={keyword}").stderr
        images = re.findall(r"kind=(elf|ptx),sm=(\w+)", steps)
        embedded = archs.ordered(f"{'sm' if kind == 'elf' else 'compute'}_{chip}" for kind, chip in images)
        assert parse_archs(keyword, toolkit) == embedded
