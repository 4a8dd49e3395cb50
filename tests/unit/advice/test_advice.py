"""The advice fits the log: build or run time, CUDA or ROCm, a matrix or somebody's `pip install`."""

import re

import pytest
from support.logs import findings_in, kinds_in

PIP_BUILD = "  error: subprocess-exited-with-error\n      {}\n".format
OUR_BUILD = "wheelmatrix: cu128-cp312-x86_64 on local with nvcc 12.8\n{}\n".format
NO_KERNEL = "RuntimeError: CUDA error: no kernel image is available for execution on the device\n"


def advice(log, **options):
    finding = findings_in(log, **options)[0]
    return f"{finding.cause} {finding.fix}"


def test_keys_of_the_matrix_are_named_only_for_a_build_of_ours():
    killed = "c++: fatal error: Killed signal terminated program cc1plus"
    assert "MAX_JOBS" in advice(PIP_BUILD(killed))
    assert "`jobs`" not in advice(PIP_BUILD(killed))
    assert "`jobs`" in advice(OUR_BUILD(killed))
    assert "`jobs`" in advice(killed, in_matrix=True)


def test_a_missing_gpu_is_another_matter_at_build_time_than_at_run_time():
    message = "RuntimeError: Found no NVIDIA driver on your system."
    assert kinds_in(PIP_BUILD(message)) == ["no-gpu-at-build"]
    assert "FORCE_CUDA" in advice(PIP_BUILD(message))
    assert kinds_in(message) == ["gpu-unavailable"]
    assert "ROCm build" in advice(message)


def test_a_missing_header_is_another_matter_for_nvrtc_than_for_a_build():
    message = 'cuda_fp16.h(129): catastrophic error: cannot open source file "vector_types.h"'
    assert "nvidia-cuda-runtime" in advice(f"cupy.cuda.compiler.CompileException: {message}")
    assert "CUDA_HOME" in advice(PIP_BUILD(message))


def test_a_missing_module_is_explained_by_where_it_was_imported():
    message = "ModuleNotFoundError: No module named 'torch'"
    isolated = f'  File "/tmp/pip-build-env-a/overlay/setuptools/build_meta.py", line 3\n{message}'
    assert "isolated environment" in advice(isolated)
    assert "`torch: [" in advice(isolated, in_matrix=True)
    assert "`build-requires: [future]`" in advice(isolated.replace("torch", "future"), in_matrix=True)
    assert "isolat" not in advice(message)


@pytest.mark.parametrize(
    ("log", "own", "other"),
    [
        ("k.cpp:1:10: fatal error: 'hip/hip_runtime.h' file not found", "ROCM_PATH", "CUDA|nvcc"),
        ("k.cpp:1:10: fatal error: cuda_runtime.h: No such file", "CUDA_HOME", "ROC"),
        ("RuntimeError: HIP error: invalid device function", "PYTORCH_ROCM_ARCH", "CUDA"),
        (
            'File "/s/torch/cuda/__init__.py"\nRuntimeError: No HIP GPUs are available',
            "/dev/kfd",
            "(?i)nvidia",
        ),
        (NO_KERNEL, "TORCH_CUDA_ARCH_LIST", "ROC"),
        ("RuntimeError: CuPy failed to load nvrtc64_120_0.dll: FileNotFoundError", "on PATH", "LD_LIBRARY"),
    ],
)
def test_the_advice_is_for_the_vendor_and_system_of_the_log(log, own, other):
    assert own in advice(log)
    assert not re.search(other, advice(log))


@pytest.mark.parametrize("in_matrix", [False, True])
@pytest.mark.parametrize("library", ["libcuda.so.1", "libnvidia-ml.so.1", "libtorch_cpu.so"])
def test_the_driver_and_torch_are_never_to_be_bundled(library, in_matrix):
    log = f'ValueError: Cannot repair wheel, because required library "{library}" could not be located'
    (finding,) = findings_in(log, in_matrix=in_matrix)
    assert "exclude" in finding.fix
    assert "bundle" not in finding.fix


@pytest.mark.parametrize("library", ["libcudart.so.12", "libcudnn.so.9", "libamdhip64.so.6", "libk.so.1"])
def test_the_library_that_ldd_misses_is_named(library):
    assert findings_in(f"\t{library} => not found\n")[0].cause.startswith(f"{library} is ")


def test_a_wheel_from_pips_cache_is_suspected_but_a_cached_download_is_not():
    wheel = "demo_gpu-1.0-cp312-cp312-manylinux_2_28_x86_64.whl"
    assert "`pip cache remove demo_gpu`" in advice(
        f"Collecting demo-gpu\n  Using cached {wheel}\n{NO_KERNEL}"
    )
    assert "pip cache remove" not in advice(f"  Using cached {wheel} (12 MB)\n{NO_KERNEL}")


def test_an_index_that_cannot_be_reached_is_not_taken_for_a_missing_package():
    missing = "ERROR: No matching distribution found for demo\n"
    retry = "WARNING: Retrying (Retry(total={})) after connection broken by 'NewConnectionError'\n".format
    assert kinds_in(retry(0) + missing) == ["download-failed"]
    assert kinds_in(retry(4) + missing) == ["no-matching-distribution"]


def test_a_weak_message_gives_way_to_a_strong_one():
    caught = "ModuleNotFoundError: No module named 'yaml'\n"
    assert kinds_in(caught + "k.cpp:2:3: error: expected ';'\n") == ["source-error"]
    assert kinds_in("-- Could NOT find Doxygen (missing: DOXYGEN)\nCMake Error: no\n") == ["unknown"]


def test_no_break_spaces_from_a_web_page_are_spaces():
    log = "nvcc fatal   : Unsupported gpu architecture 'compute_50'\n"
    assert findings_in(log.replace(" ", "\N{NO-BREAK SPACE}")) == findings_in(log)


@pytest.mark.parametrize("shift", range(7))
def test_no_quote_starts_or_ends_inside_a_word(shift):
    long_line = "x" * shift + " alphabet" * 400
    log = f"{long_line}\n{long_line} ValueError: {long_line}\n{long_line}\n{long_line}\n"
    (finding,) = findings_in(log)
    quoted = " ".join([finding.text, finding.cause, *finding.context]).split()
    assert set(quoted) - {"x" * shift} == {"alphabet", "ValueError:", "..."}


def test_a_long_symbol_is_quoted_whole():
    symbol = "_ZN2at" + "4_ops" * 150
    assert findings_in(f"ImportError: _C.so: undefined symbol: {symbol}\n")[0].text.endswith(symbol)


def test_a_missing_object_file_gives_way_to_the_error_that_left_it_unbuilt():
    missing = "g++: error: build/k.o: No such file or directory\n"
    assert "compile failed earlier" in advice(missing)
    assert kinds_in("k.cpp:2:3: error: expected ';'\n" + missing) == ["source-error"]


def test_tensorflows_warning_of_a_missing_library_gives_way_to_an_exception():
    warning = (
        "12:00:00: W dso_loader.cc:64] Could not load dynamic library 'libcudart.so.11.0'; "
        "dlerror: libcudart.so.11.0: cannot open shared object file: No such file or directory\n"
    )
    assert kinds_in(warning) == ["runtime-library-missing"]
    assert kinds_in(warning + "ModuleNotFoundError: No module named 'yaml'\n") == ["module-missing"]


def test_the_requirement_that_no_index_has_is_named():
    assert "no release of demo==1.2 " in advice("ERROR: No matching distribution found for demo==1.2\n")
    assert "never on PyPI" in advice("ERROR: No matching distribution found for demo==1.2+cu128\n")
