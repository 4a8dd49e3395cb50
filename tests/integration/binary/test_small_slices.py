"""Sliced libraries lose their zeros, whatever linked them, and the usual tools still take them."""

import hashlib
import json
import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.compilers import conda_prefix, cuobjdump, nvcc
from support.tools import need

from wheelmatrix.binary import limits, slicing
from wheelmatrix.binary.span import Span
from wheelmatrix.toolchain import tools
from wheelmatrix.wheel import inventory

# The table makes each image large at no cost in compile time.
KERNEL = """
__device__ int table_NAME[30000] = {NUMBER};
__global__ void kernel_NAME(int *x) { *x = table_NAME[*x]; }
"""
LOAD = """
import ctypes, hashlib, json, struct, sys
library = ctypes.CDLL(sys.argv[1])
library.registered.restype = ctypes.c_void_p
digests = []
for index in range(library.registered_count()):
    address = library.registered(index)
    (size,) = struct.unpack("<8xQ", ctypes.string_at(address, 16))
    digests.append(hashlib.sha256(ctypes.string_at(address, 16 + size)).hexdigest())
print(json.dumps([library.catches_an_exception(), sorted(digests)]))
"""
LINKS = {
    "with a build id": ["-Wl,--build-id"],
    "with no note": ["-Wl,--build-id=none", "-Wl,--hash-style=both"],
    "as old linkers did": ["-Wl,-z,noseparate-code", "-Wl,-z,max-page-size=0x200000"],
    "with packed relocations": ["-Wl,-z,pack-relative-relocs"],
    "with gold": ["-fuse-ld=gold"],
    "stripped": ["-s"],
}


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def patchelf(*args):
    return run(conda_prefix(*(spec for spec in tools.SPECS if "patchelf" in spec)) / "bin/patchelf", *args)


@pytest.fixture(scope="module")
def link(tmp_path_factory):
    """Link two CUDA files, compiled for three archs or for sm_90 alone."""
    folder = tmp_path_factory.mktemp("objects")
    objects = {"fat": [], "thin": []}
    for number, name in enumerate("ab", 1):
        (folder / f"{name}.cu").write_text(KERNEL.replace("NAME", name).replace("NUMBER", str(number)))
        for kind, numbers in (("fat", (80, 90, 120)), ("thin", (90,))):
            flags = [f"-gencode=arch=compute_{each},code=sm_{each}" for each in numbers]
            nvcc("12.8", "-c", "-Xcompiler=-fPIC", *flags, f"{name}.cu", "-o", f"{name}-{kind}.o", cwd=folder)
            objects[kind].append(folder / f"{name}-{kind}.o")
    runtime = folder / "runtime.o"
    run(need("g++"), "-c", "-fPIC", Path(__file__).with_name("recording_runtime.cpp"), "-o", runtime)

    def link(output, *flags, kind="fat"):
        run("g++", "-shared", *objects[kind], runtime, *flags, "-o", output)
        return output

    return link


def sliced(library, *archs):
    result = library.with_name(f"sliced-{library.name}")
    with library.open("rb") as source, tempfile.TemporaryFile() as target:
        assert slicing.cut(Span.of_file(source), frozenset(archs), target, limits.Budget(0))
        result.write_bytes(Span.of_file(target).read())
    return result


def assert_loads_its_containers(library):
    in_the_file = sorted(hashlib.sha256(data).hexdigest() for _, _, data in inventory.containers(library))
    assert len(in_the_file) == 2
    assert json.loads(run(sys.executable, "-I", "-S", "-c", LOAD, library)) == [1, in_the_file]


def assert_survives_the_tools(library, check):
    run(need("readelf"), "--all", "--wide", library)
    check(library)
    edits = {
        "stripped": lambda path: run(need("strip"), path),
        "patched": lambda path: patchelf("--set-rpath", "$ORIGIN/" + "x" * 5000, path),
    }
    for name, edit in edits.items():
        copy = Path(shutil.copy(library, library.with_name(f"{name}.so")))
        edit(copy)
        check(copy)


