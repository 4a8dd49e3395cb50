"""Keeping other results than objects in the object cache, with its size limit, checksums and remote storage.

ccache can only store what a compiler made. So the key becomes a preprocessed source, the data becomes its
object, and the compiler is a program that does nothing.
"""

import os
import shutil

from wheelmatrix.shim import files, programs
from wheelmatrix.shim.config import Config

_SETTINGS = {
    "CCACHE_COMPILERCHECK": "none",
    "CCACHE_COMPILERTYPE": "other",
    "CCACHE_NODIRECT": "1",
    "CCACHE_SLOPPINESS": "locale",
}
# These are for real compiles: the program in front of the compiler, the job's counts, and filling a share.
_LEFT_OUT = ("CCACHE_PREFIX", "CCACHE_DEPEND", "CCACHE_STATSLOG", "CCACHE_RESHARE")


def get(config: Config, key: str) -> bytes | None:
    """What was put under this key, with the same ``cache_salt``. None if the cache does not have it."""
    digest, _, data = _run_ccache(config, key, None).partition(b"\n")
    # If ccache writes only part of an object, as on a full disk, it takes that for the compiler's work.
    return data if digest == files.digest(data).encode() else None


def put(config: Config, key: str, data: bytes) -> None:
    """Keep the data, if that is possible. Data that the key already has stays."""
    _run_ccache(config, key, files.digest(data).encode() + b"\n" + data)


def _run_ccache(config: Config, key: str, contents: bytes | None) -> bytes:
    """Compile the key, with an object of these contents in place. Returns the object as it is afterwards."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("CCACHE_")}
    env.update((name, value) for name, value in config.ccache_env.items() if name not in _LEFT_OUT)
    env.update(_SETTINGS)
    # The storages in the job's home are precompiled shares and copies of indexes, which are for objects only.
    storages = env["CCACHE_REMOTE_STORAGE"].split()
    env["CCACHE_REMOTE_STORAGE"] = " ".join(url for url in storages if f"file:{config.home}/" not in url)

    folder = f"{config.records}/blob-{os.urandom(8).hex()}"
    os.mkdir(folder)
    try:
        source, output = f"{folder}/key.i", f"{folder}/data.o"
        files.write(source, files.digest(f"{config.cache_salt}\0{key}").encode())
        if contents is not None:
            files.write(output, contents)
        programs.ask([config.ccache, "/bin/true", "-c", source, "-o", output], env)
        return files.read(output)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
