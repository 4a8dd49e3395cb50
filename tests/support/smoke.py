"""Wheels that really import, and running the smoke levels on them."""

import functools
import subprocess
import tempfile
from pathlib import Path

from support import wheels
from support.tools import need
from wheelmatrix.config.settings import Smoke
from wheelmatrix.verify import smoke
from wheelmatrix.verify.interpreters import OWN_PYTHON
from wheelmatrix.wheel import inventory

ANY = "py3-none-any"
LINUX = "py3-none-manylinux_2_17_x86_64"
OPEN = "import ctypes, pathlib\nlib = ctypes.CDLL(str(pathlib.Path(__file__).with_name('libdemo.so')))\n"
EMBED_CODE = r'__asm__(".section .nv_fatbin,\"a\"; .balign 8; code: .incbin \"code\"; .previous");'


def python_wheel(folder, init="", files=None, *, name="demo", tag=ANY, **options):
    return wheels.wheel(folder, {f"{name}/__init__.py": init, **(files or {})}, name=name, tag=tag, **options)


def native_wheel(folder, library, init=OPEN, files=None, *, tag=LINUX, **options):
    return python_wheel(folder, init, {"demo/libdemo.so": library, **(files or {})}, tag=tag, **options)


@functools.cache
def compiled(source, *flags, containers=(), shared=True):
    """The bytes of a real library or program, with these fatbins in the section where nvcc puts them."""
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        if containers:
            (work / "code").write_bytes(b"".join(containers))
            source += EMBED_CODE
        (work / "a.c").write_text(source)
        kind = ["-shared", "-fPIC"] if shared else []
        subprocess.run([need("cc"), *kind, "a.c", *flags, "-o", "out"], cwd=work, check=True)
        return (work / "out").read_bytes()


def evidence(wheel, *levels, run="", gpu="", imports=(), optional=(), requires=(), timeout=120, **options):
    commands = Smoke(imports=imports, optional=optional, run=run, gpu=gpu, requires=requires, timeout=timeout)
    chosen = smoke.Options(**{"python": OWN_PYTHON, "smoke": commands, **options})
    return smoke.run(wheel, inventory.read(wheel), levels, chosen, lambda _: None)


def expect(wheel, level, status, *words, **options):
    """Run one level, and check its status and that its reason holds these words."""
    (found,) = evidence(wheel, level, **options)
    assert found.status == status, found.reason
    for word in words:
        assert word in found.reason
    return found


def isolate(tmp_path, monkeypatch):
    """An empty cache, and no index but the folder that is returned."""
    index = tmp_path / "index"
    index.mkdir()
    monkeypatch.setenv("WHEELMATRIX_CACHE_DIR", str(tmp_path / "the caché"))
    monkeypatch.setenv("UV_FIND_LINKS", str(index))
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.as_uri())
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    for name in (
        "UV_OFFLINE",
        "UV_INDEX",
        "UV_INDEX_URL",
        "UV_EXTRA_INDEX_URL",
        "PIP_INDEX_URL",
        "PIP_EXTRA_INDEX_URL",
    ):
        monkeypatch.delenv(name, raising=False)
    return index
