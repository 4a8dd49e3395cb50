"""Trying to fool the compile without Python's headers. The Pythons are real, and torch is made up."""

import functools
import shutil

import pytest
from support import shims
from support.engines import need_rocm
from support.tools import need

from wheelmatrix.shim import python_free, replacement_headers
from wheelmatrix.toolchain import pythons

ALL_H = """
namespace torch {
struct Tensor {};
inline int pick(long) { return 1; }
template <class T> struct Trait { static const int value = 1; };
template <class T> int through_library(T tensor) { return describe(tensor, 0); }
inline int describe(Tensor, long) { return 1; }
inline int registered = 1;
struct Registrar { Registrar(int = 0) { registered = 2; } };
template <class T> int operator+(T, Tensor) { return 1; }
}
const int limit = 1;
"""
MAIN = '#include <stdio.h>\nint main() { printf("%d", (int)value()); }\n'
PYTHON = "#include <Python.h>\n"
EXTENSION = "#include <torch/extension.h>\n"


@functools.cache
def headers_of(python):
    return pythons.provide(python).parents[1] / f"include/python{python}"


def job_for(tmp_path, files, python="3.12", bindings="", later="", **settings):
    """A job whose torch has ``bindings`` in torch/python.h, and ``later`` in a header that this includes."""
    job = shims.Job(tmp_path, files=files, **settings)
    (job.home / python_free.PYTHON_INCLUDE).symlink_to(headers_of(python))
    torch = tmp_path / "shared/torch"
    job.write(
        {
            torch / "all.h": f"#pragma once\n{ALL_H}",
            torch / "later.h": f"#pragma once\n{later}\n",
            torch / "python.h": f"#pragma once\n{PYTHON}#include <torch/later.h>\n{bindings}\n",
            torch / "extension.h": "#include <torch/all.h>\n#include <torch/python.h>\n",
        }
    )
    return job


def include_flags(job):
    return f"-I{job.root.parent}/shared -I{job.home}/{python_free.PYTHON_INCLUDE}"


def value_of(job, compiler="c++", source="a.cpp", flags=""):
    script = f"{compiler} {flags} {include_flags(job)} -c {source} -o a.o; {need('g++')} a.o; ./a.out"
    return int(job.run(script))


def returning(expression, before=""):
    return f"{before}\nint value() {{ return {expression}; }}\n"


def either(condition):
    return f"{condition}\n#define VALUE 2\n#else\n#define VALUE 1\n#endif\n{returning('VALUE')}"


def assert_not_fooled(job, source="a.cpp", compiler="c++"):
    """The program says 2 with Python's headers. It compiles without them too, and then says 1."""
    bare = need("gcc" if compiler == "cc" else "g++")
    replaced = f"-I{job.home}/{replacement_headers.FOLDER} -I{job.root.parent}/shared"
    assert job.run(f"{bare} -w {replaced} {source} -o bare; ./bare") == "1"
    assert value_of(job, compiler, source) == 2
    (record,) = job.records
    assert not record.is_python_free
    assert record.needs_python
    assert "does not compile" not in record.needs_python


@pytest.mark.parametrize(
    "source",
    [
        either("#if PY_MINOR_VERSION >= 12"),
        either("#ifdef HAVE_UNISTD_H"),
        either("#if SIZEOF_LONG == 8"),
        either("#if __has_include(<patchlevel.h>)"),
        returning("sizeof(STRING(PY_MAJOR_VERSION)) == 2 ? 2 : 1", "#define Q(x) #x\n#define STRING(x) Q(x)"),
        "#ifdef Py_PYTHON_H\n#pragma pack(1)\n#endif\n"
        + returning("sizeof(S) == 5 ? 2 : 1", "struct S { char c; int i; };"),
        # Python.h includes unistd.h, which declares `long gethostid()` and `unsigned sleep(unsigned)`.
        returning("sizeof(sleep(0u)) == 4 ? 2 : 1", "template <class T> char sleep(T);"),
        returning(
            "has(0, 0u)",
            "struct Arg { operator unsigned(); };\n"
            "template <class T> auto has(int, T) -> decltype(alarm(T()), 0) { return 2; }\n"
            "template <class T> int has(long, T) { return 1; }",
        ),
    ],
)
def test_a_source_that_senses_pythons_headers_keeps_them(tmp_path, source):
    assert_not_fooled(job_for(tmp_path, {"a.cpp": PYTHON + source + MAIN}))


