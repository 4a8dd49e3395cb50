"""Damaged and hostile files are refused as bad input, by reading and by slicing alike."""

import contextlib
import struct
import warnings
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import wheels
from support.wheels import bundle, fatbin, library

from wheelmatrix.binary import limits
from wheelmatrix.util.errors import InputError
from wheelmatrix.wheel import inventory
from wheelmatrix.wheel.rewrite import Output, rewrite

FATBIN = fatbin("sm_80", "sm_90", compression="zstd")
BUNDLE = bundle("gfx908", "gfx90a")
PACKED = bundle("gfx908", "gfx90a", compression="zstd")
LIBRARY = library(FATBIN, data=b"data", needed=["libc.so.6"], versions=["GLIBC_2.28"])
SECTION = struct.unpack_from("<Q", LIBRARY, 0x28)[0] + 4 * 64
SLICE = [Output("x", archs=("sm_90", "gfx90a"))]


def patched(data, offset, layout, value):
    copy = bytearray(data)
    struct.pack_into(layout, copy, offset, value)
    return bytes(copy)


def refused(path, message):
    with pytest.raises(InputError, match=message):
        inventory.read(path)
    with pytest.raises(InputError, match=message):
        rewrite(path, SLICE, path.parent / "out")


LIES = {
    "ELF header is not valid": LIBRARY[:5],
    "ELF header is cut short": LIBRARY[:40],
    "section table does not fit": patched(LIBRARY, 0x3C, "<H", 60000),
    "section headers claim": patched(LIBRARY, 0x3A, "<H", 0),
    "section names are missing": patched(LIBRARY, 0x3E, "<H", 999),
    "ELF section does not fit": patched(LIBRARY, SECTION + 32, "<Q", 1 << 62),
    "sections overlap": patched(LIBRARY, SECTION + 64 + 24, "<Q", LIBRARY.index(FATBIN) + 8),
    "a fatbin does not fit": library(patched(FATBIN, 8, "<Q", 1 << 63)),
    "no fatbin starts": library(FATBIN + b"bytes that are no fatbin"),
    "contradict each other": library(patched(FATBIN, 16 + 4, "<I", 0)),
    "entry does not fit": library(patched(FATBIN, 16 + 8, "<Q", 1 << 40)),
    "once decompressed, a piece of GPU code takes 1024.0 GiB": patched(FATBIN, 16 + 0x38, "<Q", 1 << 40),
    "does not decompress to its declared 9 bytes": patched(
        fatbin("sm_80", compression="zstd"), 16 + 0x38, "<Q", 9
    ),
    "images in one fatbin": fatbin(*[wheels.entry("sm_80", payload=b"")] * 1025),
    "claims to hold 60000 entries": patched(BUNDLE, 24, "<Q", 60000),
    "code object does not fit": patched(BUNDLE, 32 + 8, "<Q", 1 << 50),
    "an id in a HIP bundle claims": patched(BUNDLE, 32 + 16, "<Q", 1 << 50),
    "code objects of a HIP bundle overlap": patched(BUNDLE, 32 + 8, "<Q", 100),
    "compressed bundle does not fit": patched(PACKED, 8, "<Q", 4),
    "takes 1.0 GiB, and the limit is 256.0 MiB": patched(PACKED, 16, "<Q", 1 << 30),
    "zstd frame contradicts the declared 99999 bytes": patched(PACKED, 16, "<Q", 99999),
    "zstd data does not decompress": patched(PACKED, 32, "<I", 0),
    "no HIP bundle starts": wheels.compressed_bundle(bytes(10_000)),
    "member of the archive does not fit": wheels.static_archive(LIBRARY)[:-9],
}


@pytest.mark.parametrize("message", LIES)
def test_sizes_that_lie(tmp_path, message):
    refused(wheels.wheel(tmp_path, {"demo/a.so": LIES[message]}), rf"\.whl: demo/a\.so: .*{message}")


