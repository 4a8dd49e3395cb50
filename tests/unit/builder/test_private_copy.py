import pytest

from wheelmatrix.builder.workspace import shared

LIBRARY = b"\x7fELF" + bytes(1 << 20)


@pytest.fixture
def install(tmp_path):
    files = {"lib/libbig.so": LIBRARY, "bin/python": LIBRARY, "include/big.h": b"// text\n" * 200_000}
    for name, content in files.items():
        (tmp_path / "shared" / name).parent.mkdir(parents=True)
        (tmp_path / "shared" / name).write_bytes(content)
    (tmp_path / "shared/include/alias.h").symlink_to("big.h")
    return tmp_path / "shared"


def test_only_large_libraries_stay_shared(tmp_path, install):
    shared.private_copy(install, tmp_path / "copy", link_binaries=True)
    (tmp_path / "copy/include/alias.h").write_text("patched")

    assert (tmp_path / "copy/include/big.h").read_text() == "patched"
    assert (install / "include/big.h").read_text().startswith("// text")
    assert not (tmp_path / "copy/bin/python").samefile(install / "bin/python")
    assert (tmp_path / "copy/lib/libbig.so").samefile(install / "lib/libbig.so")


def test_where_no_mount_would_protect_a_library_it_is_copied(tmp_path, install):
    shared.private_copy(install, tmp_path / "copy", link_binaries=False)
    (tmp_path / "copy/lib/libbig.so").write_text("patched")
    assert (install / "lib/libbig.so").read_bytes() == LIBRARY
