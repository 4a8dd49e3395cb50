"""The world that a build sees: its toolkit, its search paths, and what it may not change."""

import os
import re
import shutil
import subprocess
import uuid

import pytest
from support.engines import debian_image, need_engine
from support.projects import CPU, CUDA, HOST, KERNEL, Project, statuses, unpacked, vendor_archs
from support.tools import ROOT, command, lacking, need, wheelmatrix_json

from wheelmatrix.util import store

ENGINES = ["local", "docker"]

LOOKING_AROUND = """
cmake_minimum_required(VERSION 3.18)
project(looking CXX)
find_package(CUDA REQUIRED)
find_package(CUDAToolkit REQUIRED)
cmake_policy(SET CMP0148 OLD)
find_package(PythonLibs REQUIRED)
find_program(PLAIN_NVCC nvcc REQUIRED)
foreach(nvcc ${CUDA_NVCC_EXECUTABLE} ${CUDAToolkit_BIN_DIR}/nvcc ${PLAIN_NVCC})
  if(NOT nvcc STREQUAL "$ENV{CUDACXX}")
    message(FATAL_ERROR "${nvcc} goes round the shim")
  endif()
endforeach()
message(STATUS "the headers are of Python ${PYTHONLIBS_VERSION_STRING}")

# Whatever is found, on this machine or in the image, must also compile and link.
find_path(EXTRA_INCLUDE NAMES extra.h zlib.h)
find_library(EXTRA_LIBRARY NAMES extra z)
message(STATUS "found ${EXTRA_INCLUDE} and ${EXTRA_LIBRARY}")
"""
# What `dnf install extra-devel` would leave in the image.
INSTALL_EXTRA = """
mkdir -p /usr/include /usr/lib64
echo 'extern "C" int extra();' > /usr/include/extra.h
echo 'int extra() { return 7; }' | $CC -shared -fPIC -x c - -o /usr/lib64/libextra.so
test /usr/local/cuda/bin/nvcc -ef "$CUDACXX"
test -f /usr/local/cuda/include/cuda_runtime.h
"""
AROUND_NVCC = """
toolkit=$(dirname "$(which nvcc)")/..
ls "$toolkit/include/cuda.h" "$toolkit/lib64/stubs/libcuda.so" "$toolkit/bin/ptxas" "$toolkit/nvvm/libdevice"
cmake -S looking -B looking/made
"""


def test_the_toolkit_is_whole_and_this_machines_libraries_are_not_found(tmp_path):
    project = Project(tmp_path, {"k.cu": KERNEL, "looking/CMakeLists.txt": LOOKING_AROUND})
    project.matrix(CUDA, python=["3.12"], build_requires=["cmake"], before_build=AROUND_NVCC).build()
    assert "the headers are of Python 3.12." in project.log()
    assert "found EXTRA_INCLUDE-NOTFOUND and EXTRA_LIBRARY-NOTFOUND" in project.log()


def test_in_a_container_the_compilers_find_what_a_hook_installs(tmp_path):
    need_engine("docker")
    source = "#include <extra.h>\n" + KERNEL.replace("42", "extra()")
    files = {"k.cu": source, "looking/CMakeLists.txt": LOOKING_AROUND}
    project = Project(tmp_path, files, libraries=["cudart_static", "extra"])
    hooks = {"before_all": INSTALL_EXTRA, "before_build": AROUND_NVCC}
    project.matrix(CUDA, engine="docker", build_requires=["cmake"], **hooks).build()
    assert "found /usr/include and /usr/lib64/libextra.so" in project.log()
    assert project.answer() == 7


def test_the_headers_of_an_images_newer_glibc_do_not_reach_the_wheel(tmp_path):
    image = debian_image("trixie", "rocm:5.7", "hipcc libamdhip64-dev")
    # crypt.h is only the image's. shared_ptr counts through a symbol of glibc 2.32 wherever it can.
    source = "#include <crypt.h>\n#include <memory>\nstd::shared_ptr<int> kept;\n"
    source += HOST.replace("return 42", "kept = std::make_shared<int>(42); auto copy = kept; return *copy")
    project = Project(tmp_path, {"a.cpp": source})
    project.matrix(CPU, engine="docker", image=image, toolchain="conda").build()
    assert statuses(project.manifest["wheels"][0])["import"] == "passed"


def test_a_library_that_is_built_first_is_shared_between_pythons_and_sliced(tmp_path):
    example = shutil.copytree(ROOT / "examples/library-first", tmp_path / "example")
    with (example / "src/doubler.cu").open("a") as source:
        source.write(f"// {uuid.uuid4()}\n")
    out = tmp_path / "out"
    manifest = wheelmatrix_json("build", "-f", example, "-o", out, "--engine", "local")

    assert len(manifest["wheels"]) == 4
    for record in manifest["wheels"]:
        assert any(unpacked(out / record["file"]).glob("doubler.libs/libdoubler-*.so"))
        assert vendor_archs(out / record["file"]) == set(record["requested"])
        assert statuses(record)["import"] == "passed"
    logs = [path.read_text() for path in out.glob("logs/*.log")]
    compiled = sorted(int(re.search(r"objects: (\d+) compiled", log)[1]) for log in logs)
    assert compiled[0] <= 1, "the second Python compiles its own module at most"


PATCHING = """
six=$(python -c 'import six; print(six.__file__)')
sed -i 's/"1.16.0"/"7"/' "$six"
echo "#define VALUE $(python -c 'import six; print(six.__version__)')" > value.h
module=$(python -c 'import os; print(os.__file__)')
for file in "$module" "$CMAKE_PREFIX_PATH"/*/sysroot/usr/include/stdio.h; do
    case $file in *.py) echo "# $NONCE";; *) echo "// $NONCE";; esac >> "$file"
done
"""


