"""WSL2 has no KFD. The rocminfo here is a script that prints the fields of the real one that are read."""

from wheelmatrix import machine_facts
from wheelmatrix.machine_facts import Gpu

ROCMINFO = """#!/bin/sh
[ "$HSA_ENABLE_DXG_DETECTION" = 1 ] || exit 1
printf '%s\\n' 'Agent 1   ' '  Name:  CPU' '  Device Type:  CPU' \\
    'Agent 2   ' '  Name:  gfx1201  ' '  Marketing Name:  AMD Radeon AI PRO R9700' '  Device Type:  GPU' \\
    '      Name:  amdgcn-amd-amdhsa--gfx1201'
"""


def test_the_gpu_is_found_through_rocminfo(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    core = tmp_path / "opt/rocm/core-7.14"
    for folder in (core / "bin", core / "lib", tmp_path / "dev"):
        folder.mkdir(parents=True)
    (core / "bin/rocminfo").write_text(ROCMINFO)
    (core / "bin/rocminfo").chmod(0o755)
    (core / "lib/libamdhip64.so.7").touch()
    assert machine_facts.amd_gpus(tmp_path) == ()

    (tmp_path / "dev/dxg").touch()
    assert machine_facts.amd_gpus(tmp_path) == (Gpu("AMD Radeon AI PRO R9700", "gfx1201"),)
    assert machine_facts.hip_runtimes([], tmp_path) == ("7",)
