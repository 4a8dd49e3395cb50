"""Compiling once, and never handing out what is stale."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import servers
from support.compilers import cuda_prefix, nvcc
from support.engines import need_engine, need_rocm
from support.machines import Machines
from support.projects import (
    CPU,
    CUDA,
    HOST,
    KERNEL,
    ROCM,
    Project,
    empty_cache,
    extension,
    statuses,
    vendor_archs,
)
from support.tools import need, wheelmatrix, wheelmatrix_json

SETS = {"old": ["sm_75", "sm_90"], "new": ["sm_120"], "all": ["sm_75", "sm_90", "sm_120"]}
# Each pass of the compiler has a header and a number that no other pass sees.
PASSES = """
#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif
#if __CUDA_ARCH__ >= 900 || defined(__gfx90a__)
#include "newest.h"
#define INLINE_NEWEST 0x51510001
#else
#define NEWEST 0
#define INLINE_NEWEST 0
#endif
#if !defined(__CUDA_ARCH__) && !defined(__HIP_DEVICE_COMPILE__)
#include "host.h"
extern "C" int answer() { return HOST + 1 + FLAG; }
#endif
__device__ int marks[] = {NEWEST, INLINE_NEWEST};
__global__ void kernel(int *out) { *out = marks[*out]; }
"""


def test_one_compile_serves_every_arch_set_and_python(tmp_path):
    project = Project(tmp_path, {"k.cu": KERNEL})
    project.matrix({"cuda": "12.8", "arch-sets": list(SETS)}, arch_sets=SETS, python=["3.11", "3.12"]).build()
    for record in project.manifest["wheels"]:
        assert vendor_archs(project.output / record["file"]) == set(SETS[record["arch_set"]])
    assert len(project.wheels) == 6
    assert "objects: 2 compiled, 0 from the cache" in project.log("*cp311*")
    assert "objects: 1 compiled, 1 from the cache" in project.log("*cp312*")

    before = {wheel: wheel.stat().st_mtime_ns for wheel in project.wheels}
    assert "compiling" not in project.build().stderr

    project.matrix(
        {"cuda": "12.8", "arch-sets": list(SETS)}, arch_sets=SETS, python=["3.11", "3.12", "3.14t"]
    )
    compiled = [line for line in project.build().stderr.splitlines() if "compiling" in line]
    assert len(compiled) == 1
    assert "cp314t" in compiled[0]
    assert before.items() <= {wheel: wheel.stat().st_mtime_ns for wheel in project.wheels}.items()
    assert {statuses(record)["import"] for record in project.manifest["wheels"]} == {"passed"}


@pytest.mark.parametrize(
    "build",
    [
        {**CUDA, "archs": ["sm_80", "sm_90"]},
        pytest.param({**ROCM, "archs": ["gfx906", "gfx90a"]}, marks=pytest.mark.slow),
    ],
    ids=["cuda", "hip"],
)
def test_no_edit_gives_a_stale_object(tmp_path, build):
    if "rocm" in build:
        need_rocm()
    headers = {"include/host.h": "#define HOST 10\n", "include/newest.h": "#define NEWEST 0x61610001\n"}
    project = Project(tmp_path, {"k.cu": PASSES, **headers})

    def rebuilt(flag=100):
        variable = "NVCC_APPEND_FLAGS" if "cuda" in build else "HIPCC_COMPILE_FLAGS_APPEND"
        project.matrix(build, env={variable: f"-DFLAG={flag}"}).build()
        return project.answer(), extension(project.wheels[0]).read_bytes()

    assert rebuilt()[0] == 111
    project.write({"include/host.h": "#define HOST 20\n"})
    assert rebuilt()[0] == 121
    project.write({"include/newest.h": "#define NEWEST 0x61610002\n"})
    assert (0x61610002).to_bytes(4, "little") in rebuilt()[1]
    project.write({"k.cu": PASSES.replace("0x51510001", "0x51510002")})
    assert (0x51510002).to_bytes(4, "little") in rebuilt()[1]
    project.write({"k.cu": PASSES.replace("HOST + 1", "HOST + 2")})
    assert rebuilt()[0] == 122
    assert rebuilt(flag=200)[0] == 222
    project.write({"host.h": "#define HOST 30\n"})  # It hides the one in include/.
    assert rebuilt(flag=200)[0] == 232


def test_a_vendored_library_is_sliced_only_if_the_job_compiled_it(tmp_path):
    project = Project(
        tmp_path, {"a.cpp": 'extern "C" int own(), other();\n' + HOST.replace("42", "own() + other()")}
    )
    for name in ("own", "other"):
        project.write({f"gpu/{name}.cu": KERNEL.replace("answer", name).replace("kernel", f"{name}_kernel")})
    (tmp_path / "prebuilt").mkdir()
    shared = ["-shared", "-Xcompiler=-fPIC"]
    targets = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in (75, 90, 120)]
    nvcc("12.8", *shared, *targets, project.folder / "gpu/other.cu", "-o", tmp_path / "prebuilt/libother.so")
    project.matrix(
        {"cuda": "12.8", "arch-sets": ["old", "new"]},
        arch_sets={name: SETS[name] for name in ("old", "new")},
        before_build=f"nvcc {' '.join(shared)} gpu/own.cu -o gpu/libown.so",
        env={"LDFLAGS": f"-Lgpu -lown -L{tmp_path}/prebuilt -lother"},
        repair={"library-path": ["gpu", "../prebuilt"]},
    ).build()
    (record,) = (record for record in project.manifest["wheels"] if record["arch_set"] == "new")
    held = {library["path"].partition("-")[0]: library["sass"] for library in record["libraries"]}
    assert held == {"tiny.libs/libown": ["sm_120"], "tiny.libs/libother": ["sm_75", "sm_90", "sm_120"]}


def test_another_toolchain_compiles_again(tmp_path):
    project = Project(tmp_path, {"k.cu": KERNEL.replace("42", "__CUDACC_VER_MAJOR__")})
    for version in ("12.8", "13.0"):
        project.matrix({**CUDA, "cuda": version}).build()
        assert project.answer() == int(version[:2])


def test_a_further_library_compiles_again_only_what_can_see_it(tmp_path):
    asks = "#if __has_include(<nvml.h>)\n#define ANSWER 2\n#else\n#define ANSWER 1\n#endif\n"
    files = {"k.cu": asks + KERNEL.replace("42", "ANSWER"), "other.cu": "__global__ void other() {}"}
    project = Project(tmp_path, files)
    project.matrix(CUDA, libraries=["profiler"]).build()
    assert project.answer() == 1

    project.matrix(CUDA, libraries=["profiler", "nvml"]).build()
    assert project.answer() == 2
    assert "objects: 1 compiled, 2 from the cache" in project.log()


def test_an_edit_outside_the_source_is_noticed(tmp_path):
    header = tmp_path / "outside.h"
    project = Project(tmp_path, {"a.cpp": f'#include "{header}"\n' + HOST.replace("42", "VALUE")}).matrix(CPU)
    for value in (1, 2):
        header.write_text(f"#define VALUE {value}\n")
        project.build()
        assert project.answer() == value


@pytest.mark.parametrize("step", ["-MD", "-shared"], ids=["compile", "link"])
def test_a_header_that_is_replaced_during_the_build_leaves_nothing_stale(tmp_path, step):
    header, newer = tmp_path / "outside.h", tmp_path / "newer.h"
    header.write_text("#define VALUE 1\n")
    newer.write_text("#define VALUE 2\n")
    # As a package manager does it, with a rename that keeps an old mtime.
    # ccache forgives a change in a compile's first moments, and no program can set a change time. So this
    # waits, but for a minimum, which a slow machine only exceeds.
    replace = (
        f'case "$*" in *a.o*{step}*|*{step}*a.o*) sleep 0.3; mv {newer} {header} 2>/dev/null || true;; esac'
    )
    project = Project(tmp_path, {"a.cpp": '#include "outside.h"\n' + HOST.replace("42", "VALUE")})
    project.write({"cxx": f'#!/bin/sh\n"$PWD"/../wheelmatrix/toolchain/bin/*-g++ "$@" || exit\n{replace}\n'})
    (project.folder / "cxx").chmod(0o755)
    project.matrix(CPU, env={"CXX": "$PWD/cxx", "CPPFLAGS": f"-I{tmp_path}"}).build()
    assert not newer.exists()
    assert ("1 not kept: modified_input_file" in project.log()) == (step == "-MD")
    project.build()
    assert project.answer() == 2
    assert "up to date" in project.build().stderr


@pytest.mark.parametrize("engine", ["local", "docker"])
def test_objects_are_kept_while_the_same_packages_are_installed_elsewhere(tmp_path, engine):
    if engine != "local":
        need_engine(engine)
    header = cuda_prefix("12.8") / "targets/x86_64-linux/include/cuda_runtime.h"
    link, done = header.parents[4] / f".link-{uuid.uuid4()}", threading.Event()

    def install():
        while not done.wait(0.02):
            link.hardlink_to(header)
            link.unlink()

    project = Project(tmp_path, {"k.cu": KERNEL}).matrix(CUDA, python=["3.11", "3.12"], engine=engine)
    with ThreadPoolExecutor() as pool:
        installing = pool.submit(install)
        try:
            project.build()
        finally:
            done.set()
        installing.result()
    assert "objects: 1 compiled, 1 from the cache;" in project.log("*cp312*")


def test_the_wheelhouse_holds_current_wheels_and_every_foreign_file(tmp_path):
    project = Project(tmp_path, {"a.cpp": HOST}).matrix({**CPU, "cpu-level": ["v1", "v2"]})
    project.output.mkdir()
    foreign = [project.output / name for name in ("other-1.0-py3-none-any.whl", "index.html", "notes.txt")]
    for path in foreign:
        path.write_text("mine")
    project.build()
    assert len(project.wheels) == 3

    project.matrix({**CPU, "cpu-level": ["v1"]}).build()
    (ours,) = project.output.glob("tiny-*")
    ours.write_bytes(ours.read_bytes()[:100])
    assert "in the way" in project.build(code=1).stderr
    ours.unlink()
    project.build()

    project.write({"a.cpp": "this does not compile"})
    project.build(code=1)
    assert project.wheels == [foreign[0]]
    assert project.manifest["wheels"] == []
    assert [path.read_text() for path in foreign] == ["mine"] * 3


def test_building_one_cell_keeps_the_others_only_while_they_are_current(tmp_path):
    project = Project(tmp_path, {"a.cpp": HOST}).matrix({**CPU, "cpu-level": ["v1", "v2"]})
    project.build()
    wheelmatrix("merge", project.output, "-o", tmp_path / "merged")
    project.output = tmp_path / "merged"
    project.build("--only=cpu.v1")
    assert len(project.wheels) == 2
    project.write({"a.cpp": HOST.replace("42", "43")})
    project.build("--only=cpu.v1")
    assert project.answer() == 43
    assert len(project.manifest["pending"]) == 1


def test_an_abi3_wheel_is_built_once_and_imported_on_each_python(tmp_path):
    project = Project(tmp_path, {"a.cpp": HOST}, abi3=True).matrix(CPU, python=["3.12", "3.11"])
    assert project.build().stderr.count("compiling") == 1
    (record,) = project.manifest["wheels"]
    assert record["cells"] == ["cpu-cp311-x86_64", "cpu-cp312-x86_64"]
    imports = {item["python"]: item["status"] for item in record["evidence"] if item["level"] == "import"}
    assert imports == {"3.11": "passed", "3.12": "passed"}
    assert "up to date: 2 cells" in project.build().stderr


def test_builders_with_other_caches_agree_to_the_byte_and_share_objects_through_redis(tmp_path):
    project = Project(tmp_path, {"k.cu": KERNEL}).matrix(CUDA)

    def clean_build(name, port):
        remote = {"WHEELMATRIX_REMOTE_CACHE": f"redis://{servers.HOST}:{port}"}
        project.output = tmp_path / f"wheels of {name}"
        project.build(env=empty_cache(tmp_path / name) | remote)
        return project.wheels[0].read_bytes()

    with servers.dead_port() as port:
        without_server = clean_build("the first café", port)
    redis = [need("redis-server"), "--dir", tmp_path, "--save", "", "--bind", servers.HOST, "--port"]
    with servers.program_server(*redis) as port:
        assert clean_build("second", port) == without_server
        assert "objects: 2 compiled" in project.log()
        (tmp_path / "second").rename(tmp_path / "gone")
        assert clean_build("third", port) == without_server
        assert "objects: 0 compiled, 2 from the cache" in project.log()

    env = {"WHEELMATRIX_CACHE_DIR": str(tmp_path / "third")}

    def sizes():
        return {part["part"]: part["size"] for part in wheelmatrix_json("cache", env=env)["parts"]}

    wheelmatrix("cache", "prune", "jobs", "objects", "toolchains", "--older-than=1", env=env)
    assert min(sizes()[part] for part in ("toolchains", "objects", "jobs")) > 0
    wheelmatrix("cache", "prune", "jobs", "toolchains", env=env)
    assert (sizes()["jobs"], sizes()["toolchains"]) == (0, 0)


def test_objects_are_found_after_another_job_has_overwritten_the_caches_indexes(tmp_path):
    project = Project(tmp_path, {"a.cpp": HOST}).matrix(CPU)
    env = Machines(project, tmp_path).fresh()
    project.build(env=env)
    objects = tmp_path / "cache/objects/ccache"
    copies = [entry.read_bytes() for entry in objects.glob("indexes/*/*/*/*")]
    indexes = [entry for entry in objects.glob("?/?/*") if entry.read_bytes() in copies]
    assert len(indexes) == 2
    for index in indexes:
        index.unlink()

    project.write({"notes.txt": "a change that no object sees"})
    project.build(env=env)
    assert "objects: 0 compiled, 2 from the cache" in project.log()