@pytest.mark.parametrize("engine", ENGINES)
def test_a_hooks_patches_hold_for_its_job_alone(tmp_path, engine):
    if engine != "local":
        need_engine(engine)
    project = Project(tmp_path, {"a.cpp": '#include "value.h"\n' + HOST.replace("42", "VALUE")})
    nonce = uuid.uuid4().hex
    settings = {"engine": engine, "build_requires": ["six==1.16.0"], "env": {"NONCE": nonce}}
    project.matrix(CPU, before_build=PATCHING, **settings).build()
    assert project.answer() == 7

    shared = store.cache_dir() / "toolchains"
    for pattern in ("python-*/lib/python*/os.py", "cpu-*/*/sysroot/usr/include/stdio.h"):
        assert {nonce in path.read_text() for path in shared.glob(pattern)} == {False}
    assert {'"7"' in path.read_text() for path in shared.glob("build-requires-*/six.py")} == {False}


def test_an_object_from_a_patched_compiler_is_not_given_to_another_job(tmp_path):
    source = "#ifndef VALUE\n#define VALUE 1\n#endif\n" + HOST.replace("42", "VALUE")
    project = Project(tmp_path, {"a.cpp": source})
    hook = r"""printf '\n*cc1plus:\n+ -DVALUE=2\n\n' >> "$(echo "$CMAKE_PREFIX_PATH"/lib/gcc/*/*/specs)" """
    project.matrix(CPU, before_build=hook).build()
    assert project.answer() == 2
    project.matrix(CPU).build()
    assert project.answer() == 1


def shared_library(path, source, *flags):
    path.parent.mkdir(exist_ok=True)
    argv = [need("gcc"), "-shared", "-fPIC", "-x", "c", "-", "-o", path, *flags]
    subprocess.run(argv, input=source, text=True, check=True)


def test_a_library_that_the_repair_copies_in_through_another_is_an_input(tmp_path):
    first, second, third = (tmp_path / name for name in ("first", "second", "third"))
    first.mkdir()
    shared_library(second / "libinner.so", "int inner() { return 1; }")
    flags = [f"-L{second}", "-linner", f"-Wl,-rpath,{first}:{second}"]
    shared_library(third / "libouter.so", "int inner(); int outer() { return inner(); }", *flags)
    project = Project(tmp_path, {"a.cpp": 'extern "C" int outer();\n' + HOST.replace("42", "outer()")})
    project.matrix(CPU, env={"LDFLAGS": f"-Wl,--no-as-needed -L{third} -louter -Wl,-rpath,{third}"}).build()
    assert project.answer() == 1
    assert "up to date" in project.build().stderr

    shared_library(second / "libinner.so", "int inner() { return 2; }")
    project.build()
    assert project.answer() == 2

    shared_library(first / "libinner.so", "int inner() { return 3; }")
    project.build()
    assert project.answer() == 3


@pytest.mark.parametrize(
    ("options", "hook", "words"),
    [
        ("noexec", "", "is mounted noexec"),
        ("size=64k", "", "TMPDIR, where jobs work, is full"),
        ("size=4m", "open('big', 'wb').write(bytes(9_000_000))\n", "TMPDIR, where jobs work, is full"),
    ],
)
def test_a_tmpdir_that_cannot_hold_a_build_is_named(tmp_path, options, hook, words):
    private = [need("unshare"), "--mount", "--map-root-user"]
    if subprocess.run([*private, "true"], capture_output=True).returncode:
        lacking("this user may not make a mount namespace")
    project = Project(tmp_path, {"a.cpp": HOST}).matrix(CPU)
    project.write({"setup.py": hook + (project.folder / "setup.py").read_text()})
    (tmpdir := tmp_path / "tmp").mkdir()

    mounted = ["sh", "-c", f'mount -t tmpfs -o {options} tmpfs "$TMPDIR" && exec "$@"', "sh"]
    argv = [*private, *mounted, *command(*project.arguments())]
    done = subprocess.run(argv, env={**os.environ, "TMPDIR": str(tmpdir)}, capture_output=True, text=True)
    assert done.returncode in (1, 3), done.stderr
    assert words in done.stdout + done.stderr
    assert "TMPDIR" in done.stdout + done.stderr


def test_the_report_gives_the_line_for_a_missing_library(tmp_path):
    project = Project(tmp_path, {"k.cu": "#include <nccl.h>\n" + KERNEL}).matrix(CUDA)
    project.build(code=1)
    assert project.manifest["failed"][0]["fix"] == "Add `libraries: [nccl]` to the matrix."


def test_the_report_gives_the_line_for_a_missing_torch(tmp_path):
    project = Project(tmp_path, {"a.cpp": "#include <torch/extension.h>\n" + HOST}).matrix(CPU)
    project.build(code=1)
    (failure,) = project.manifest["failed"]
    assert failure["cause"] == "The build needs torch, and the matrix names none."
    assert failure["fix"].startswith("Add `torch: [2.")


def test_the_report_says_when_the_shim_took_away_the_projects_avx(tmp_path):
    source = "#include <immintrin.h>\nvoid add(__m256i *a) { *a = _mm256_add_epi32(*a, *a); }\n" + HOST
    project = Project(tmp_path, {"a.cpp": source}, host_flags=["-march=native"]).matrix(CPU)
    project.build(code=1)
    (failure,) = project.manifest["failed"]
    assert "replaced -march=native" in failure["cause"]
    assert "`cpu-level: v3`" in failure["fix"]
