"""What a sound file means."""

import pytest
from support.matrices import origins_of, planned, write
from support.tools import wheelmatrix, wheelmatrix_json

from wheelmatrix.config import templates
from wheelmatrix.config.settings import Repair, Settings, Smoke
from wheelmatrix.planning.planner import plan
from wheelmatrix.vendors import torch
from wheelmatrix.vendors.toolkit import Toolkit

SOUND = """
python: [3.10, 3.14t]
arch-sets:
  ampere: [sm_80, sm_86]
  hopper: 9.0+PTX
builds:
  - cuda: [12.8, 13.0]
    arch-sets: [ampere, hopper]
  - rocm: 5.2
    archs: gfx90a
    python: 3.12
  - cpu: true
    cpu-level: [v1, v3]
    python: 3.12
exclude:
  - {python: 3.10, cuda: 13.0}
"""


def ids(folder, text):
    return [cell.id.removesuffix("-cp312-x86_64") for cell in planned(folder, text).cells]


def test_entries_are_products_less_the_exclusions(tmp_path):
    assert ids(tmp_path, SOUND) == [
        "cu128.ampere-cp310-x86_64",
        "cu128.ampere-cp314t-x86_64",
        "cu128.hopper-cp310-x86_64",
        "cu128.hopper-cp314t-x86_64",
        "cu130.ampere-cp314t-x86_64",
        "cu130.hopper-cp314t-x86_64",
        "rocm5.2",
        "cpu.v1",
        "cpu.v3",
    ]


def test_the_label_joins_the_axes_in_order_and_in_normal_form(tmp_path):
    text = """
        arch-sets: {Big_Iron-01: 9.0}
        features: {Fast-Math: }
        builds: [{cuda: 13.0, torch: 2.9.1, cpu-level: x86-64-v3, arch-sets: big-iron-1}]
    """
    assert ids(tmp_path, text) == ["cu130.torch2.9.fast.math.v3.big.iron.1"]


def test_the_defaults_depend_on_the_toolkit_and_not_on_the_machine(tmp_path):
    text = """
        builds:
          - {cuda: 12.8, archs: 80}
          - {cuda: 11.8, archs: 80, image: vendor/image}
          - {rocm: 7.10, archs: gfx90a}
          - {cpu: yes}
    """
    cells = planned(tmp_path, text).cells
    assert origins_of(tmp_path, text)[0].settings == Settings()
    assert {(cell.python, cell.platform, cell.cpu_level) for cell in cells} == {("3.12", "x86_64", "v1")}
    assert [(str(c.toolkit), c.options.toolchain, c.options.runtime) for c in cells[1:]] == [
        ("cuda-11.8", "image", "pip"),
        ("rocm-7.10", "auto", "system"),
        ("cpu", "conda", "system"),
    ]


def test_tables_merge_by_key_and_the_rest_is_replaced(tmp_path):
    text = """
        env: {A: top, B: top, C: top, EMPTY: }
        requires: [numpy]
        smoke: {import: a, run: top}
        features:
          x: {env: {C: feature}, smoke: {timeout: 2m}, cmake: {-DUSE_X: ON}}
          unused: {}
        builds:
          - cpu: true
            features: [x]
            env: {B: 1.10, C: entry}
            requires: ["scipy>=1,<2"]
            smoke: {run: entry}
    """
    (cell,) = planned(tmp_path, text).wheels
    (part,) = cell.parts
    assert cell.options.env == {"A": "top", "B": "1.10", "C": "feature", "EMPTY": ""}
    assert part.requires == ("scipy>=1,<2",)
    assert cell.options.cmake == {"USE_X": "ON"}
    assert part.smoke == Smoke(imports=("a",), run="entry", timeout=120)


def test_an_entry_takes_all_features_unless_it_chooses(tmp_path):
    text = """
        features: {a: {env: {X: 1}}, b: {}}
        archs: 8.0
        builds:
          - cuda: 12.6
          - {cuda: 12.8, features: []}
          - {cuda: 12.9, features: {a: {env: {Y: 2}}, c: {}}}
    """
    assert ids(tmp_path, text) == ["cu126.a", "cu126.b", "cu128", "cu129.a", "cu129.b", "cu129.c"]
    assert planned(tmp_path, text).cells[3].options.env == {"X": "1", "Y": "2"}