def test_c_does_not_fall_back_on_an_implicit_declaration(tmp_path):
    source = PYTHON + returning("sizeof(lseek(0, 0, 0)) == 8 ? 2 : 1") + MAIN
    assert_not_fooled(job_for(tmp_path, {"a.c": source}), "a.c", "cc")


@pytest.mark.parametrize(
    ("bindings", "source"),
    [
        ("namespace torch { inline int pick(int) { return 2; } }", returning("torch::pick(0)")),
        (
            "namespace torch { inline namespace v2 { inline int pick(int) { return 2; } } }",
            returning("torch::pick(0)"),
        ),
        ("namespace torch { template <class T> int pick(T) { return 2; } }", returning("torch::pick(0)")),
        (
            "namespace b { inline int pick(int) { return 2; } } namespace torch { using b::pick; }",
            returning("torch::pick(0)"),
        ),
        (
            "namespace b { inline int f(int) { return 2; } } using namespace b;",
            returning("f(0)", "int f(long) { return 1; }"),
        ),
        (
            "struct Any { Any(int) {} }; inline int f(Any) { return 2; }",
            returning("f(0)", "int f(...) { return 1; }"),
        ),
        (
            "namespace torch { inline int describe(Tensor, int) { return 2; } }",
            returning("through_library(torch::Tensor())"),
        ),
        (
            "namespace torch { inline int operator+(int, Tensor) { return 2; } }",
            returning("0 + torch::Tensor()"),
        ),
        (
            "template <> struct torch::Trait<int> { static const int value = 2; };",
            returning("torch::Trait<int>::value"),
        ),
        (
            "namespace torch { template <class T> struct Trait<T *> { enum { value = 2 }; }; }",
            returning("torch::Trait<int *>::value"),
        ),
        (
            "namespace torch { template <> inline int through_library(Tensor) { return 2; } }",
            returning("through_library(torch::Tensor())"),
        ),
        (
            "namespace torch { const int limit = 2; }",
            returning("torch::get()", "namespace torch { int get() { return limit; } }"),
        ),
        (
            "namespace torch { enum { limit = 2 }; }",
            returning("torch::get()", "namespace torch { int get() { return limit; } }"),
        ),
        ("#pragma pack(1)", returning("sizeof(S) == 5 ? 2 : 1", "struct S { char c; int i; };")),
        ("#define WITH_BINDINGS", either("#ifdef WITH_BINDINGS")),
    ],
)
def test_what_only_a_dropped_header_declares_keeps_it(tmp_path, bindings, source):
    assert_not_fooled(job_for(tmp_path, {"a.cpp": EXTENSION + source + MAIN}, bindings=bindings))


@pytest.mark.parametrize(
    "bindings",
    [
        "static torch::Registrar registrar;",
        "namespace unseen { namespace { torch::Registrar registrar(1); } }",
        "inline torch::Registrar registrar{};",
        "static const int done = (torch::registered = 2);",
        "static const bool done = [] { torch::registered = 2; return true; }();",
        "static struct Unseen { Unseen() { torch::registered = 2; } } unseen;",
        "struct Unseen { static inline torch::Registrar registrar; };",
        "__attribute__((constructor)) static void start() { torch::registered = 2; }",
    ],
)
def test_a_static_initialiser_in_a_dropped_header_keeps_it(tmp_path, bindings):
    source = EXTENSION + returning("torch::registered") + MAIN
    assert_not_fooled(job_for(tmp_path, {"a.cpp": source}, bindings=bindings))


def test_a_header_that_would_come_too_late_keeps_its_place(tmp_path):
    source = EXTENSION + returning("torch::pick(0)") + "#include <torch/later.h>\n" + MAIN
    later = "namespace torch { inline int pick(int) { return 2; } }"
    assert_not_fooled(job_for(tmp_path, {"a.cpp": source}, later=later))


def test_a_librarys_header_that_senses_python_keeps_it(tmp_path):
    job = job_for(tmp_path, {"a.cpp": f"{PYTHON}#include <lib.h>\n{MAIN}"})
    job.write({tmp_path / "shared/lib.h": either("#ifdef PY_VERSION_HEX")})
    assert_not_fooled(job)


def test_a_header_is_not_moved_under_a_pragma(tmp_path):
    packed = "#pragma pack(push, 1)\n#include <torch/later.h>\n#pragma pack(pop)\n"
    source = EXTENSION + packed + returning("sizeof(Pair) == 8 ? 2 : 1") + MAIN
    assert_not_fooled(job_for(tmp_path, {"a.cpp": source}, later="struct Pair { char c; int i; };"))


