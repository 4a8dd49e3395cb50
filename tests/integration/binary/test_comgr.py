"""Our reading of HIP bundles, our rule for which image a GPU loads, and our slices, against AMD's comgr."""

import io
import subprocess
import zipfile

import pytest
from elftools.elf.elffile import ELFFile
from support import comgr, wheels
from support.projects import Project

from wheelmatrix.engine.local import LocalEngine
from wheelmatrix.machine_facts import Gpu
from wheelmatrix.planning import planner
from wheelmatrix.source import reader
from wheelmatrix.toolchain.lockfile import Pins
from wheelmatrix.toolchain.toolchains import Toolchains
from wheelmatrix.vendors import devices, gpu_rule
from wheelmatrix.wheel import inventory
from wheelmatrix.wheel.rewrite import Output, rewrite

# Without HIP's headers, each of the many device passes takes only a moment.
KERNEL = """
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
__attribute__((global)) void kernel(int *out) { *out = 1; }
"""
ARCHS = (
    "gfx906:sramecc+:xnack-",
    "gfx908",
    "gfx90a:xnack+",
    "gfx90a:xnack-",
    "gfx9-generic:xnack+",
    "gfx9-4-generic:sramecc+",
    "gfx950",
    "gfx1100",
    "gfx11-generic",
    "gfx12-generic",
)
# Each GPU as the kernel's driver names it: with the state of every feature that it has.
GPUS = (
    *(f"{processor}:xnack{sign}" for processor in ("gfx900", "gfx90c", "gfx1010") for sign in "+-"),
    *(
        f"{processor}:sramecc{ecc}:xnack{xnack}"
        for processor in ("gfx906", "gfx908", "gfx90a", "gfx942", "gfx950")
        for ecc in "+-"
        for xnack in "+-"
    ),
    *("gfx1030", "gfx1100", "gfx1101", "gfx1151", "gfx1201"),
)


@pytest.fixture(scope="module", params=["--no-offload-compress", "--offload-compress"])
def library(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("comgr"), {"k.hip": KERNEL})
    project.matrix({"rocm": "6.4", "archs": ["gfx942"]}, toolchain="conda")
    (cell,) = planner.plan(project.folder).cells
    compilers = Toolchains(Pins()).get(cell, reader.read(project.folder), LocalEngine()).compilers
    targets = [f"--offload-arch={arch}" for arch in ARCHS]
    flags = ["-nogpuinc", "-nogpulib", "-fPIC", "-shared", "-nostdlib", "-no-hip-rt", request.param]
    subprocess.run([compilers.clang, *flags, *targets, "k.hip", "-o", "k.so"], cwd=project.folder, check=True)
    return project.folder / "k.so"


def loaded_by_amd(library):
    """The code that each GPU gets. Like HIP, this asks for its own and then for its generic target's."""
    section = ELFFile(io.BytesIO(library.read_bytes())).get_section_by_name(".hip_fatbin")
    (bundle := library.with_suffix(".bundle")).write_bytes(section.data())

    def generic(gpu):
        processor, colon, features = gpu.partition(":")
        return (devices.families()[processor].generic or processor) + colon + features

    found = comgr.code_objects(bundle, {*GPUS, *map(generic, GPUS)})
    code = {gpu: found.get(gpu) or found.get(generic(gpu)) for gpu in GPUS}
    return {gpu: digest for gpu, digest in code.items() if digest}


def served_by_our_rule(library):
    libraries = inventory.read(library).libraries
    return {gpu for gpu in GPUS if gpu_rule.judge(libraries, Gpu(gpu, gpu)).verdict == "native"}


def test_our_rule_serves_the_gpus_that_comgr_finds_code_for(library):
    served = served_by_our_rule(library)
    assert served == loaded_by_amd(library).keys()
    assert {"gfx1101", "gfx900:xnack+", "gfx942:sramecc+:xnack-"} <= served
    assert not {"gfx1030", "gfx900:xnack-", "gfx942:sramecc-:xnack-"} & served


@pytest.mark.parametrize(
    ("archs", "processors"),
    [
        (("gfx90a",), {"gfx90a"}),
        (("gfx1100", "gfx950"), {"gfx1100", "gfx950"}),
        (("gfx1101",), {"gfx1101", "gfx1151"}),
        (("gfx12-generic", "gfx9-4-generic"), {"gfx1201", "gfx942"}),
    ],
)
def test_a_slice_gives_its_gpus_the_same_code_as_the_whole(library, tmp_path, archs, processors):
    wheel = wheels.wheel(tmp_path / "in", {"k.so": library.read_bytes()})
    (result,) = rewrite(wheel, [Output(archs=archs)], tmp_path / "out")
    with zipfile.ZipFile(result) as archive:
        archive.extract("k.so", tmp_path)

    whole, sliced = loaded_by_amd(library), loaded_by_amd(tmp_path / "k.so")
    wanted = {gpu for gpu in whole if gpu.partition(":")[0] in processors}
    assert {gpu: sliced.get(gpu) for gpu in wanted} == {gpu: whole[gpu] for gpu in wanted}
    assert served_by_our_rule(tmp_path / "k.so") == sliced.keys() < whole.keys()
