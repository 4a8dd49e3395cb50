import struct
import zlib

import pytest
from support import wheels
from support.wheels import bundle, entry, fatbin, library

from wheelmatrix.binary import compression
from wheelmatrix.binary.span import CHUNK, Span
from wheelmatrix.vendors.code import Image, Shape
from wheelmatrix.wheel import inventory
from wheelmatrix.wheel.model import NativeFile


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "file").write_bytes(data)
        return inventory.read(tmp_path / "file")

    return read


@pytest.fixture
def code(read):
    return lambda data: read(data).libraries[0]


@pytest.mark.parametrize("method", ["", "lz4", "zstd"])
def test_a_fatbin_gives_archs_versions_and_compression(code, method):
    found = code(
        library(fatbin("sm_120f", "compute_90a", "sm_90", toolkit="12.9", isa="8.8", compression=method))
    )
    assert (found.sass, found.ptx) == (("sm_90", "sm_120f"), ("compute_90a",))
    assert set(found.shapes[0].images) == {
        Image("sm_90", toolkit="12.9", compression=method),
        Image("sm_120f", toolkit="12.9", compression=method),
        Image("compute_90a", isa="8.8", compression=method),
    }


@pytest.mark.parametrize("method", ["", "lz4", "zstd"])
def test_a_link_stub_adds_no_arch(code, method):
    found = code(library(fatbin("sm_75", "compute_75", kernels=False, compression=method), fatbin("sm_90")))
    assert (found.sass, found.ptx) == (("sm_90",), ())
    assert [shape.kernels for shape in found.shapes] == [False, True]


def test_kernels_in_any_image_count(code):
    assert code(fatbin(entry("sm_75", kernels=False), "sm_90")).sass == ("sm_75", "sm_90")


def test_an_image_that_cannot_be_examined_is_taken_to_hold_kernels(code):
    assert code(fatbin("sm_90", payload=b"private packing")).shapes == (Shape((Image("sm_90"),)),)


def test_like_containers_are_counted_together_whatever_their_order_and_padding(code):
    found = code(
        library(fatbin("sm_80", "sm_90") + bytes(24), fatbin("sm_90", "sm_80"), fatbin("sm_90"), fatbin())
    )
    assert [(shape.count, len(shape.images)) for shape in found.shapes] == [(2, 2), (1, 1)]


def test_the_lists_show_linked_code_else_relocatable_else_data(code):
    stub, others = fatbin("sm_75", kernels=False), {"data": b"x" + fatbin("sm_86")}
    both = {"relocatable": [fatbin("sm_80", "compute_80")], **others}
    linked = code(library(fatbin("sm_90"), **both))
    assert (linked.sass, linked.ptx) == (("sm_90",), ())
    assert [shape.place for shape in linked.shapes] == ["linked", "relocatable", "data"]
    assert code(library(stub, **both)).ptx == ("compute_80",)
    assert code(library(stub, **others)).sass == ("sm_86",)


@pytest.mark.parametrize("offset", [0, CHUNK - 3, CHUNK])
def test_data_containers_are_found_once_at_any_offset(code, offset):
    found = code(library(data=bytes(offset) + fatbin("sm_86") + bundle("gfx90a", compression="zstd")))
    assert (found.sass, found.amdgpu, [s.count for s in found.shapes]) == (("sm_86",), ("gfx90a",), [1, 1])


def test_a_magic_number_alone_is_not_a_container(read):
    decoys = fatbin("sm_86")[:90] + wheels.BUNDLE_MAGIC + b"\0some other string" + b"CCOB(OCC)" + fatbin()
    assert read(library(data=decoys)).libraries == ()


def test_a_library_without_section_headers_is_searched(read):
    stripped = bytearray(library(fatbin("sm_90"), needed=["libm.so.6"]))
    stripped[0x28:0x30] = bytes(8)
    found = read(stripped)
    assert (found.archs, found.native[0].needed) == (("sm_90",), ("libm.so.6",))