@pytest.mark.parametrize("how", LINKS)
def test_a_slice_is_as_small_as_a_build_for_its_archs(link, tmp_path, how):
    library = sliced(link(tmp_path / "fat.so", *LINKS[how]), "sm_90")
    thin = link(tmp_path / "thin.so", *LINKS[how], kind="thin")
    assert library.stat().st_size < 1.05 * thin.stat().st_size
    assert re.findall(r"\.(sm_\w+)\.cubin", cuobjdump("--list-elf", library)) == ["sm_90", "sm_90"]
    assert run("readelf", "--notes", library) == run("readelf", "--notes", tmp_path / "fat.so")
    assert_survives_the_tools(library, assert_loads_its_containers)


@pytest.mark.end_to_end
def test_a_library_that_was_repaired_can_be_sliced_twice(link, tmp_path):
    fat = link(tmp_path / "fat.so")
    patchelf("--set-soname", "lib" + "x" * 200 + ".so", fat)
    once = sliced(fat, "sm_80", "sm_90")
    twice = sliced(once, "sm_90")
    assert twice.stat().st_size < 0.6 * once.stat().st_size < 0.6 * 0.75 * fat.stat().st_size
    assert_loads_its_containers(twice)


@pytest.mark.parametrize(
    "assembly",
    [
        pytest.param(
            '.section .nv_fatbin,"a"\n.balign 8\n.long 0xBA55ED50, 0x100001, 0, 0', id="unregistered"
        ),
        pytest.param('.section .nv_fatbin,"a"\nown: .quad 0\n.data\n.quad own', id="pointed at"),
        pytest.param('.section .nv_fatbin,"a"\n.globl own\nown: .quad 0', id="exported"),
    ],
)
def test_what_is_reached_in_another_way_keeps_its_address(link, tmp_path, assembly):
    (tmp_path / "own.s").write_text(f'{assembly}\n.section .note.GNU-stack,""\n')
    fat = link(tmp_path / "fat.so", tmp_path / "own.s")
    library = sliced(fat, "sm_90")
    assert library.stat().st_size == fat.stat().st_size
    assert inventory.read(library).archs == ("sm_90",)
    assert_loads_its_containers(library)


def test_a_hip_slice_is_small_and_its_bundles_stay_on_pages(tmp_path):
    environment = {**os.environ, "HIP_PLATFORM": "amd"}
    for number, name in enumerate("ab", 1):
        source = "#include <hip/hip_runtime.h>\n" + KERNEL.replace("NAME", name).replace(
            "NUMBER", str(number)
        )
        (tmp_path / f"{name}.hip").write_text(source)
    flags = ["-shared", "-fPIC", "--offload-arch=gfx908", "--offload-arch=gfx90a"]
    hipcc = [need("hipcc"), *flags, "a.hip", "b.hip", "-o", "fat.so"]
    subprocess.run(hipcc, check=True, cwd=tmp_path, env=environment)

    def check(library):
        """The relocations of the registration records lead to the starts of bundles."""
        data = library.read_bytes()
        sections = run("readelf", "--sections", "--wide", library)
        address, offset, size = (
            int(field, 16) for field in re.search(r"\.hip_fatbin +\w+ +(\w+) (\w+) (\w+)", sections).groups()
        )
        addends = re.findall(r"RELATIVE +(\w+)", run("readelf", "--relocs", "--wide", library))
        starts = [int(addend, 16) - address for addend in addends if 0 <= int(addend, 16) - address < size]
        assert [start % 4096 for start in starts] == [0, 0]
        for start in starts:
            assert struct.unpack_from("<24sQ", data, offset + start) == (b"__CLANG_OFFLOAD_BUNDLE__", 2)
        run(sys.executable, "-I", "-S", "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", library)

    library = sliced(tmp_path / "fat.so", "gfx90a")
    assert library.stat().st_size < 0.6 * (tmp_path / "fat.so").stat().st_size
    assert_survives_the_tools(library, check)
