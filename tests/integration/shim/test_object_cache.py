"""Trying to fool the object cache. Each job is a fresh folder, as it is in a build."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support import shims
from support.engines import need_rocm

from wheelmatrix.builder.workspace import object_stores

MAIN = 'int printf(const char *, ...);\nint main(void) { printf("%d", VALUE); }\n'
ONE, TWO = "#define VALUE 1\n", "#define VALUE 2\n"
BUILD = "mkdir -p gen; cc -Igen -Idefaults {flags} -c src/a.c -o a.o; gcc a.o; ./a.out"


def either(condition):
    return f"#if {condition}\n{TWO}#else\n{ONE}#endif\n"


def value_and_cache(tmp_path, files, script, name="job"):
    job = shims.Job(tmp_path, name, files)
    value = int(job.run(script))
    (outcome,) = (record.cache for record in job.records if record.cache)
    return value, outcome


@pytest.mark.parametrize(
    ("prelude", "flags", "new_file"),
    [
        ('#include "v.h"', "", "gen/v.h"),
        ('#include "v.h"', "", "src/v.h"),
        ("#include <sub/table.data>", "", "gen/sub/table.data"),
        ('#include "outer.h"', "", "defaults/sub/v.h"),
        ('#define NAME "v.h"\n#include NAME', "", "src/v.h"),
        ("#include NAME", "-DNAME='<v.h>'", "gen/v.h"),
        ("", "-include v.h", "v.h"),
        (either("__has_include(<fast>)"), "", "gen/fast"),
        (either('__has_include ( "../marker.txt" )'), "", "marker.txt"),
        ("#define HAVE(name) __has_include(name)\n" + either("HAVE(<fast.h>)"), "", "gen/fast.h"),
        (either("__has_include(NAME)"), "-DNAME='<fast.h>'", "gen/fast.h"),
    ],
)
def test_a_new_file_that_the_compiler_would_find_is_noticed(tmp_path, prelude, flags, new_file):
    headers = {"defaults/v.h": ONE, "defaults/sub/table.data": ONE, "defaults/sub/inner.h": '#include "v.h"'}
    plain = {"src/a.c": f"{prelude}\n{MAIN}", "defaults/outer.h": '#include "sub/inner.h"', **headers}
    script = BUILD.format(flags=flags)
    assert value_and_cache(tmp_path, plain, script) == (1, "miss")
    assert value_and_cache(tmp_path, plain | {new_file: TWO}, script) == (2, "miss")
    assert value_and_cache(tmp_path, plain | {"gen/unrelated.h": TWO}, script) == (1, "hit")


@pytest.mark.parametrize("folder", ["$PWD/first", "$PWD/src/../first", "$(dirname $PWD)/wheelmatrix/first"])
def test_a_header_that_hides_another_costs_no_compile(tmp_path, folder):
    """No source names cuda_runtime.h to nvcc either, and torch's wheels bring a second one."""
    files = {"src/a.c": f"#include NAME\n{MAIN}", "defaults/v.h": TWO}
    prepare = f"mkdir {folder}; echo '{ONE}' >{folder}/v.h; export CPATH={folder};"
    script = prepare + BUILD.format(flags="-DNAME='<v.h>'").replace("-Idefaults", "-idirafter defaults")
    outcomes = [value_and_cache(tmp_path, files, script) for _ in range(2)]
    assert outcomes == [(1, "miss"), (1, "hit")]


def test_two_features_each_keep_their_own_object(tmp_path):
    plain = {"src/a.c": either("__has_include(<fast.h>)") + MAIN}
    fast = plain | {"gen/fast.h": ""}
    script = BUILD.format(flags="")
    outcomes = [value_and_cache(tmp_path, files, script) for files in (fast, plain, fast, plain)]
    assert outcomes == [(2, "miss"), (1, "miss"), (2, "hit"), (1, "hit")]


