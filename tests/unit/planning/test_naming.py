"""`label`, `index-folder` and `naming: variant` in a matrix."""

import pytest
from support.matrices import faults, planned

TORCH = "builds:\n  - {cuda: 12.8, torch: 2.8, archs: sm_90, torch-index: 'https://example.org'}\n"
TWO_SETS = (
    "arch-sets: {ampere: sm_80, hopper: sm_90}\nbuilds:\n  - {cuda: 12.8, arch-sets: [ampere, hopper]}\n"
)


def matrix(*lines):
    return "python: 3.12\n" + "\n".join(lines)


@pytest.mark.parametrize(
    ("template", "label"),
    [
        ("pt{torch:nodot}{toolkit:label}", "pt28cu128"),
        ("+cu{toolkit:major}torch{torch}cxx11abiTRUE", "cu12torch2.8cxx11abiTRUE"),
        ("{toolkit:label}", "cu128"),
        ("'{toolkit:label}.{feature}.{cpu-level}-{arch-set}_x'", "cu128.x"),
        ("cuda{toolkit:version}-t{torch:full}", "cuda12.8.t2.8.0"),
    ],
)
def test_a_template_gives_the_label(tmp_path, template, label):
    [cell] = planned(tmp_path, matrix(f"label: {template}", TORCH)).cells
    assert cell.label == label


@pytest.mark.parametrize(
    ("template", "folder"),
    [
        ("torch-{torch:full}+{toolkit:label}/", "torch-2.8.0+cu128"),
        ("whl/{toolkit:label}", "whl/cu128"),
        ("whl/{feature}/{label}-{feature}", "whl/cu128.torch2.8"),
    ],
)
def test_a_template_gives_the_index_folder(tmp_path, template, folder):
    [cell] = planned(tmp_path, matrix(f"index-folder: {template}", TORCH)).cells
    assert cell.index_folder == folder


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("label: cu{toolkit:nodot}", "{toolkit:nodot} is not a placeholder"),
        ("label: a/b{arch-set}", "holds '/'"),
        ("label: {toolkit:label}.{arch-set}", "put the value in quotes"),
        ("label: '{toolkit:label}'", "placeholder for what sets them apart in label"),
        ("label: '{feature}'", "is empty for CUDA 12.8"),
        ("label: " + "x" * 100 + "{arch-set}", "cannot be a wheel's label"),
        ("index-folder: whl/{toolkit:label}", "would both be listed under whl/cu128/"),
        ("index-folder: ../{label}", "leaves the index"),
        ("index-folder: simple/{label}", "keeps its own files"),
        ("index-folder: '{feature}'", "is empty for cu128.ampere"),
        ("naming: none", "use `naming: variant`"),
    ],
)
def test_names_that_could_not_be_published(tmp_path, line, why):
    assert any(why in message for _, message in faults(tmp_path, matrix(line, TWO_SETS)))


def test_a_label_stands_for_one_variant_on_every_python(tmp_path):
    builds = "builds:\n  - {cuda: 12.6, archs: sm_90, python: 3.11}\n  - {cuda: 12.8, archs: sm_90}\n"
    [(_, message)] = faults(tmp_path, matrix("label: cu{toolkit:major}", builds))
    assert "cu12 stands for two variants" in message


def test_a_wheel_variant_has_the_same_archs_on_every_python(tmp_path):
    builds = "builds:\n  - {cuda: 12.8, archs: sm_80, python: 3.11}\n  - {cuda: 12.8, archs: sm_90}\n"
    [(_, message)] = faults(tmp_path, matrix("naming: variant", builds))
    assert "other archs for another Python" in message


def test_a_wheel_without_compiled_kernels_could_claim_no_gpu(tmp_path):
    [(_, message)] = faults(tmp_path, matrix("naming: variant\nkernels: runtime\nbuilds: [{cuda: 12.8}]"))
    assert "which GPUs a wheel variant may claim" in message


def test_plan_names_the_groups_that_uv_cannot_tell_apart(tmp_path):
    assert planned(tmp_path, matrix("naming: variant", TWO_SETS)).warnings == ()

    torches = planned(tmp_path, matrix("naming: variant", TORCH.replace("torch: 2.8", "torch: [2.8, 2.9]")))
    assert [warning.partition("its own index, ")[2] for warning in torches.warnings] == [
        "simple-torch2.8/: cu128.torch2.8",
        "simple-torch2.9/: cu128.torch2.9",
    ]

    [twins] = planned(
        tmp_path, matrix("naming: variant\nbuilds: [{cuda: [12.6, 12.8], archs: sm_90}]")
    ).warnings
    assert "cannot tell cu126 from cu128" in twins
