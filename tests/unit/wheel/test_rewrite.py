import csv
import zipfile
from collections import Counter

import pytest
from support import wheels
from support.wheels import TAG, fatbin, library

from wheelmatrix.binary.span import CHUNK
from wheelmatrix.util.errors import InputError
from wheelmatrix.wheel import archive, inventory
from wheelmatrix.wheel import rewrite as module
from wheelmatrix.wheel.rewrite import Output, rewrite

FAT = library(fatbin("sm_80", "sm_90"))
BOTH = [Output("ampere", archs=("sm_80",)), Output("hopper", archs=("sm_90",))]


@pytest.fixture
def source(tmp_path):
    files = {
        "demo/__init__.py": "x = 1\n" * 50,
        "demo/_a.so": FAT,
        "demo.libs/libvendor.so.1": FAT,
        "demo/é ü.txt": "",
        "demo-1.0.data/scripts/tool": "#!python\n",
        "demo-1.0.dist-info/RECORD.jws": "a signature of the old RECORD",
    }
    return wheels.wheel(tmp_path, files)


def contents(path):
    """The members, once RECORD has been held against them."""
    with zipfile.ZipFile(path) as wheel:
        files = {name: wheel.read(name) for name in wheel.namelist() if not name.endswith("/")}
    record = list(files)[-1]
    rows = [[name, wheels.record_hash(data), str(len(data))] for name, data in files.items()]
    assert list(csv.reader(files[record].decode().splitlines())) == [*rows[:-1], [record, "", ""]]
    return files


def stored(path, name):
    with archive.opened(path) as wheel:
        member = wheel.members[name]
        return wheel.stored(member).read(), member.external_attr, member.date_time


def sass(path):
    return {found.path: found.sass for found in inventory.read(path).libraries}


@pytest.mark.parametrize(
    ("naming", "stem", "name", "version"),
    [
        ("local", "demo-1.0+cu128.hopper", "demo", "1.0+cu128.hopper"),
        ("suffix", "demo_cu128_hopper-1.0", "demo-cu128-hopper", "1.0"),
        ("none", "demo-1.0", "demo", "1.0"),
    ],
)
def test_the_label_goes_everywhere_alike(source, tmp_path, naming, stem, name, version):
    (path,) = rewrite(source, [Output("cu128.hopper", naming)], tmp_path / "out")
    assert path.name == f"{stem}-{TAG}.whl"
    assert [member for member in contents(path) if not member.startswith(("demo/", "demo.libs/"))] == [
        f"{stem}.data/scripts/tool",
        *(f"{stem}.dist-info/{member}" for member in ("METADATA", "WHEEL", "RECORD")),
    ]
    found = inventory.read(path)
    assert (found.name, found.version, found.archs) == (name, version, ("sm_80", "sm_90"))


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_metadata_keeps_all_that_is_not_edited(tmp_path, newline):
    def text(name, *added):
        head = [
            b"Name: " + name,
            b"Version: 1.0",
            b"License: caf\xe9",
            b" Name: folded",
            b"Requires-Dist: demo2",
        ]
        extra = b"Requires-Dist: " + name + b'[a]; extra == "all"'
        return newline.join([*head, extra, *added, b"", b"Name: in the body", b""])

    source = wheels.wheel(tmp_path, {}, metadata=text(b"Demo"))
    (path,) = rewrite(source, [Output("x", "suffix", requires=("demo2", "torch==2.9.*"))], tmp_path)
    assert contents(path)["demo_x-1.0.dist-info/METADATA"] == text(b"Demo-x", b"Requires-Dist: torch==2.9.*")


def test_a_local_version_in_the_file_name_alone_is_kept(source, tmp_path):
    renamed = source.rename(tmp_path / f"demo-1.0+cu12torch2.5-{TAG}.whl")
    (path,) = rewrite(renamed, BOTH[1:], tmp_path)
    assert path.name == f"demo-1.0+cu12torch2.5.hopper-{TAG}.whl"
    assert inventory.read(path).version == "1.0+cu12torch2.5.hopper"


