"""Fuzzes the readers and the slicer: python fuzz/readers.py -max_total_time=300 [CORPUS or CRASH FILE].

Any input may be refused with an InputError. Every other exception is a bug, and so is a slice that
fails its own check or cannot be read.
"""

import contextlib
import sys
import tempfile
import zipfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

with atheris.instrument_imports(include=["wheelmatrix"]):
    from wheelmatrix.binary import finder, limits, slicing
    from wheelmatrix.binary.span import Span
    from wheelmatrix.util import store
    from wheelmatrix.util.errors import InputError
    from wheelmatrix.wheel import inventory, rewrite

from support import wheels

WANTED = ("sm_90", "gfx90a")
DEFAULTS = ["-max_len=40000", "-timeout=20", "-rss_limit_mb=1500"]


def seeds(folder):
    fatbins = [wheels.fatbin("sm_80", "sm_90a", "compute_90", compression=c) for c in ("", "lz4", "zstd")]
    plain = wheels.bundle("gfx908", "gfx90a:xnack+")
    packed = [wheels.compressed_bundle(plain, c, version) for c in ("zlib", "zstd") for version in (1, 2, 3)]
    linking = {"needed": ["libc.so.6"], "soname": "a.so", "rpath": "$ORIGIN", "versions": ["GLIBC_2.28"]}
    library = wheels.library(fatbins[0], relocatable=[fatbins[1]], data=fatbins[2] + packed[4], **linking)
    yield from (*fatbins, plain, *packed, library, wheels.library(packed[3], packed[0]))
    yield from (wheels.cubin("sm_90a"), wheels.code_object("gfx90a", flags=0x33F))
    yield wheels.static_archive(wheels.library(fatbins[1]), b"text")
    yield wheels.wheel(folder, {"demo/a.so": library, "demo-1.0.data/scripts/a": "#!python"}).read_bytes()
    with zipfile.ZipFile(folder / "stored.zip", "w") as stored:
        stored.writestr("demo/é.fatbin", fatbins[1])
        stored.writestr("demo-1.0.dist-info/METADATA", "Name: demo\nVersion: 1.0\n")
    yield (folder / "stored.zip").read_bytes()


def exercise(data, folder):
    path = folder / f"demo-1.0-{wheels.TAG}.whl"
    path.write_bytes(data)
    with contextlib.suppress(InputError):
        inventory.read(path)
    with contextlib.suppress(InputError):
        if finder.is_binary(data[: finder.HEAD]):
            with tempfile.TemporaryFile(dir=folder) as target:
                slicing.cut(Span.of_bytes(data), frozenset(WANTED), target, limits.Budget(len(data)))
        else:
            (result,) = rewrite.rewrite(path, [rewrite.Output("x", archs=WANTED)], folder / "out")
            with zipfile.ZipFile(result) as written:
                assert written.testzip() is None


def main():
    # The corpus grows from run to run, and libFuzzer saves crashing inputs beside it.
    folder = store.cache_dir() / "fuzz"
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds(folder)):
        (folder / f"corpus/seed-{index}").write_bytes(seed)
    given = sys.argv[1:]
    corpus = [str(folder / "corpus")] if all(word.startswith("-") for word in given) else []
    atheris.Setup(
        [sys.argv[0], *DEFAULTS, f"-artifact_prefix={folder}/", *given, *corpus],
        lambda data: exercise(data, folder),
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main()