def test_every_setting_arrives(tmp_path):
    text = """
        package: cuvec==6.0.1
        source: ..
        config-settings: {setup-args: [-Da=1, -Db=2], x: y}
        build-requires: ninja
        before-all: [one, two]
        before-build: |
          a
          b
        arch-flags: Keep
        arch-coverage: some
        slice: never
        jobs: 3
        timeout: 1h30m
        engine: podman
        toolchain: system
        manylinux: manylinux_2_34
        libraries: cuBLAS, cufft
        conda: ["eigen >=3"]
        torch-index: https://example.org/whl
        naming: suffix
        runtime: bundle
        repair: {exclude: libx.so*, library-path: [lib]}
        max-size: 1.5 MiB
        cmake:
          SM: {archs:numbers}
        builds: {cpu: true}
    """
    assert origins_of(tmp_path, text)[0].settings == Settings(
        package="cuvec==6.0.1",
        source="..",
        config_settings={"setup-args": ("-Da=1", "-Db=2"), "x": ("y",)},
        build_requires=("ninja",),
        before_all=("one", "two"),
        before_build=("a\nb",),
        arch_flags="keep",
        arch_coverage="some",
        slice="never",
        jobs=3,
        timeout=5400,
        engine="podman",
        toolchain="system",
        manylinux="2_34",
        libraries=("cublas", "cufft"),
        conda=("eigen >=3",),
        torch_index="https://example.org/whl",
        naming="suffix",
        runtime="bundle",
        repair=Repair(("libx.so*",), ("lib",)),
        max_size=1_572_864,
        cmake={"SM": "{archs:numbers}"},
    )


@pytest.mark.parametrize(
    ("rule", "left"),
    [
        ("{cpu: true}", ["cu128.torch2.9.a", "cu128.torch2.9.b"]),
        ("{cpu: false}", ["cpu"]),
        ("{torch: 2.9}", ["cpu"]),
        ("{arch-set: A}", ["cu128.torch2.9.b", "cpu"]),
        ("{cuda: [12.8, 13.0], arch-sets: [b]}", ["cu128.torch2.9.a", "cpu"]),
    ],
)
def test_exclusions(tmp_path, rule, left):
    builds = "[{cuda: 12.8, torch: 2.9.1, arch-sets: {a: 80, b: 90}}, {cpu: true}]"
    assert ids(tmp_path, f"builds: {builds}\nexclude: [{rule}]") == left


def test_an_excluded_cell_is_not_checked(tmp_path):
    text = """
        builds: [{cuda: [12.8, 13.0], arch-sets: {volta: 7.0}}]
        exclude: {cuda: 13.0, arch-set: volta}
    """
    assert ids(tmp_path, text) == ["cu128.volta"]


def test_all_means_another_list_for_each_toolkit(tmp_path):
    old, new = planned(tmp_path, "builds: [{cuda: [12.6, 13.0], archs: all-major}]").cells
    assert (old.archs[0], old.archs[-1], new.archs[0], new.archs[-1]) == (
        "sm_50",
        "compute_90",
        "sm_75",
        "compute_120",
    )


def test_a_flag_that_yaml_cuts_at_its_comma(tmp_path):
    text = "builds: [{cuda: 12.8, archs: [-gencode arch=compute_80,code=sm_86]}]"
    assert planned(tmp_path, text).cells[0].archs == ("sm_86",)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("builds: [{cuda: 14.0, archs: [sm_90, sm_130]}]", "CUDA 14.0 is newer than the tables"),
        ("builds: [{cuda: 13.0, archs: 90, torch: 3.0}]", "torch 3.0 is newer than the tables"),
        ("builds: [{cuda: 12.4, archs: 90, torch: 2.9, torch-index: /srv/x}]", "torch-index must have it"),
        ("builds: [{cuda: 13.0, archs: 100f, torch: 2.11}]", "cannot ask for sm_100f"),
        ("builds: [{cuda: 11.8, archs: 90}]", "conda-forge has no nvcc"),
        ("builds: [{cpu: true, package: src/gone}]", "package: src/gone does not exist"),
        ("builds: [{cpu: true, package: gone-1.0.tar.gz}]", "does not exist"),
        ("builds: [{cpu: true, python: 3.30}]", "Python 3.30 is newer"),
        ("{builds: [{cpu: true}], exclude: [{python: 3.9}]}", "matches no cell"),
    ],
)
def test_warnings(tmp_path, text, warning):
    (found,) = planned(tmp_path, text).warnings
    assert "matrix.yaml:1: " in found
    assert warning in found