@pytest.mark.parametrize(
    "name", ["../x", "/etc/x", "a/../../x", "..\\x", "C:/x", "demo/_kernels.so", "demo//./_kernels.so"]
)
def test_members_that_escape_or_repeat(tmp_path, name):
    path = wheels.gpu_wheel(tmp_path, "sm_90")
    with zipfile.ZipFile(path, "a") as wheel, warnings.catch_warnings(action="ignore"):
        wheel.writestr(name, "")
    refused(path, "appears twice" if name.startswith("demo") else "would land outside")


@pytest.mark.parametrize(
    ("field", "layout", "value", "message"),
    [
        (24, "<I", 3 << 30, "once inflated, it takes 3.0 GiB, and the limit is 2.0 GiB"),
        (24, "<I", 100, "does not inflate to its declared 100 bytes"),
        (24, "<I", 10**7, "does not inflate to its declared"),
        (20, "<I", 10**6, "its data does not fit"),
        (20, "<I", 20, "deflate data is cut short"),
        (16, "<I", 0, "checksum is wrong"),
        (8, "<H", 1, "encrypted"),
        (46, "<c", b"b", "header disagrees"),
        (42, "<I", 1 << 31, "does not fit"),
    ],
)
def test_a_zip_directory_that_lies(tmp_path, field, layout, value, message):
    path = wheels.wheel(tmp_path, {"a.so": LIBRARY})
    data = path.read_bytes()
    path.write_bytes(patched(data, data.index(b"PK\x01\x02") + field, layout, value))
    refused(path, message)


def test_members_that_share_their_data(tmp_path):
    path = wheels.wheel(tmp_path, {"a.so": LIBRARY, "b.so": LIBRARY})
    data = path.read_bytes()
    path.write_bytes(patched(data, data.rindex(b"b.so") - 4, "<I", 0))
    refused(path, "members overlap")


def test_a_download_cut_short(tmp_path):
    path = wheels.gpu_wheel(tmp_path, "sm_90")
    path.write_bytes(path.read_bytes()[:-30])
    refused(path, "not a whole zip file")


@pytest.mark.parametrize(("data", "message"), [(b"", "is empty"), (b"<html>404", "neither a wheel nor")])
def test_a_file_of_another_kind(tmp_path, data, message):
    (tmp_path / "a.whl").write_bytes(data)
    with pytest.raises(InputError, match=message):
        inventory.read(tmp_path / "a.whl")


@pytest.mark.parametrize(
    "limit",
    [
        *(
            "MEMBERS",
            "MEMBER_NAME",
            "ZIP_DIRECTORY",
            "METADATA",
            "TAGS",
            "INFLATED",
            "SECTIONS",
            "SECTIONS_IN_ALL",
        ),
        *(
            "DYNAMIC_ENTRIES",
            "DYNAMIC_TEXT",
            "DYNAMIC_TEXT_IN_ALL",
            "CONTAINERS",
            "IMAGES",
            "SHAPES",
            "UNPACKED",
        ),
    ],
)
def test_each_limit_holds(tmp_path, monkeypatch, limit):
    path = wheels.wheel(tmp_path, {"a.so": LIBRARY})
    monkeypatch.setattr(limits, limit, 0)
    with pytest.raises(limits.LimitError):
        inventory.read(path)


def test_many_small_bombs_add_up(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED_IN_ALL", 5 << 20)
    bomb = fatbin("sm_90", payload=bytes(1 << 20), compression="zstd")
    with pytest.raises(limits.LimitError, match="bytes to decompress"):
        inventory.read(wheels.wheel(tmp_path, {"a.so": library(*[bomb] * 3), "b.so": library(*[bomb] * 3)}))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_damage_is_read_or_refused_as_bad_input(tmp_path_factory, data):
    damaged = bytearray(data.draw(st.sampled_from([LIBRARY, FATBIN, PACKED, BUNDLE])))
    for _ in range(3):
        damaged[data.draw(st.integers(0, min(1500, len(damaged) - 1)))] = data.draw(st.integers(0, 255))
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(damaged)
    with contextlib.suppress(InputError):
        assert inventory.read(path).size == len(damaged)
