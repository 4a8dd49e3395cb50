"""Trying to fool the cache of each arch's steps, with the real nvcc. Each job has a folder of its own."""

import itertools
from pathlib import Path

import pytest
from support import shims

from wheelmatrix.builder.workspace import shim_config
from wheelmatrix.util import store

# The names of internal symbols come from the module id, and the string from line markers.
SOURCE = """
#include "value.h"
static __device__ int offset = 3;
namespace {
__global__ void kernel(const char **out) {
    int never_read;
    out[offset] = where() + VALUE;
}
}
void launch(const char **out) { kernel<<<1, 1>>>(out); }
"""
HEADER = """
#define VALUE 1
inline __device__ const char *where(const char *file = __builtin_FILE()) { return file; }
"""
PTX, TWO_ARCHS = ["compute_80"], ["sm_80", "sm_90"]
_numbers = itertools.count()


def job_for(machine, archs, version="13.0", files=None):
    sources = {"k.cu": SOURCE, "value.h": HEADER, **(files or {})}
    return shims.Job(machine, f"job-{next(_numbers)}", sources, **shims.cuda(version, archs))


def compile_in(job, flags="", prefix="", code=0):
    """Returns how many steps were reused, and how many there were."""
    job.run(f"{prefix} nvcc {flags} -c k.cu -o k.o 2>messages", code)
    return job.records[-1].reused_arch_steps, job.records[-1].arch_steps


def read(job, name):
    return (job.project / name).read_bytes()


def with_own_ptxas(job, script):
    """Give the job a toolkit whose ptxas is this script, which finds the real one in $real."""
    real = Path(job.config.compilers["nvcc"]).parent
    folder = job.root / "toolkit/bin"
    folder.mkdir(parents=True)
    (folder / "nvcc").symlink_to(real / "nvcc")
    (folder.parent / "targets").symlink_to(real.parent / "targets")
    profile = (real / "nvcc.profile").read_text()
    (folder / "nvcc.profile").write_text(f"{profile}\nPATH += {folder}:\n")
    (folder / "ptxas").write_text(f"#!/bin/sh\nreal={real}/ptxas\n{script}\n")
    (folder / "ptxas").chmod(0o755)
    shim_config.change(job.home, compilers=job.config.compilers | {"nvcc": str(folder / "nvcc")})
    return job


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """Its cache has the steps for sm_80. So a compile for that arch and its PTX misses only the object."""
    folder = tmp_path_factory.mktemp("machine")
    assert compile_in(job_for(folder, ["sm_80"])) == (0, 2)
    return folder


@pytest.mark.parametrize(("version", "flags"), [("12.8", "-g"), ("13.0", "-rdc=true")])
def test_one_more_arch_reuses_the_first_and_gives_the_bytes_of_an_empty_cache(tmp_path, version, flags):
    # A header that is named by its full path puts the job's folder into the preprocessed text.
    flags += " -Xcompiler -I$PWD/include"
    files = {"value.h": "#include <inner.h>\n#define where inner", "include/inner.h": HEADER}
    files["include/inner.h"] += "inline __device__ const char *inner() { return where(); }"
    # The host code takes its stub from the last arch, which is the one that is reused.
    first, second, cold = (job_for(tmp_path, a, version, files) for a in (["sm_90"], TWO_ARCHS, TWO_ARCHS))
    assert compile_in(first, flags) == (0, 2)
    assert compile_in(second, flags, "WHEELMATRIX_NVCC_THREADS=2") == (2, 4)
    store.remove(tmp_path / "objects")
    assert compile_in(cold, flags) == (0, 4)
    assert read(second, "k.o") == read(cold, "k.o")


def test_a_hit_shows_the_warnings_and_counts_the_time_of_the_steps(tmp_path):
    busy = 'python3 -c "import time\nwhile time.process_time() < 2: pass"; exec $real "$@"'
    first, second = (with_own_ptxas(job_for(tmp_path, a), busy) for a in (["sm_80"], ["sm_80", *PTX]))
    assert compile_in(first, "-Xptxas -v") == (0, 2)
    assert compile_in(second, "-Xptxas -v") == (2, 2)
    assert b"never_read" in read(second, "messages")
    assert b"registers" in read(second, "messages")
    assert second.records[0].seconds >= 2


@pytest.mark.parametrize(
    ("change", "reused"),
    [
        ({"header": HEADER.replace("VALUE 1", "VALUE 2")}, 0),
        ({"header": f"{HEADER}struct Unused;"}, 1),
        ({"flags": "-Xptxas -O1"}, 1),
        ({"flags": "--ftz=true"}, 1),
        ({"prefix": "NV_NVVM_VERSION=nvvm-latest"}, 0),
        # Only the host's pass sees this function, and the module id is named after it.
        ({"header": f"{HEADER}#ifndef __CUDA_ARCH__\nvoid first() {{}}\n#endif\n"}, 0),
    ],
    ids=["constant", "same PTX", "ptxas flag", "cicc flag", "variable", "module id"],
)
def test_a_step_runs_again_if_any_of_its_inputs_differs(machine, change, reused):
    job = job_for(machine, ["sm_80"], files={"value.h": change.get("header", HEADER)})
    assert compile_in(job, change.get("flags", ""), change.get("prefix", "")) == (reused, 2)


def test_ptx_alone_comes_from_the_compile_for_its_arch(machine):
    assert compile_in(job_for(machine, PTX))[0] >= 1


def test_another_ptxas_is_run_and_a_kill_of_it_is_reported(machine):
    job = with_own_ptxas(job_for(machine, ["sm_80"]), "kill -9 $$")
    assert compile_in(job, code=137) == (0, 2)
    assert job.records[0].fails == {}


def test_a_failure_is_not_kept_and_names_its_arch(machine):
    header = f'{HEADER}#if __CUDA_ARCH__ == 900\n__global__ void bad() {{ asm("nonsense;"); }}\n#endif\n'
    job = job_for(machine, ["sm_90"], files={"value.h": header})
    for reused in (0, 1):
        assert compile_in(job, code=255) == (reused, 2)
        assert b"nonsense" in read(job, "messages")
        assert job.records[-1].fails == {"sm_90": True}


@pytest.mark.parametrize(
    ("flags", "counts"),
    [
        ("-lineinfo", (0, 2)),
        ("-G", (0, 2)),
        ("-Xptxas --options-file,options", (1, 2)),
        ("--keep", (0, 0)),
    ],
)
def test_a_step_that_uses_other_files_is_never_reused(machine, flags, counts):
    for archs in (["sm_80"], ["sm_80", *PTX]):
        job = job_for(machine, archs, files={"options": "-O1"})
        outcome = compile_in(job, flags)
    assert outcome == counts