@pytest.mark.parametrize("package", [".", "cuvec==6.0.1", "x @ https://example.org/x.tar.gz"])
def test_a_package_that_is_there_or_not_local_gives_no_warning(tmp_path, package):
    assert planned(tmp_path, f"package: {package}\nbuilds: [{{cpu: true}}]").warnings == ()


def test_the_digest_follows_the_meaning_and_not_the_place(tmp_path):
    (other := tmp_path / "other").mkdir()
    digest = planned(tmp_path, SOUND).digest
    assert planned(other, SOUND.replace("[sm_80, sm_86]", "8.6;8.0")).digest == plan(other).digest == digest
    same_pythons = SOUND.replace("python: 3.12", "python: 3.10")
    changes = (
        SOUND.replace("sm_86", "sm_89"),
        SOUND + "env: {A: 1}",
        same_pythons,
        same_pythons + "supports: A100",
    )
    assert len({digest, *(planned(other, text).digest for text in changes)}) == 5


def test_placeholders_leave_other_braces_alone():
    text = "${toolkit} ${VAR} {project} {package} {a,b} {toolkit} {archs:cmake} {archs:torch} {archs:numbers}"
    assert templates.expand(
        templates.check_placeholders(text, templates.BUILD_PLACEHOLDERS),
        Toolkit("cuda", 12, 8),
        ["sm_80", "sm_90"],
    ) == ("${toolkit} ${VAR} {project} {package} {a,b} cuda-12.8 80-real;90-real 8.0;9.0 80,90")


def test_where_torch_comes_from():
    cu124, cu126, cu130 = Toolkit("cuda", 12, 4), Toolkit("cuda", 12, 6), Toolkit("cuda", 13, 0)
    assert torch.index_for("2.14.1", cu130) == torch.index_for("2.11", cu130, "aarch64") == ""
    assert torch.index_for("2.9", Toolkit("cpu"), "aarch64") == ""
    assert torch.index_for("2.9", cu130) == "https://download.pytorch.org/whl/cu130"
    assert torch.index_for("2.6", Toolkit("rocm", 6, 2)).endswith("/rocm6.2.4")
    assert [torch.newest(version) for version in ("2.14", "2.9.0", "3.0")] == ["2.14.1", "2.9.0", ""]
    assert [torch.cxx11_abi("2.6", cu124), torch.cxx11_abi("2.6", cu126)] == [False, True]
    assert [torch.cxx11_abi("2.5.1", cu124), torch.cxx11_abi("3.0", cu130)] == [False, True]


def test_the_command(tmp_path):
    write(tmp_path, SOUND + "env: {PRIVATE: hunter2}")
    result = wheelmatrix_json("plan", cwd=tmp_path)
    assert (result["schema"], result["compiles_saved"]) == (1, 3)
    assert (
        result["cells"][2].items()
        >= {
            "id": "cu128.hopper-cp310-x86_64",
            "python": "3.10",
            "toolkit": "cuda-12.8",
            "archs": ["sm_90", "compute_90"],
            "label": "cu128.hopper",
            "job": "cu128.ampere_hopper-cp310-x86_64",
        }.items()
    )
    assert "hunter2" not in str(result)
    assert wheelmatrix("plan", cwd=tmp_path).stdout.endswith("9 cells in 6 jobs; slicing saves 3 compiles\n")
    refused = wheelmatrix("plan", "-f", write(tmp_path, SOUND + "supports: gfx90a"), code=2)
    assert "gfx90a for Python 3.10 on x86_64, Python 3.14t on x86_64" in refused.stderr
