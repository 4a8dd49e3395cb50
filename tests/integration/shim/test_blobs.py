"""Other results than objects, kept by the real ccache."""

import shutil

import pytest
from support import shims

from wheelmatrix.builder import command_log
from wheelmatrix.shim import blobs


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file() and len(path.name) > 20]


@pytest.mark.parametrize("data", [b"", bytes(range(256))], ids=["empty", "binary"])
def test_another_job_finds_the_data_under_its_key_and_salt(tmp_path, data):
    first, second = shims.Job(tmp_path, "first"), shims.Job(tmp_path, "second")
    assert blobs.get(first.config, "key") is None
    blobs.put(first.config, "key", data)
    assert blobs.get(second.config, "key") == data
    assert blobs.get(second.config, "another key") is None
    assert blobs.get(second.config._replace(cache_salt="patched"), "key") is None
    assert command_log.cache_use(first.home / "records") == "0 compiled, 0 from the cache"


def test_a_damaged_entry_is_a_miss_and_is_replaced(tmp_path):
    config = shims.Job(tmp_path).config
    blobs.put(config, "key", b"data")
    (entry,) = entries(tmp_path / "objects")
    entry.write_bytes(entry.read_bytes().replace(b"data", b"dada"))
    assert blobs.get(config, "key") is None
    blobs.put(config, "key", b"data")
    assert blobs.get(config, "key") == b"data"


def test_data_goes_to_the_remote_cache_and_into_no_share(tmp_path):
    job = shims.Job(tmp_path)
    share = job.home / "shim/share-0"
    job.config.ccache_env["CCACHE_REMOTE_STORAGE"] = f"file:{share}|umask=022 file:{tmp_path}/remote"
    blobs.put(job.config, "key", b"data")
    shutil.rmtree(tmp_path / "objects")
    assert blobs.get(job.config, "key") == b"data"
    assert not share.exists()
