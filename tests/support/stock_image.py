"""An image like the stock manylinux one, made without a registry.

It is like it where that has hidden faults: it has several Pythons on PATH, the newest of which no test builds
for, a locale that sorts as English does, headers and libraries in /usr, and git.
"""

import functools
import hashlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from wheelmatrix.engine import containers, images
from wheelmatrix.toolchain import conda
from wheelmatrix.toolchain.lockfile import Pins
from wheelmatrix.util import store

PYTHONS = ("3.11", "3.14")
DOCKERFILE = """
FROM {base}
COPY root/ /
ENV LC_ALL=en_US.UTF-8 LANG=en_US.UTF-8 LANGUAGE=en_US.UTF-8
ENV PKG_CONFIG_PATH=/usr/local/lib/pkgconfig AUDITWHEEL_PLAT=manylinux_2_28_x86_64
"""
NAME = f"localhost/wheelmatrix-test/manylinux:{hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]}"


@functools.cache
def provide(engine):
    with store.locked(store.cache_dir() / "locks" / "test-image-manylinux.lock"):
        if subprocess.run([engine, "image", "inspect", NAME], capture_output=True).returncode == 0:
            return
        runtime = containers.connect(engine)
        base = images.clean_room(runtime)
        runtime.client.close()
        with tempfile.TemporaryDirectory(dir=store.cache_dir()) as context:
            _fill(Path(context, "root"))
            Path(context, "Dockerfile").write_text(DOCKERFILE.format(base=base))
            subprocess.run([engine, "build", "--network=host", "--quiet", "--tag", NAME, context], check=True)


def _fill(root):
    for folder in ("opt/python", "usr/local/bin", "usr/include", "usr/lib64", "usr/lib64/locale"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for version in PYTHONS:
        home = f"/opt/_internal/cpython-{version}"
        _install(root, home, f"python={version}", *["git"] * (version == PYTHONS[-1]), "zlib")
        tag = f"cp{version.replace('.', '')}"
        (root / f"opt/python/{tag}-{tag}").symlink_to(home)
        (root / f"usr/local/bin/python{version}").symlink_to(f"/opt/python/{tag}-{tag}/bin/python")

    newest = root / home[1:]
    (root / "usr/local/bin/git").symlink_to(f"{home}/bin/git")
    for file in newest.glob("include/z*.h"):
        shutil.copy(file, root / "usr/include")
    for file in newest.glob("lib/libz.so*"):
        shutil.copy(file, root / "usr/lib64")
    (root / "lib64").mkdir()
    shutil.copy(newest / "lib/libz.so.1", root / "lib64")
    _add_locale(root)


def _install(root, home, *specs):
    conda.install_at(root / home[1:], Pins().conda(specs, "x86_64"), runs_at=home)
    # The image is copied into each engine, so it should be small.
    for pattern in ("share", "man", "lib/perl5", "lib/*.a", "lib/libicu*", "lib/libpython*", "lib/t[ck]*"):
        for path in (root / home[1:]).glob(pattern):
            store.remove(path)


def _add_locale(root):
    """glibc reads only a locale that its own localedef wrote."""
    prefix = conda.install("sysroot", images.clean_room_packages(conda.GLIBC, "x86_64", Pins()).sysroot)
    (sysroot,) = prefix.glob("*/sysroot")
    loader = [sysroot / "lib64/ld-linux-x86-64.so.2", "--library-path", sysroot / "lib64"]
    target = root / "usr/lib/locale/en_US.utf8"
    target.parent.mkdir(parents=True)
    localedef = [*loader, sysroot / "usr/bin/localedef", "-i", "en_US", "-f", "UTF-8", target]
    subprocess.run(
        localedef, env={"I18NPATH": str(sysroot / "usr/share/i18n"), "PATH": "/usr/bin"}, check=True
    )
