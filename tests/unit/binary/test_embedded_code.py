"""GPU code among a file's data, as Rust's ``include_str!`` and ``include_bytes!`` leave it."""

import zipfile

import pytest
from support import wheels
from support.wheels import code_object, cubin, fatbin, library, ptx_text

from wheelmatrix.binary.limits import LimitError
from wheelmatrix.binary.span import CHUNK
from wheelmatrix.compat import slicer
from wheelmatrix.compat.check import check
from wheelmatrix.wheel import inventory

HEADER = b".version 7.0\n.target sm_80\n.address_size 64\n"
MANY_FOR_AMPERE = b"".join(ptx_text("sm_80", f"kernel{letter}") for letter in "ABCDEFGHIJKLMNOP")


def archs_in(tmp_path, data):
    path = tmp_path / "program"
    path.write_bytes(library(data=data))
    return " ".join(inventory.read(path).archs)


@pytest.mark.parametrize(
    ("data", "archs"),
    [
        (b"odd" + ptx_text("sm_80", "a") + b"next string {}", "compute_80"),
        (ptx_text("sm_90a", "a") + ptx_text("sm_75, debug", "b"), "compute_75 compute_90a"),
        (bytes(CHUNK - 50) + ptx_text("sm_80", *["a"] * 500), "compute_80"),
        (HEADER + ".global .u32 x[1] = {0}; // é\n.entry k() { ret; }\0".encode(), "compute_80"),
        (HEADER + b".entry k()\n{\nret;\n}\nfailed: %s {}", "compute_80"),
        (HEADER + ptx_text("sm_90", "a"), "compute_90"),
        (b"odd" + fatbin("sm_90", "compute_90") + b"tail", "sm_90 compute_90"),
        (b"odd" + cubin("sm_86") + cubin("sm_90a") + b"tail", "sm_86 sm_90a"),
        (b"odd" + code_object("gfx90a", flags=0x3F), "gfx90a"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_embedded_code_is_read(tmp_path, data, archs):
    assert archs_in(tmp_path, data) == archs


@pytest.mark.parametrize(
    "data",
    [
        HEADER,
        HEADER + b"\0.entry k() { ret; }",
        HEADER + b".func f() { ret; }",
        HEADER + b".entry %s() { ret; }",
        HEADER + b".entry k() { %s ret; }",
        HEADER + b".entry k() {{ {body} ret; }}",
        HEADER + b".entry k() {\n.reg .b32 %r<4>;\n",
        b".version %d.%d\n.target sm_%d\n.entry k() { ret; }",
        rb".version 7.0\n.target sm_80\n.entry k() { ret; }",
        library(),
        cubin("sm_80")[:-10],
    ],
    ids=lambda _: "",
)
def test_headers_templates_and_fragments_are_no_code(tmp_path, data):
    assert archs_in(tmp_path, data) == ""


@pytest.mark.parametrize(
    ("content", "verdicts"),
    [
        (library(data=ptx_text("sm_80", "a")), "no jit jit"),
        (library(data=ptx_text("sm_75", "a") + ptx_text("sm_90", "b")), "partial partial jit"),
        (library(data=ptx_text("sm_75", "a") + ptx_text("sm_90", "a")), "jit jit jit"),
        (library(data=fatbin("sm_90") + ptx_text("sm_80", "kernel")), "no jit native"),
        (library(data=fatbin("sm_80", "sm_90") + fatbin("sm_80")), "no native partial"),
        (library(fatbin("sm_80"), data=ptx_text("sm_75", "a")), "partial jit partial"),
        (library(fatbin("sm_80"), data=MANY_FOR_AMPERE + ptx_text("sm_75", "a")), "no jit partial"),
        (library(fatbin("sm_80", "sm_90"), data=cubin("sm_90")), "no native native"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_verdicts_on_embedded_code(tmp_path, content, verdicts):
    path = wheels.wheel(tmp_path, {"demo-1.0.data/scripts/demo": content})
    assert " ".join(check(path, gpu=gpu).verdict for gpu in ("T4", "A100", "H100")) == verdicts


@pytest.mark.parametrize("name", ["libcupti.so.12", "libcupti_static.a"])
def test_a_vendors_library_picks_among_its_data(tmp_path, name):
    content = library(data=fatbin("sm_80") + fatbin("sm_90") + ptx_text("sm_70", "other"))
    path = wheels.wheel(tmp_path, {name: wheels.static_archive(content) if name.endswith(".a") else content})
    assert check(path, gpu="H100").verdict == "native"


def test_ptx_text_needs_the_driver_of_its_isa(tmp_path):
    path = wheels.wheel(tmp_path, {"demo/_k.so": library(data=ptx_text("sm_80", "a", isa="8.7"))})
    assert check(path, gpu="A100", driver="550").reason.startswith("PTX 8.7 needs driver 570")


def test_embedded_code_is_listed_beside_linked_code_and_never_sliced(tmp_path):
    data = ptx_text("sm_75", "a") + fatbin("sm_80", "sm_90")
    path = wheels.wheel(tmp_path, {"demo/_k.so": library(fatbin("sm_80", "sm_90"), data=data)})
    result = slicer.slice_wheel(path, ["sm_90"], tmp_path / "sliced")
    assert result.after.archs == ("sm_90", "compute_75")
    with zipfile.ZipFile(result.path) as sliced:
        assert data in sliced.read("demo/_k.so")


def test_a_flood_of_headers_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("wheelmatrix.binary.limits.CONTAINERS", 1000)
    with pytest.raises(LimitError):
        archs_in(tmp_path, HEADER * 2000)