@pytest.mark.parametrize(
    ("prelude", "flags", "precompiled"),
    [
        ('#include "p.h"', "", "src/p.h.gch"),
        ('#include "p.h"', "", "src/p.h.gch/c"),
        ("", "-include src/p.h", "src/p.h.gch"),
    ],
)
def test_a_header_behind_a_precompiled_one_is_noticed(tmp_path, prelude, flags, precompiled):
    precompile = f"mkdir -p $(dirname {precompiled}); cc -x c-header src/p.h -o {precompiled};"
    for value, header in enumerate([ONE, TWO], start=1):
        files = {"src/a.c": f"{prelude}\n{MAIN}", "src/p.h": '#include "v.h"', "src/v.h": header}
        assert value_and_cache(tmp_path, files, precompile + BUILD.format(flags=flags))[0] == value


def test_a_file_that_the_assembler_embeds_is_noticed(tmp_path):
    source = 'asm(".data; blob: .incbin \\"blob\\"; .text");\nextern char blob;\n#define VALUE blob\n' + MAIN
    for blob in "AB":
        files = {"src/a.c": source, "blob": blob}
        assert value_and_cache(tmp_path, files, BUILD.format(flags=""))[0] == ord(blob)


@pytest.mark.parametrize(
    ("directive", "flags"),
    [
        ('".include \\"table.inc\\""', ""),
        ('".include \\"outer.inc\\""', ""),
        ('".include " NAME', '-DNAME=\'"\\"table.inc\\""\''),
        ("TEXT(.include NAME)", "'-DTEXT(x)=QUOTE(x)' '-DQUOTE(x)=#x' '-DNAME=\"table.inc\"'"),
        ('"\\t.include\\t\\"far.inc\\""', "-Wa,-Ielsewhere"),
    ],
)
def test_a_file_that_the_assembler_includes_is_noticed(tmp_path, directive, flags):
    source = f"asm({directive});\nextern int table;\n#define VALUE table\n" + MAIN
    for value in (1, 2):
        table = f".data\ntable: .long {value}\n.text\n"
        files = {"table.inc": table, "elsewhere/far.inc": table, "outer.inc": '.include "table.inc"\n'}
        assert value_and_cache(tmp_path, files | {"src/a.c": source}, BUILD.format(flags=flags))[0] == value


def test_a_file_that_a_spec_file_includes_is_noticed(tmp_path):
    for value in (1, 2):
        files = {"src/a.c": MAIN, "outer": "%include <./inner>\n", "inner": f"*cc1:\n+ -DVALUE={value}\n"}
        assert int(shims.Job(tmp_path, files=files).run(BUILD.format(flags="-specs=./outer"))) == value


def test_what_a_projects_own_compiler_adds_is_noticed(tmp_path):
    files = {"src/a.c": MAIN, "own-cc": '#!/bin/sh\nexec /usr/bin/gcc -DVALUE=$(cat value) "$@"\n'}
    script = "chmod +x own-cc; export WHEELMATRIX_CC=./own-cc; " + BUILD.format(flags="")
    outcomes = [value_and_cache(tmp_path, files | {"value": value}, script) for value in "121"]
    assert outcomes == [(1, "miss"), (2, "miss"), (1, "hit")]


def test_a_header_that_appears_during_the_compile_is_noticed(tmp_path):
    compiler = '#!/bin/sh\n/usr/bin/gcc "$@" || exit\ncase "$*" in *-MD*) cp late.h gen/v.h;; esac\n'
    files = {"src/a.c": '#include "v.h"\n' + MAIN, "defaults/v.h": ONE, "late.h": TWO, "slow-cc": compiler}
    script = "chmod +x slow-cc; export WHEELMATRIX_CC=./slow-cc; " + BUILD.format(flags="")
    assert value_and_cache(tmp_path, files, script) == (1, "miss")
    assert value_and_cache(tmp_path, files | {"gen/v.h": TWO}, script) == (2, "miss")


