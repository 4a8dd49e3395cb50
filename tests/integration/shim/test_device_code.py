"""Device code is reused under other outside headers, unless a kernel can see the difference."""

import pytest
from support import shims
from support.compilers import cuda_prefix
from support.kernels import HEADER, INVISIBLE, SOURCE, VISIBLE, compile_with


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """A folder whose caches hold one compile of the kernel."""
    folder = tmp_path_factory.mktemp("machine")
    assert not compile_with(folder, "first", HEADER)[1]
    return folder


def test_reused_code_gives_the_object_of_a_real_compile(machine):
    reused, was_reused = compile_with(machine, "second", INVISIBLE + HEADER)
    assert was_reused
    # With the setting off, not even the object cache hands that object out.
    assert compile_with(machine, "third", INVISIBLE + HEADER, device_code_folder="") == (reused, False)


@pytest.mark.parametrize("change", VISIBLE)
def test_what_a_kernel_can_see_is_a_miss(machine, change):
    assert not compile_with(machine, "changed", HEADER.replace(*VISIBLE[change]))[1]


@pytest.mark.parametrize(("header_lies_in", "is_kept"), [("job/project", False), ("shared", True)])
def test_code_is_kept_only_if_a_header_may_differ_next_time(tmp_path, header_lies_in, is_kept):
    kept = tmp_path / "device-code"
    files = {"k.cu": SOURCE, tmp_path / header_lies_in / "outside.h": HEADER}
    toolchain_folders = [str(cuda_prefix("13.0"))]
    settings = {**shims.cuda("13.0"), "toolchain_folders": toolchain_folders, "device_code_folder": str(kept)}
    job = shims.Job(tmp_path, files=files, **settings)
    job.run(f"nvcc -I{tmp_path / header_lies_in} -c k.cu")
    assert kept.exists() == is_kept


def test_another_source_is_a_miss(machine):
    assert not compile_with(machine, "edited", HEADER, source=SOURCE + "// a comment\n")[1]
