"""The five faults that wheelmatrix exists to end, each on a real compiler."""

import shutil

import pytest
from support.engines import need_rocm
from support.projects import CPU, HOST, KERNEL, PYPROJECT, Project, statuses, vendor_archs
from support.tools import need, wheelmatrix

CMAKE = """
cmake_minimum_required(VERSION 3.21)
project(tiny C CXX)
option(WITH_BENCH "" OFF)
find_package(Python REQUIRED COMPONENTS Development.Module)
Python_add_library(tiny MODULE WITH_SOABI module.c a.cpp)
if(WITH_BENCH)
  target_sources(tiny PRIVATE bench.cpp)
endif()
install(TARGETS tiny DESTINATION .)
"""
BENCH = """
template <class T> class Engine {};
template <class T> void run() { Engine<T>().flush(); }
void bench() { run<float>(); run<double>(); }
"""
HALF = '__global__ void half(short *x) { asm("add.f16 %0, %0, %0;" : "+h"(*x)); }\n'
FLUSH = '__global__ void flush() { asm volatile("buffer_wbinvl1_vol"); }\n'
AVX2 = """
#include <immintrin.h>
volatile int seed = 21;
extern "C" int answer() {
  __m256i half = _mm256_set1_epi32(seed);
  volatile __m256i sum = _mm256_add_epi32(half, half);
  return _mm256_extract_epi32(sum, 7);
}
"""
RUN = {"run": "python -c 'import tiny; assert tiny.answer() == 42'"}


def test_an_arch_that_the_toolkit_lacks_is_refused_at_once(tmp_path):
    project = Project(tmp_path, {"k.cu": KERNEL}).matrix({"cuda": "10.2", "archs": ["compute_80"]})
    assert "11.0" in wheelmatrix("plan", "-f", project.folder, code=2).stderr
    project.build(code=2)
    assert not project.output.exists()


def test_an_error_behind_an_option_fails_that_feature_alone_and_is_reported_once(tmp_path):
    pyproject = PYPROJECT.replace('"setuptools"', '"scikit-build-core"').replace(
        "setuptools.build_meta", "scikit_build_core.build"
    )
    files = {"pyproject.toml": pyproject, "CMakeLists.txt": CMAKE, "a.cpp": HOST, "bench.cpp": BENCH}
    project = Project(tmp_path, files)
    features = {"plain": {}, "bench": {"cmake": {"WITH_BENCH": True}}}
    done = project.matrix(CPU, features=features, python=["3.11", "3.12"]).build(code=1)

    assert [record["feature"] for record in project.manifest["wheels"]] == ["plain", "plain"]
    assert [failure["kind"] for failure in project.manifest["failed"]] == ["source-error"] * 2
    assert done.stderr.count("cause (source-error)") == 1
    assert "no member named" in done.stderr
    assert "all 2 failures have feature `bench`; every cell without it passed" in done.stderr


def test_half_precision_fails_sm_50_alone_and_dropping_it_stops_the_release(tmp_path):
    sets = {"maxwell": ["sm_50"], "pascal": ["sm_61"]}
    both, pascal = ({"cuda": "12.8", "arch-sets": names} for names in (list(sets), ["pascal"]))
    project = Project(tmp_path, {"k.cu": KERNEL})
    project.matrix(both, arch_sets=sets, supports=["GTX 960M"]).build()
    baseline = shutil.copy(project.output / "manifest.json", tmp_path / "baseline.json")

    project.write({"k.cu": KERNEL + HALF})
    done = project.build(code=1)
    (failure,) = project.manifest["failed"]
    assert (failure["kind"], failure["archs"]) == ("source-needs-other-arch", ["sm_50"])
    assert failure["cell"].startswith("cu128.maxwell")
    assert [vendor_archs(wheel) for wheel in project.wheels] == [{"sm_61"}]
    assert "GTX 960M" in done.stderr

    assert "GTX 960M" in project.matrix(pascal, arch_sets=sets, supports=["GTX 960M"]).build(code=2).stderr
    project.matrix(pascal, arch_sets=sets)
    assert "sm_50" in project.build("--baseline", baseline, code=1).stderr
    project.build("--baseline", baseline, "--accept-loss", "Maxwell")


@pytest.mark.parametrize(
    "flags",
    [[], pytest.param(["-fgpu-rdc"], marks=pytest.mark.slow)],
    ids=["at compile time", "at link time"],
)
def test_vega_assembly_fails_gfx1010_alone(tmp_path, flags):
    need_rocm()
    sets = {"vega": ["gfx906"], "navi": ["gfx1010"]}
    project = Project(tmp_path, {"k.cu": KERNEL + FLUSH}, flags=flags)
    project.matrix({"rocm": "5.2", "arch-sets": list(sets)}, arch_sets=sets).build(code=1)
    (failure,) = project.manifest["failed"]
    assert (failure["kind"], failure["archs"]) == ("source-needs-other-arch", ["gfx1010"])
    assert [vendor_archs(wheel) for wheel in project.wheels] == [{"gfx906"}]


def test_the_builders_cpu_stays_out_of_the_wheel(tmp_path):
    need("qemu-x86_64")
    guarded = f"#ifdef __AVX2__\n{AVX2}#else\n{HOST}#endif\n"
    project = Project(tmp_path, {"a.cpp": guarded}, host_flags=["-march=native", ""])
    done = project.matrix(CPU, smoke=RUN).build()
    assert "replaced -march=native by -march=x86-64" in done.stderr
    assert "dropped an empty argument" in done.stderr
    wheelmatrix("smoke", project.output, "-f", project.folder / "matrix.yaml", "--require=cpu")


def test_unguarded_avx2_fails_the_cpu_level(tmp_path):
    need("qemu-x86_64")
    project = Project(tmp_path, {"a.cpp": AVX2}, host_flags=["-mavx2"])
    assert "left -mavx2" in project.matrix(CPU, smoke=RUN).build().stderr
    wheelmatrix("smoke", project.output, "-f", project.folder / "matrix.yaml", code=1)
    assert statuses(project.manifest["wheels"][0])["cpu"] == "failed"
