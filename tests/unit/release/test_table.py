import pytest
from support.manifests import library, manifest, record

from wheelmatrix.release import table
from wheelmatrix.release.model import Evidence
from wheelmatrix.util.errors import InputError


def test_the_tables():
    wheels = [record("sm_75 compute_120", python=python) for python in ("cp312", "cp311")]
    wheels += [record("gfx90a", label="rocm6.4"), record("", label="cpu", glibc="2_17")]
    assert table.render(manifest(*wheels)) == (
        "| GPU arch | For example | Builds |\n"
        "| --- | --- | --- |\n"
        "| 7.5 | T4, RTX 2080 | `cu128` (driver 525+) |\n"
        "| 12.0 | RTX 5090, RTX PRO 6000 Blackwell | `cu128` (by JIT; driver 570+) |\n"
        "| 12.1 | DGX Spark, GB10 | `cu128` (by JIT; driver 575+) |\n"
        "| gfx90a | MI250X, MI210 | `rocm6.4` |\n"
        "\n"
        "| Build | Platform | glibc | Python |\n"
        "| --- | --- | --- | --- |\n"
        "| `cpu` | x86_64 | 2.17+ | 3.12 |\n"
        "| `cu128` | x86_64 | 2.28+ | 3.11, 3.12 |\n"
        "| `rocm6.4` | x86_64 | 2.28+ | 3.12 |\n"
    )


def test_it_promises_only_what_holds_for_every_wheel_of_a_build():
    failed = (Evidence(level="load", status="failed", gpu_arch="sm_86"),)
    ragged = record(python="cp311", libraries=(library("sm_80", "sm_89"),))
    rendered = table.render(manifest(record("sm_75 sm_80", evidence=failed), ragged))
    assert "| 8.0 | A100, A30 | `cu128` (some kernels only; driver 525+) |" in rendered
    assert "| 7.5 " not in rendered
    assert "| 8.6 " not in rendered


def test_a_label_stays_text():
    assert "| `a___b_` |" in table.render(manifest(record(label="a`|<b>", file=record().file)))


@pytest.mark.parametrize(
    "document", ["", table.BEGIN, table.END + table.BEGIN, (table.BEGIN + table.END) * 2]
)
def test_a_document_must_mark_one_place(document):
    with pytest.raises(InputError, match="does not mark one place"):
        table.insert(document, "table\n", "README.md")
