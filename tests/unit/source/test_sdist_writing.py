import tarfile

import pytest
from support.checkouts import write

from wheelmatrix.source import sdists
from wheelmatrix.util.errors import FailedError


def sdist_of(folder, files):
    write(folder / "tree", {"PKG-INFO": "Name: My.Ops\nVersion: 1.0\n", **files})
    with tarfile.open(folder / "made.tar.gz", "w:gz") as tar:
        tar.add(folder / "tree", "My.Ops-1.0")
    return folder / "made.tar.gz"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("setup.py", "setup(python_requires='>=1.0', version='{}')"),
        ("setup.cfg", "[metadata]\nversion = {}\n"),
        ("ops/__init__.py", '__version__: str = "{}"\nAPI = "1.0"'),
        ("VERSION", "{}\n"),
    ],
)
def test_the_new_version_is_the_one_that_the_sdist_builds(tmp_path, name, content):
    written = sdists.rewrite(sdist_of(tmp_path, {name: content.format("1.0")}), "2.0", tmp_path)
    assert (written.name, sdists.read_metadata(written).version) == ("my_ops-2.0.tar.gz", "2.0")
    with tarfile.open(written) as tar:
        assert tar.extractfile(f"my_ops-2.0/{name}").read().decode() == content.format("2.0")


def test_a_version_that_is_computed_cannot_be_replaced(tmp_path):
    with pytest.raises(FailedError, match="cannot take the version"):
        sdists.rewrite(sdist_of(tmp_path, {"setup.py": "setup(version=read())"}), "2.0", tmp_path)


def test_two_machines_write_the_same_bytes(tmp_path):
    folders = [tmp_path / "a", tmp_path / "b"]
    written = [sdists.rewrite(sdist_of(folder, {"setup.py": ""}), "1.0", folder) for folder in folders]
    assert written[0].read_bytes() == written[1].read_bytes()
