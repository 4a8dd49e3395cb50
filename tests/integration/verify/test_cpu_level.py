import shlex
import sys

import pytest
from support.smoke import LINUX, OPEN, compiled, expect, native_wheel, python_wheel
from support.tools import need
from support.wheels import fatbin

AVX2 = 'int f() { __asm__("vpaddd %ymm0, %ymm0, %ymm0"); return 0; }'
SSE42 = 'int f() { __asm__("pcmpgtq %xmm0, %xmm0"); return 0; }'


@pytest.fixture(autouse=True)
def _qemu(index):
    need("qemu-x86_64")


def test_unguarded_avx2_fails_v1_and_passes_v3(tmp_path):
    wheel = native_wheel(tmp_path, compiled(AVX2), OPEN + "lib.f()")
    expect(wheel, "cpu", "failed", "Conroe", "SIGILL", "cpu-level")
    expect(wheel, "cpu", "passed", "Haswell", "EPYC", cpu_level="v3")


def test_v1_is_older_than_v2(tmp_path):
    wheel = native_wheel(tmp_path, compiled(SSE42), OPEN + "lib.f()")
    expect(wheel, "cpu", "failed", "SIGILL")
    expect(wheel, "cpu", "passed", "Nehalem", cpu_level="v2")


def test_amd_is_tried_too(tmp_path):
    source = 'int f() { return __builtin_cpu_is("amd") && !__builtin_cpu_supports("avx"); }'
    wheel = native_wheel(tmp_path, compiled(source), OPEN + "assert not lib.f()")
    expect(wheel, "cpu", "failed", "Opteron_G1")


@pytest.mark.parametrize(
    "command",
    [
        "python3 -c 'import demo; demo.main()'",
        "true && demo-script",
        "python -c 'import subprocess as s, sys; s.check_call([sys.executable, *sys.argv[1:]], env={})' "
        "-c 'import demo; demo.main()'",
    ],
)
def test_the_children_of_a_command_run_emulated(tmp_path, command):
    files = {"demo-1.0.dist-info/entry_points.txt": "[console_scripts]\ndemo-script = demo:main\n"}
    wheel = native_wheel(tmp_path, compiled(AVX2), OPEN + "main = lib.f", files)
    expect(wheel, "cpu", "failed", "emulated Conroe", "SIGILL", run=command)


def test_the_wheels_own_programs_run_emulated(tmp_path):
    program = compiled(AVX2 + "int main() { return f(); }", shared=False)
    wheel = python_wheel(tmp_path, files={"demo-1.0.data/scripts/tool": program}, tag=LINUX)
    expect(wheel, "cpu", "failed", "SIGILL", run="tool")


def test_the_imports_are_tried_also_when_the_command_makes_none(tmp_path):
    wheel = native_wheel(tmp_path, compiled(AVX2), OPEN + "lib.f()")
    expect(wheel, "cpu", "failed", "import demo", run="python -c pass")


def test_a_command_that_escapes_the_emulator_is_not_run(tmp_path):
    wheel = python_wheel(tmp_path)
    expect(wheel, "cpu", "not-run", "nothing ran emulated", run="true")
    outside = f"{shlex.quote(sys.executable)} -c 'import demo'"
    expect(wheel, "cpu", "not-run", "not the one that has the wheel", run=outside)


def test_a_command_sees_the_files_that_it_names_but_not_the_source_tree(tmp_path):
    project = tmp_path / "project"
    (project / "demo").mkdir(parents=True)
    (project / "demo/__init__.py").write_text("raise SystemExit('the source tree')")
    (project / "check.py").write_text("import demo")
    expect(python_wheel(tmp_path), "cpu", "passed", run="python check.py demo", project=project)


def test_a_broken_command_does_not_blame_the_cpu(tmp_path):
    expect(python_wheel(tmp_path), "cpu", "failed", "exited with 3", "without emulation too", run="exit 3")


def test_a_dependency_that_needs_more_is_not_the_wheels_fault(tmp_path, index):
    files = {"helper/libdemo.so": compiled(SSE42)}
    python_wheel(index, OPEN + "lib.f()", files, name="helper", tag=LINUX)
    expect(
        python_wheel(tmp_path, "import helper", requires=["helper"]), "cpu", "not-run", "helper", "level: v2"
    )
    guilty = native_wheel(tmp_path, compiled(AVX2), "import helper\n" + OPEN + "lib.f()", requires=["helper"])
    expect(guilty, "cpu", "failed", "Nehalem", "SIGILL")


def test_a_missing_driver_stops_only_what_needs_it(tmp_path):
    (tmp_path / "libcuda.so.99").write_bytes(compiled("int f;", "-Wl,-soname,libcuda.so.99"))
    library = compiled("", "-Wl,--no-as-needed", f"{tmp_path}/libcuda.so.99", containers=(fatbin("sm_90"),))
    expect(native_wheel(tmp_path, library, init=""), "cpu", "passed")
    expect(native_wheel(tmp_path, library), "cpu", "not-run", "libcuda.so.99")


def test_what_qemu_cannot_do_is_not_run(tmp_path, monkeypatch):
    expect(python_wheel(tmp_path), "cpu", "not-run", "AVX-512", cpu_level="v4")
    monkeypatch.setenv("PATH", str(tmp_path))
    expect(python_wheel(tmp_path), "cpu", "not-run", "qemu-user")
