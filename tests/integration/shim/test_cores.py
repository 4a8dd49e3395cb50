"""A file's archs get the job's idle cores, and no more."""

import itertools

import pytest
from support import kernels, shims

# These stand in for nvcc and cicc, since only steps that last can show which cores are held meanwhile.
NVCC = """#!/bin/bash
tools=$(dirname "$0")/tools
case "$*" in
    *-E*) printf 'search starts here:\\nEnd of search list.\\n' >&2; exit;;
    *--dryrun*) printf '#$ %s\\n' "PATH=$tools:$PATH" NVVMIR_LIBRARY_DIR=/ >&2; exit;;
    *--no-profile-fails*--dont-use-profile*) echo odd >&2; exit 1;;
    *--dont-use-profile*) ;;
    *) PATH=$tools:$PATH;;
esac
while [ $# -gt 0 ]; do
    case "$1" in --threads=*) threads=${1#*=};; -o) out=$2;; -MF) list=$2;; *.cu) source=$1;; esac
    shift
done
seq 3 | xargs -P "${threads:-1}" -I ARCH cicc "$source"
echo object > "$out"
echo "$out: $source" > "$list"
"""
CICC = """#!/bin/sh
echo "start $1" >> events
sleep "$(cat "$1")"
echo "end $1" >> events
"""
# Each source holds the seconds that one of its archs takes.
SOURCES = {"a.cu": "0.9", "b.cu": "0.9", "c.cu": "0.9", "light.cu": "0.1", "heavy.cu": "1.5"}


@pytest.fixture
def job(tmp_path):
    (tmp_path / "tools").mkdir()
    for name, script in {"nvcc": NVCC, "tools/cicc": CICC, "tools/ptxas": CICC}.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    compilers = {"c++": "/bin/true", "nvcc": str(tmp_path / "nvcc")}
    return shims.Job(tmp_path, files=SOURCES, compilers=compilers, archs=["sm_80", "sm_86", "sm_90"])


def most_at_once(job, source=None):
    """The most steps that ran at one time, of one source or of all."""
    events = [line.split() for line in (job.project / "events").read_text().splitlines()]
    changes = [1 if word == "start" else -1 for word, name in events if source in (None, name)]
    return max(itertools.accumulate(changes))


@pytest.mark.parametrize(
    ("cores", "flags", "steps"), [(1, "", 1), (2, "--threads 1", 2), (8, "", 3), (2, "-t 4", 3)]
)
def test_a_file_alone_takes_a_core_for_each_arch(job, cores, flags, steps):
    job.run(f"MAX_JOBS={cores} nvcc {flags} -c a.cu; MAX_JOBS=5 nvcc -t6 -c a.cu")
    assert most_at_once(job) == steps
    assert [record.cache for record in job.records] == ["miss", "hit"]


def test_a_core_that_falls_idle_goes_to_a_file_that_is_under_way(job):
    job.run("export MAX_JOBS=2; nvcc -c light.cu & nvcc -c heavy.cu & wait")
    assert (most_at_once(job, "heavy.cu"), most_at_once(job)) == (2, 2)


def test_files_side_by_side_never_use_more_than_the_jobs_cores(job):
    job.run("export MAX_JOBS=2; nvcc -c a.cu & sleep 0.7; nvcc -c b.cu & nvcc -c c.cu & wait")
    assert most_at_once(job) == 2


def test_an_nvcc_that_needs_its_profile_compiles_its_archs_in_turn(job):
    assert not job.run("MAX_JOBS=2 nvcc --no-profile-fails -c light.cu 2>&1")
    assert most_at_once(job) == 1


@pytest.mark.parametrize("version", ["12.8", "13.0"])
def test_idle_cores_do_not_change_the_object(tmp_path, version):
    assert kernels.compile_on(tmp_path, 2, version) == kernels.compile_on(tmp_path, 1, version)