def test_a_header_is_not_moved_into_a_namespace(tmp_path):
    nested = "namespace inner {\n#include <torch/later.h>\nint get() { return f(0); }\n}\n"
    source = EXTENSION + "int f(int) { return 2; }\n" + nested + returning("inner::get()") + MAIN
    job = job_for(tmp_path, {"a.cpp": source}, later="inline int f(long) { return 1; }")
    assert_not_fooled(job)
    assert "within braces" in job.records[0].needs_python


def test_a_line_directive_does_not_make_a_library_of_the_source(tmp_path):
    source = returning("sizeof(sleep(0u)) == 4 ? 2 : 1", "template <class T> char sleep(T);")
    assert_not_fooled(job_for(tmp_path, {"a.cpp": f'{PYTHON}#line 1 "/elsewhere/a.in"\n{source}{MAIN}'}))


def test_a_precompiled_header_keeps_pythons_headers(tmp_path):
    """These are CMake's commands."""
    files = {"pch.h": PYTHON, "pch.cxx": "", "a.cpp": either("#ifdef PY_VERSION_HEX") + MAIN}
    job = job_for(tmp_path, files)
    job.run(f"c++ {include_flags(job)} -x c++-header -include pch.h -o pch.h.gch -c pch.cxx")
    assert value_of(job, flags="-Winvalid-pch -Werror -include pch.h") == 2
    assert not any(record.is_python_free for record in job.records)


@pytest.mark.parametrize(
    ("command", "source"),
    [
        ("cc -c a.c", "int f(void) { return 1; }"),
        ("c++ -Wmissing-include-dirs -Werror -c a.cpp", "int f();"),
        ("c++ -c a.cpp", 'const char *text = "expected a PyObject";'),
        ("c++ -c a.cpp", "int parse(int digit, int access) { return digit + access; }"),
        ("c++ -c a.cpp", "#ifdef BINDINGS\nPYBIND11_MODULE(a, m) {}\n#endif"),
    ],
)
def test_what_only_looks_like_a_use_of_python_is_none(tmp_path, command, source):
    job = job_for(tmp_path, {command.split()[-1]: f"{PYTHON}{source}\n"})
    job.run(f"{command} {include_flags(job)} -o a.o")
    assert (job.records[0].is_python_free, job.records[0].needs_python) == (True, "")


def test_a_projects_own_copy_of_pybind11_is_dropped_like_any_other(tmp_path):
    pybind11 = f"{PYTHON}namespace pybind11 {{ PyObject *none(); }}\n"
    pybind11 += replacement_headers.HEADERS["pybind11/pybind11.h"]
    files = {"a.cpp": "#include <pybind11/pybind11.h>\n", "vendor/include/pybind11/pybind11.h": pybind11}
    job = job_for(tmp_path, files)
    job.run(f"c++ -Ivendor/include {include_flags(job)} -c a.cpp -o a.o")
    assert job.records[0].is_python_free


def test_links_that_form_a_loop_are_followed_once(tmp_path):
    files = {"inc/a.h": '#pragma once\n#include "foo/a.h"\n#include "bar/a.h"\n', "a.cpp": '#include "a.h"\n'}
    job = job_for(tmp_path, files)
    job.run("ln -s . inc/foo; ln -s . inc/bar; c++ -Iinc -c a.cpp -o a.o")
    assert job.records[0].cache == "miss"


def outcomes(tmp_path, source, versions, **options):
    """For each Python in turn: the program's value, whether it did without Python, and the cache's answer."""
    found = []
    for python in versions:
        job = job_for(tmp_path, {"a.cpp": source + MAIN}, python, **options)
        value = value_of(job)
        (record,) = job.records
        found.append((value, record.is_python_free, record.cache))
    return found


def test_all_pythons_share_a_source_that_needs_none(tmp_path):
    # `abs` has its overloads from math.h, and this `write` has nothing to do with unistd.h's.
    helper = "struct Out { static int write(double x) { return abs(x) * 2; } };"
    source = PYTHON + EXTENSION + returning("Out::write(-1.5)", helper)
    bindings = "namespace torch { inline PyObject *wrap(Tensor) { return Py_None; } }"
    assert outcomes(tmp_path, source, ["3.11", "3.12", "3.14", "3.14t"], bindings=bindings) == [
        (3, True, "miss"),
        *[(3, True, "hit")] * 3,
    ]


def test_only_the_pythons_that_take_the_same_branch_share(tmp_path):
    source = PYTHON + either("#ifdef Py_GIL_DISABLED")
    assert outcomes(tmp_path, source, ["3.14", "3.14t", "3.12"]) == [
        (1, True, "miss"),
        (2, False, "miss"),
        (1, True, "hit"),
    ]


