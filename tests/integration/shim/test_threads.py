"""How many compilers a job runs at once, and with how many threads each nvcc."""

import itertools

import pytest
from support import kernels, shims

# This stands in for nvcc. It lasts until $TOGETHER compiles have started, and a little longer.
NVCC = """#!/bin/bash
case "$*" in *-E*) printf 'search starts here:\\nEnd of search list.\\n' >&2; exit;; *--dryrun*) exit;; esac
while [ $# -gt 0 ]; do
    case "$1" in --threads=*) threads=${1#*=};; -o) out=$2;; -MF) list=$2;; *.cu) source=$1;; esac
    shift
done
echo "${threads:-1}" >> threads
[ -z "$KILLED" ] || exit $((${threads:-1} > 1 ? 255 : 137))
echo start >> events
until [ "$(grep -c start events)" -ge "${TOGETHER:-1}" ]; do sleep 0.01; done
sleep 0.3
echo end >> events
echo object > "$out"
echo "$out: $source" > "$list"
"""


def job_in(folder, **settings):
    nvcc = folder / "nvcc"
    nvcc.write_text(NVCC)
    nvcc.chmod(0o755)
    sources = {f"{name}.cu": name for name in "abc"}
    compilers = {"c++": "/bin/true", "nvcc": str(nvcc)}
    return shims.Job(folder, files=sources, compilers=compilers, archs=["sm_80", "sm_90"], **settings)


@pytest.mark.parametrize(
    ("allowed", "flags", "threads"), [(1, "", 1), (2, "--threads 1", 2), (8, "", 8), (2, "-t 4", 4)]
)
def test_nvcc_gets_the_jobs_threads_and_they_are_no_part_of_the_key(tmp_path, allowed, flags, threads):
    job = job_in(tmp_path)
    job.run(f"WHEELMATRIX_NVCC_THREADS={allowed} nvcc {flags} -c a.cu")
    job.run("WHEELMATRIX_NVCC_THREADS=5 MAX_JOBS=5 nvcc -t6 -c a.cu")
    assert (job.project / "threads").read_text() == f"{threads}\n"
    assert [record.cache for record in job.records] == ["miss", "hit"]


def test_an_nvcc_that_has_no_threads_is_not_asked_for_them(tmp_path):
    job = job_in(tmp_path, nvcc_takes_threads=False)
    job.run("WHEELMATRIX_NVCC_THREADS=2 nvcc -c a.cu")
    assert (job.project / "threads").read_text() == "1\n"


def test_threads_do_not_hide_that_a_compile_was_killed(tmp_path):
    job = job_in(tmp_path)
    job.run("KILLED=1 WHEELMATRIX_NVCC_THREADS=2 nvcc -c a.cu", code=137)
    assert (job.project / "threads").read_text().split() == ["2", "1"]


def test_a_build_that_ignores_max_jobs_still_runs_no_more_compilers(tmp_path):
    job = job_in(tmp_path)
    job.run("export MAX_JOBS=2 TOGETHER=2; nvcc -c a.cu & nvcc -c b.cu & nvcc -c c.cu & wait")
    changes = [1 if event == "start" else -1 for event in (job.project / "events").read_text().split()]
    assert max(itertools.accumulate(changes)) == 2


@pytest.mark.parametrize("version", ["12.8", "13.0"])
def test_threads_do_not_change_the_object(tmp_path, version):
    assert kernels.compile_on(tmp_path, 2, version) == kernels.compile_on(tmp_path, 1, version)