def test_jobs_that_compile_one_file_at_the_same_time_both_keep_their_objects(tmp_path):
    started = tmp_path / "started"
    started.mkdir()
    wait_for_both = f'touch {started}/$$; until [ "$(ls {started} | wc -l)" -ge 2 ]; do sleep 0.05; done'
    compiler = f'#!/bin/sh\ncase "$*" in *-MD*) {wait_for_both};; esac\nexec /usr/bin/gcc "$@"\n'
    script = "chmod +x slow-cc; export WHEELMATRIX_CC=./slow-cc; " + BUILD.format(flags="")

    def build(family, header, python):
        files = {"src/a.c": '#include "v.h"\n' + MAIN, "gen/v.h": header, "slow-cc": compiler}
        job = shims.Job(tmp_path, family, files)
        with object_stores.with_own_indexes(tmp_path / "indexes" / family / python, job.root, str(job.root)):
            value = int(job.run(script))
        return value, *(record.cache for record in job.records if record.cache)

    def build_both(python):
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(build, ["one", "two"], [ONE, TWO], [python] * 2))

    assert build_both("3.11") == [(1, "miss"), (2, "miss")]
    assert build_both("3.12") == [(1, "hit"), (2, "hit")]
    assert build("one", "#define VALUE 3\n", "3.11") == (3, "miss")
    kept = list(tmp_path.glob("indexes/*/3.11/*/*"))
    assert len(kept) == 2, "an index for each family, and no second copy of an object"


def test_the_project_gets_its_depfile_and_its_warnings_and_nothing_of_ours(tmp_path):
    for _ in ("miss", "hit"):
        job = shims.Job(tmp_path, files={"a.c": '#include "v.h"\n#warning careful\n', "v.h": ONE})
        assert job.run("cc -MMD -c a.c -o a.o 2> errors") == ""
        assert "v.h" in (job.project / "a.d").read_text()
        assert "careful" in (job.project / "errors").read_text()
    assert job.records[0].cache == "hit"


@pytest.mark.parametrize("compiler", ["nvcc", "hipcc"])
def test_a_new_header_that_only_a_device_pass_looks_for_is_noticed(tmp_path, compiler):
    source = """
        #if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
        #if __has_include("fast.cuh")
        #error found
        #endif
        #endif
    """
    if compiler == "hipcc":
        need_rocm()
    settings = shims.cuda() if compiler == "nvcc" else shims.hip()
    job = shims.Job(tmp_path, files={"a.cu": source}, **settings)
    job.run(f"{compiler} -c a.cu -o a.o; {compiler} -c a.cu -o a.o")
    assert [record.cache for record in job.records] == ["miss", "hit"]
    job.write({"fast.cuh": ""})
    job.run(f"! {compiler} -c a.cu -o a.o 2> errors; grep -q 'error.*found' errors")


@pytest.mark.parametrize("compiler", ["nvcc", "hipcc"])
def test_an_object_depends_neither_on_the_jobs_folder_nor_on_its_cores(tmp_path, compiler):
    source = """
        #ifdef __HIP__
        #include <hip/hip_runtime.h>
        #endif
        #include <where.h>
        namespace { __global__ void kernel(int *out) { *out = 1; } }
        static __device__ int counter;
        const char *launch(int *out) { kernel<<<1, 1>>>(out); return *out ? __FILE__ : header; }
    """
    if compiler == "hipcc":
        need_rocm()
    files = {"src/a.cu": source, "include/where.h": "static const char *header = __FILE__;"}
    settings = shims.cuda("13.0", ["sm_80", "sm_90"]) if compiler == "nvcc" else shims.hip()
    objects = []
    for cores in (1, 2):
        job = shims.Job(tmp_path / f"cache-{cores}", files=files, **settings)
        job.run(f"CPATH=$PWD/include WHEELMATRIX_NVCC_THREADS={cores} {compiler} -g -c $PWD/src/a.cu -o a.o")
        objects.append((job.project / "a.o").read_bytes())
    assert objects[0] == objects[1]


@pytest.mark.parametrize(("flags", "outcome"), [("", "hit"), ("-lineinfo", "miss"), ("-dc -dlto", "miss")])
def test_gpu_code_that_names_its_folder_is_not_given_to_a_job_in_another(tmp_path, flags, outcome):
    for name in ("one", "another"):
        job = shims.Job(tmp_path, name, {"k.cu": "__global__ void kernel() {}\n"}, **shims.cuda("13.0"))
        job.run(f"nvcc {flags} -c k.cu")
    assert [record.cache for record in job.records] == [outcome]