def test_dynamic_names_that_reach_past_their_segment_are_read(read):
    """patchelf leaves such files, and the loader accepts them."""
    data = bytearray(library(needed=["libm.so.6"]))
    size_of_first_segment = 64 + 32
    struct.pack_into("<Q", data, size_of_first_segment, data.index(b".so.6"))
    assert read(bytes(data)).native[0].needed == ("libm.so.6",)


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("method", ["", "zlib", "zstd"])
def test_bundles_follow_one_another(code, method, version):
    options = {"compression": method, "version": version}
    first = bundle("gfx90a:xnack-:sramecc+", "gfx9-4-generic", size=200_000, **options)
    found = code(library(first, bundle("gfx1100", **options), bundle("gfx906", kernels=False, **options)))
    assert set(found.amdgpu) == {"gfx90a:sramecc+:xnack-", "gfx9-4-generic", "gfx1100"}
    assert {image.compression for shape in found.shapes for image in shape.images} == {method}


@pytest.mark.parametrize(
    ("data", "word"),
    [
        (library(fatbin(entry("sm_90", kind=8))), "lto"),
        (library(fatbin(entry("sm_90", kind=0x40))), "unknown"),
        (library(bundle("amdgcnspirv")), "spirv"),
        (library(b"CCOB\x09\x00\x01\x00" + bytes(40)), "unknown"),
        (library(sections=[("__CLANG_OFFLOAD_BUNDLE__sycl-spir64", 1, 2, b"x")]), "sycl"),
        (
            library(
                sections=[(".hip_fatbin", wheels.NOBITS, 2, bytes(9999)), (".rocm_kpack_ref", 1, 2, b"x")]
            ),
            "external",
        ),
        (wheels.code_object("gfx9999", flags=0xFE), "unknown"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_code_that_cannot_be_judged_is_named(code, data, word):
    assert (code(data).unread, code(data).shapes) == ((word,), ())


@pytest.mark.parametrize(
    ("data", "arch"),
    [
        (wheels.cubin("sm_90a"), "sm_90a"),
        (fatbin("sm_100f"), "sm_100f"),
        (bundle("gfx942", compression="zstd"), "gfx942"),
        (wheels.code_object("gfx90a", flags=0x73F), "gfx90a:xnack+"),
        (wheels.static_archive(b"odd", library(fatbin("sm_86"))), "sm_86"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_no_host_library(read, data, arch):
    assert (read(data).archs, read(data).native) == ((arch,), ())


def test_what_the_loader_reads(read):
    asked = {
        "soname": "liba.so.1",
        "needed": ("libc.so.6", "libb.so"),
        "versions": ("GLIBC_2.2.5", "GLIBC_2.28"),
    }
    data = library(rpath="$ORIGIN:/opt/" + "x" * 300, machine=183, executable_stack=True, **asked)
    rpaths = ("$ORIGIN", "/opt/" + "x" * 300)
    assert read(data).native == (
        NativeFile("file", len(data), "aarch64", rpaths=rpaths, executable_stack=True, **asked),
    )


def test_a_32_bit_big_endian_file(read):
    head = struct.pack(">4s3B9xHH5I6H", b"\x7fELF", 1, 2, 1, 3, 20, 1, 0, 52, 0, 0, 52, 32, 1, 0, 0, 0)
    (native,) = read(head + struct.pack(">8I", 0x6474E551, 0, 0, 0, 0, 0, 7, 4)).native
    assert (native.machine, native.executable_stack) == ("20", True)


def test_inflating_survives_every_way_that_input_and_output_can_run_out_together():
    plain = b"".join(wheels.noise(index, 40) + bytes(index) for index in range(100))
    for level in (0, 6):
        packed = Span.of_bytes(zlib.compress(plain, level))
        for step in range(3, 130):
            assert b"".join(compression.inflate(packed, raw=False, step=step)) == plain