def test_it_can_be_turned_off(tmp_path):
    found = outcomes(tmp_path, PYTHON + returning("1"), ["3.11", "3.12"], shares_across_pythons=False)
    assert found == [(1, False, "miss")] * 2


def test_the_object_does_not_depend_on_which_python_came_first(tmp_path):
    objects = []
    for python in ("3.11", "3.14"):
        shutil.rmtree(tmp_path / "objects", ignore_errors=True)
        job = job_for(tmp_path, {"a.cpp": EXTENSION + returning("1")}, python)
        folder = f"build/temp.linux-x86_64-cpython-{python.replace('.', '')}"
        job.run(f"mkdir -p {folder}; cd {folder}; c++ -g {include_flags(job)} -c ../../a.cpp -o ../../a.o")
        assert job.records[0].cache == "miss"
        objects.append((job.project / "a.o").read_bytes())
    assert objects[0] == objects[1]


def test_an_edit_that_only_the_compile_with_python_sees_is_noticed(tmp_path):
    source = f'{PYTHON}#ifdef Py_PYTHON_H\n#include "extra.h"\n#endif\n{either("#ifdef EXTRA")}{MAIN}'
    job = job_for(tmp_path, {"a.cpp": source, "extra.h": ""})
    assert value_of(job) == 1
    job.write({"extra.h": "#define EXTRA\n"})
    assert value_of(job) == 2
    assert [record.is_python_free for record in job.records] == [True, False]


def test_an_outside_header_that_only_the_compile_with_python_reads_is_an_input(tmp_path):
    outside = tmp_path / "outside.h"
    source = f'{PYTHON}#ifdef Py_PYTHON_H\n#include "{outside}"\n#endif\n'
    job = job_for(tmp_path, {"a.cpp": source, outside: ""}, **shims.cuda())
    wait_for_the_server = f"until test -e {job.home}/records/server; do sleep 0.05; done"
    report = job.observe(f"{wait_for_the_server}; c++ {include_flags(job)} -c a.cpp -o a.o")
    assert job.records[0].is_python_free
    assert report["paths"][str(outside)] == ["read", True]


def test_a_source_that_does_not_compile_without_them_shows_no_error(tmp_path):
    """A library that relies on Python's headers for a type is beyond the comparison."""
    job = job_for(tmp_path, {"a.cpp": f"{PYTHON}#include <lib.h>\n{returning('size')}{MAIN}"})
    job.write({tmp_path / "shared/lib.h": "const int size = sizeof(Py_ssize_t); // Killed\n"})
    assert job.run(f"c++ {include_flags(job)} -c a.cpp -o a.o 2>&1; {need('g++')} a.o; ./a.out") == "8"
    assert job.records[0].needs_python == "it does not compile without them"


def test_a_faulty_source_shows_its_error_once(tmp_path):
    job = job_for(tmp_path, {"a.cpp": PYTHON + returning("misspelt")})
    printed = job.run(f"! c++ {include_flags(job)} -c a.cpp -o a.o 2>&1")
    assert printed.count("error:") == 1


@pytest.mark.parametrize("compiler", ["nvcc", "hipcc"])
def test_every_pass_of_a_gpu_compiler_is_compared(tmp_path, compiler):
    if compiler == "hipcc":
        need_rocm()
        settings, one_arch = shims.hip(["gfx906", "gfx908"]), "defined(__gfx908__)"
    else:
        settings, one_arch = shims.cuda(archs=["sm_80", "sm_90"]), "__CUDA_ARCH__ == 900"
    kernel = f"""{PYTHON}
        #ifdef __HIP__
        #include <hip/hip_runtime.h>
        #endif
        __global__ void kernel(int *out) {{
        #if {one_arch} && PY_MINOR_VERSION == 14
          *out = 1;
        #endif
        }}
    """
    found = []
    for python in ("3.11", "3.12", "3.14"):
        job = job_for(tmp_path, {"k.cu": kernel}, python, **settings)
        flags = "-Werror all-warnings --fmad false" if compiler == "nvcc" else ""
        job.run(f"{compiler} {flags} -isystem {job.home}/{python_free.PYTHON_INCLUDE} -c k.cu -o k.o")
        (record,) = job.records
        found.append((record.is_python_free, record.cache, record.needs_python))
    assert found == [
        (True, "miss", ""),
        (True, "hit", ""),
        (False, "miss", "its text depends on Python's macros"),
    ]