def test_variants_share_one_pass_and_untouched_members_are_not_recompressed(source, tmp_path, monkeypatch):
    inflated, chunks = Counter(), archive.Archive.chunks
    monkeypatch.setattr(archive.Archive, "chunks", lambda z, m: inflated.update([m.filename]) or chunks(z, m))
    paths = rewrite(
        source, [*BOTH, Output("all", archs=("sm_80", "sm_90"))], tmp_path, members=["demo/_a.so"]
    )
    assert set(inflated.values()) == {1}
    assert [sass(path)["demo/_a.so"] for path in paths] == [("sm_80",), ("sm_90",), ("sm_80", "sm_90")]
    assert stored(paths[2], "demo/_a.so") == stored(source, "demo/_a.so")
    for path in paths:
        assert stored(path, "demo/_a.so")[1:] == stored(source, "demo/_a.so")[1:]
        for name in ("demo/__init__.py", "demo.libs/libvendor.so.1"):
            assert stored(path, name) == stored(source, name)


def test_the_bytes_depend_on_neither_threads_nor_other_variants(tmp_path, monkeypatch):
    large = library(fatbin(wheels.entry("sm_80", payload=b"ab" * 2 * CHUNK), "sm_90"), data=b"host" * CHUNK)
    source = wheels.wheel(tmp_path, {"a.so": large})
    together = rewrite(source, BOTH, tmp_path / "one")[1]
    monkeypatch.setattr(module, "_THREADS", 1)
    (alone,) = rewrite(source, BOTH[1:], tmp_path / "two")
    assert together.read_bytes() == alone.read_bytes()
    assert len(contents(alone)["a.so"]) == len(large)


def test_a_replacement_comes_before_slicing(source, tmp_path):
    patched = tmp_path / "patched"
    patched.write_bytes(library(fatbin("sm_80", "sm_90"), rpath="$ORIGIN"))
    replace = {"demo/_a.so": patched}
    sliced, whole = rewrite(source, [BOTH[1], Output("whole")], tmp_path, replace=replace)
    assert contents(whole)["demo/_a.so"] == patched.read_bytes()
    assert sass(sliced)["demo/_a.so"] == ("sm_90",)
    assert inventory.read(sliced).native[1].rpaths == ("$ORIGIN",)


def test_zip64_is_written_and_read(source, tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    (path,) = rewrite(source, BOTH[1:], tmp_path)
    assert b"PK\x06\x06" in path.read_bytes()
    assert contents(path)["demo/__init__.py"] == b"x = 1\n" * 50
    assert set(sass(path).values()) == {("sm_90",)}


def test_folder_entries_and_stored_members(source, tmp_path):
    with zipfile.ZipFile(source, "a") as wheel:
        wheel.mkdir("demo-1.0.dist-info")
        wheel.writestr("demo/plain.fatbin", fatbin("sm_80", "sm_90"), zipfile.ZIP_STORED)
    (path,) = rewrite(source, BOTH[1:], tmp_path)
    assert contents(path)["demo/plain.fatbin"] == fatbin("sm_90")
    assert "demo-1.0+hopper.dist-info/" in zipfile.Path(path).root.namelist()


def test_a_failure_leaves_no_file(tmp_path):
    source = wheels.wheel(tmp_path, {"a.so": FAT, "b.so": FAT[:-10]})
    with pytest.raises(InputError, match=r"b\.so: the ELF section table does not fit"):
        rewrite(source, BOTH, tmp_path / "out")
    assert list((tmp_path / "out").iterdir()) == []


def test_it_overwrites_neither_its_input_nor_its_own_output(source, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    with pytest.raises(InputError, match="would overwrite"):
        rewrite(source, [Output()], tmp_path / "link")
    with pytest.raises(InputError, match="two variants"):
        rewrite(source, [Output("A-b"), Output("a_b")], tmp_path / "out")


@pytest.mark.parametrize(
    "metadata", ["Name: ../../demo\nVersion: 1.0", "Name: demo\nVersion: 2/0", "Name: demo"]
)
def test_metadata_cannot_choose_the_output_s_name(tmp_path, metadata):
    with pytest.raises(InputError, match="its METADATA says"):
        rewrite(wheels.wheel(tmp_path, {}, metadata=metadata), [Output("x")], tmp_path)
