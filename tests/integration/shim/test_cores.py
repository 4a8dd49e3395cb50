"""A file's archs get the job's idle cores, and no more."""

import pytest
from support import shims

# Stands in for nvcc, since only a compile that lasts can show which cores are held meanwhile.
NVCC = """#!/bin/sh
case "$*" in *--slow-start*-E*) sleep 0.8;; esac
case "$*" in *-E*) printf 'search starts here:\\nEnd of search list.\\n' >&2; exit;; esac
while [ $# -gt 0 ]; do
    case "$1" in --threads=*) threads=${1#*=};; -o) out=$2;; -MF) list=$2;; *.cu) source=$1;; esac
    shift
done
echo "start ${threads:-1}" >> events
sleep 0.4
echo "end ${threads:-1}" >> events
echo object > "$out"
echo "$out: $source" > "$list"
"""


@pytest.fixture
def job(tmp_path):
    (tmp_path / "nvcc").write_text(NVCC)
    (tmp_path / "nvcc").chmod(0o755)
    compilers = {"c++": "/bin/true", "nvcc": str(tmp_path / "nvcc")}
    files = {f"{name}.cu": name for name in "abc"}
    return shims.Job(tmp_path, files=files, compilers=compilers, archs=["sm_80", "sm_86", "sm_90"])


def events(job):
    lines = (job.project / "events").read_text().splitlines()
    return [(word, int(threads)) for word, threads in map(str.split, lines)]


@pytest.mark.parametrize(
    ("cores", "flags", "threads"), [(1, "", 1), (2, "--threads 1", 2), (8, "", 3), (2, "-t 4", 4)]
)
def test_a_file_alone_takes_a_core_for_each_arch(job, cores, flags, threads):
    job.run(f"MAX_JOBS={cores} nvcc {flags} -c a.cu; MAX_JOBS=5 nvcc -t6 -c a.cu")
    assert events(job) == [("start", threads), ("end", threads)]
    assert [record.cache for record in job.records] == ["miss", "hit"]


def test_a_file_leaves_a_core_to_one_that_is_still_starting(job):
    job.run("export MAX_JOBS=2; nvcc --slow-start -c b.cu & sleep 0.1; nvcc -c a.cu & wait")
    assert events(job)[0] == ("start", 1)


def test_files_side_by_side_never_use_more_than_the_jobs_cores(job):
    job.run("export MAX_JOBS=2; nvcc -c a.cu & sleep 0.3; nvcc -c b.cu & nvcc -c c.cu & wait")
    in_use = [0]
    for word, threads in events(job):
        in_use.append(in_use[-1] + (threads if word == "start" else -threads))
    assert (len(in_use), max(in_use)) == (7, 2)
