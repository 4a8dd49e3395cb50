"""A stand-in for ROCm's torch, made from CUDA's on the machine that runs the tests.

Its headers are CUDA torch's, converted by torch's own hipify, as PyTorch's build for ROCm converts them.
Its build helpers are the real ones. ``libc10_hip`` and ``libtorch_hip`` are stubs that have the symbols of
their CUDA counterparts, renamed by hipify's table. So it compiles, links and imports, and runs nothing.
"""

import hashlib
import importlib
import re
import shutil
import zipfile
from pathlib import Path

import pytest

from support.published import download
from support.tools import need
from wheelmatrix.toolchain import stubs
from wheelmatrix.util import store

VERSION = "2.9.1"
PYTHON = "3.11"

# hipify treats a file by its place in PyTorch's source, which is not its place in the wheel.
_SOURCE_FOLDERS = {"c10": "c10", "ATen": "aten/src/ATen", "THC": "aten/src/THC", "torch": "torch"}
_CONVERTED = ("c10/cuda", "aten/src/ATen/cuda", "aten/src/ATen/native/cuda", "aten/src/THC", "torch")
# ROCm's torch loads these two as it is imported, so an extension needs no path to them.
_AS_FOR_ROCM = """
hip = '6.4.43484'
import ctypes, os
for name in ("c10_hip", "torch_hip"):
    ctypes.CDLL(f"{os.path.dirname(__file__)}/lib/lib{name}.so")
"""


def index():
    """A folder that serves the stand-in as an index does."""
    key = store.file_digest(Path(__file__))[:12]
    return store.cached_folder("test-wheels", f"rocm-torch-{key}", _make_index)


def _make_index(folder):
    original = download(f"torch=={VERSION}", "manylinux_2_28_x86_64")
    site = folder / "site"
    with zipfile.ZipFile(original) as archive:
        archive.extractall(site)

    hipify = _import_hipify(site / "torch", folder / "source")
    _convert_headers(hipify, site / "torch", folder / "source")

    # hipify has one table for c10, which replaces parts of names too, and another for the rest.
    def in_c10(name):
        return hipify.RE_CAFFE2_PREPROCESSOR.sub(lambda found: hipify.CAFFE2_MAP[found[0]], name)

    _add_stub(site / "torch/lib", "c10", in_c10)
    _add_stub(site / "torch/lib", "torch", lambda name: hipify.PYTORCH_MAP.get(name, name))
    version = site / "torch/version.py"
    version.write_text(re.sub(r"\ncuda\b.*", "\ncuda = None", version.read_text()) + _AS_FOR_ROCM)
    metadata = site / f"torch-{VERSION}.dist-info/METADATA"
    metadata.write_text(re.sub(r"Requires-Dist: triton.*\n", "", metadata.read_text()))

    wheel = folder / "torch" / original.name
    wheel.parent.mkdir()
    with zipfile.ZipFile(wheel, "w") as archive:
        for path in sorted(site.rglob("*")):
            if path.is_file():
                archive.write(path, path.relative_to(site))
    with wheel.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    (wheel.parent / "index.html").write_text(f'<a href="{wheel.name}#sha256={digest}">{wheel.name}</a>')
    shutil.rmtree(site)
    shutil.rmtree(folder / "source")


def _import_hipify(torch, source):
    """It needs nothing else of torch."""
    shutil.copytree(torch / "utils/hipify", source / "hipify")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(source)
        return importlib.import_module("hipify.hipify_python")


def _convert_headers(hipify, torch, source):
    for installed, in_source in _SOURCE_FOLDERS.items():
        shutil.copytree(torch / "include" / installed, source / in_source)
    includes = [f"{source}/{folder}/*" for folder in _CONVERTED]
    hipify.hipify(str(source), output_directory=str(source), includes=includes, show_progress=False)

    for installed, in_source in _SOURCE_FOLDERS.items():
        shutil.copytree(source / in_source, torch / "include" / installed, dirs_exist_ok=True)
    shutil.copytree(source / "aten/src/THH", torch / "include/THH")


def _renamed(symbol, rename):
    """A mangled name with hipify's replacements. It spells each identifier after its length."""
    symbol = symbol.replace("3c104cuda", "3c103hip")  # ATen's namespace keeps its name.
    pieces = []
    while length := re.search(r"(?<!S)\d+", symbol):
        end = length.end() + int(length[0])
        identifier = symbol[length.end() : end]
        new = rename(identifier)
        pieces.append(f"{symbol[: length.start()]}{len(new)}{new}" if new != identifier else symbol[:end])
        symbol = symbol[end:]
    return "".join(pieces) + symbol


def _add_stub(folder, library, rename):
    symbols = stubs.exported(folder / f"lib{library}_cuda.so", need("nm"))
    by_name = {_renamed(symbol.name, rename): symbol for symbol in symbols}
    # Every other symbol comes from the CUDA library itself, which torch loads.
    changed = [symbol._replace(name=name) for name, symbol in by_name.items() if name != symbol.name]
    soname = f"lib{library}_hip.so"
    stubs.write(folder / soname, soname, changed, need("gcc"), status=0)
