"""What a wrong file is told."""

import pytest
from support.matrices import faults

CUDA = "builds:\n  - cuda: 12.8\n    archs: 8.0\n"


def test_all_faults_come_together_each_with_its_line(tmp_path):
    found = faults(
        tmp_path,
        """
        pyhton: 3.12
        arch-sets:
          old: [sm_70]
          new:
            - sm_90
            - compute_80
        naming: local
        naming: suffix
        builds:
          - cuda: 10.2
            arch-sets: [new]
          - cuda: 13.0
            arch-sets: [old, nwe]
            smoke: {imprt: x}
        supports: [A1000000]
        """,
    )
    wanted = [
        (1, "did you mean python?"),
        (3, "the last toolkit with sm_70 is CUDA 12.9; this cell has 13.0 (the entry on line 12)"),
        (5, "sm_90 needs CUDA 11.8"),
        (6, "compute_80 needs CUDA 11.0; this cell has 10.2"),
        (8, "naming is repeated; it is also on line 7"),
        (13, "there is no arch set nwe"),
        (14, "did you mean import?"),
        (15, "unknown GPU"),
    ]
    assert [line for line, _ in found] == [line for line, _ in wanted]
    for (_, message), (_, words) in zip(found, wanted, strict=True):
        assert words in message


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", 1, "has no builds"),
        ("- a\n", 1, "takes a table"),
        ("builds: []", 1, "builds is empty"),
        ("build:\n  - cpu: true", 1, "did you mean builds?"),
        ("builds:\n  - archs: 8.0", 2, "has no toolkit"),
        ("builds:\n  - cpu: false", 2, "has no toolkit"),
        ("builds:\n  - cuda:\n    archs: 8.0", 2, "has no toolkit"),
        ("builds:\n  - cuda: 12.8", 2, "has no archs"),
        ("builds:\n  - cuda: 12.8\n    arch: 8.0", 3, "did you mean archs?"),
        ("builds:\n  - cuda: 12.8\n    archs: []", 3, "archs is empty"),
        ("builds:\n  - cuda: 12.8\n    arch-sets: a\narch-sets:\n  a:", 5, "a has an empty item"),
        ("builds:\n  - cuda:12.8", 2, "takes a table"),
        ("builds:\n  - cpu: true\n    archs: 8.0", 3, "takes no archs"),
        (CUDA + "    rocm: 6.4", 4, "both cuda and rocm"),
        (CUDA + "    arch-sets: {a: 9.0}", 3, "both archs and arch-sets"),
        (CUDA + "    features: fast", 4, "no feature fast"),
        (CUDA + "    exclude: []", 4, "move it to the top level"),
        (CUDA + "cuda: 12.8", 4, "put it in an entry"),
        (CUDA + "TORCH_CUDA_ARCH_LIST: 8.0", 4, "list the archs under archs"),
        (CUDA.replace("12.8", "12.7"), 2, "use 12.6 or 12.8"),
        (CUDA.replace("12.8", "13"), 2, "no minor version"),
        (CUDA.replace("12.8", "8.0"), 2, "older than"),
        (CUDA.replace("8.0", "native"), 3, "machine that builds"),
        (CUDA.replace("8.0", "gfx90a"), 3, "is an AMD arch"),
        (CUDA.replace("8.0", "10.3"), 3, "sm_103 needs CUDA 12.9"),
        (CUDA.replace("8.0", "9.9"), 3, "has sm_99"),
        ("builds: [{cuda: 13.0, archs: [100, 100f]}]", 1, "refuses sm_100 and sm_100f together"),
        ("builds: [{rocm: 6.4, archs: gfx90a gfx90a:xnack+}]", 1, "refuses gfx90a and gfx90a:xnack+"),
        ("builds: [{rocm: 6.4, archs: all}]", 1, "not known for ROCm 6.4"),
        ("builds: [{rocm: 6.4, archs: gfx90a, platform: arm64}]", 1, "no release for aarch64"),
        (CUDA + "platform: aarch64\ncpu-level: v3", 4, "exclude {cpu-level: v3, platform: aarch64}"),
        (CUDA + "platform: windows", 4, "x86_64, aarch64"),
        (CUDA + "python: 3.1", 4, "did you mean 3.10?"),
        (CUDA + "python: 3.12t", 4, "no free-threaded"),
        (CUDA + "python: pypy3.10", 4, "not a CPython version"),
        (CUDA + "torch: 2.0\npython: 3.11", 4, "no build for CUDA 12.8 on x86_64, only for CUDA 11.7"),
        (CUDA + "torch: 2.9\npython: 3.9", 4, "no build for Python 3.9"),
        (CUDA + "torch: 2.1\npython: 3.11\nplatform: aarch64", 4, "on aarch64"),
        (CUDA + "torch: 1.4", 4, "not among the known releases"),
        (CUDA + "torch: [2.9.0, 2.9.1]", 2, "keep one patch release"),
        (CUDA + CUDA[8:].replace("8.0", "9.0"), 4, "cu128 collides: the entry on line 2"),
        (CUDA + "arch-sets:\n  A-b: 80\n  a_b: 90", 6, "a_b collides with A-b on line 5"),
        (
            "builds:\n- {cuda: 12.8, arch-sets: {x: 80}}\n- {cuda: 12.8, archs: 90, features: {x: }}",
            3,
            "cu128.x",
        ),
        (CUDA + "features: {'a b': {}}", 4, "cannot be part of a wheel's label"),
        (CUDA + "features: {a: {cuda: 13.0}}", 4, "unknown key cuda in a"),
        (CUDA + "  - cpu: true\nnaming: none", 5, "cu128 and cpu would have one file name"),
        (CUDA + "max-size: 1\nmax_size: 2", 5, "max_size is repeated"),
        (CUDA + "max-size: 1,5 MB", 4, "not a size"),
        (CUDA + "timeout: 1:30", 4, "not a length of time"),
        (CUDA + "timeout: -5", 4, "not a length of time"),
        (CUDA + "jobs: 0", 4, "not a count"),
        (CUDA + "engine: dokcer", 4, "did you mean docker?"),
        (CUDA + "env: [A=1]", 4, "takes a table"),
        (CUDA + "env: {'A;rm': 1}", 4, "not a variable's name"),
        (CUDA + "env: {A: '{archs:nvcc}'}", 4, "{archs:nvcc} is not a placeholder"),
        (CUDA + "requires: [--index-url=x]", 4, "not a requirement"),
        (CUDA + "smoke: {import: my-package}", 4, "not a module's name"),
        (CUDA + "exclude: [{}]", 4, "would match every cell"),
        (CUDA + "exclude: [{cuda: 12.8}]", 4, "leaves no cell"),
        (CUDA + "exclude: [{arch-set: gone}]", 4, "no arch set gone"),
        (CUDA + "exclude: [{pyton: 3.12}]", 4, "did you mean python?"),
        (CUDA + "supports: [A100, H100]", 4, "no wheel would run on H100 (sm_90)"),
        (CUDA + "  - {cpu: true, python: 3.13}\nsupports: A100", 5, "for Python 3.13 on x86_64"),
        (CUDA + "  - {cpu: true, platform: aarch64}\nsupports: A100", 5, "for Python 3.12 on aarch64"),
    ],
)
def test_one_mistake_is_one_fault(tmp_path, text, line, words):
    ((found_line, message),) = faults(tmp_path, text)
    assert words in message
    assert found_line == line
