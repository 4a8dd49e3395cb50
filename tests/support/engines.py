"""Real container engines, ROCm, and Debian images made without a registry."""

import functools
import os
import subprocess
import tempfile

from support import stock_image
from support.tools import ROOT, lacking, need
from wheelmatrix.util import store


def need_engine(name):
    need(name)
    if subprocess.run([name, "info"], capture_output=True).returncode:
        lacking(f"{name} does not answer")
    stock_image.provide(name)
    return name


def need_rocm():
    need("clang-offload-bundler-15")
    env = {**os.environ, "HIP_PLATFORM": "amd"}
    version = subprocess.run([need("hipcc"), "--version"], capture_output=True, text=True, env=env).stdout
    if "HIP version: 5.2" not in version:
        lacking("hipcc is not that of ROCm 5.2")


@functools.cache
def debian_image(suite, name, packages):
    """An image of a Debian release with these packages and no Python, from the project's own recipe."""
    need_engine("docker")
    base, image = f"wheelmatrix-test/debian:{suite}", f"wheelmatrix-test/{name}"
    with store.locked(store.cache_dir() / "locks" / f"test-image-{suite}.lock"):
        if not _exists(image) and not _exists(base):
            if os.getuid():
                lacking("debootstrap needs root")
            with tempfile.TemporaryDirectory() as root:
                subprocess.run([need("debootstrap"), "--variant=minbase", suite, root], check=True)
                subprocess.run(f"tar -C {root} -c . | docker import - {base}", shell=True, check=True)
        if not _exists(image):
            arguments = [f"--build-arg=BASE={base}", f"--build-arg=PACKAGES={packages}", f"--tag={image}"]
            recipe = ["--file=docker/debian.Dockerfile", "docker"]
            subprocess.run(["docker", "build", "--network=host", *arguments, *recipe], cwd=ROOT, check=True)
    return image


def bootstrapped_image(suite, name, packages):
    """An image of a Debian suite that is newer than this machine, with its packages installed from here."""
    need_engine("docker")
    image = f"wheelmatrix-test/{name}"
    with store.locked(store.cache_dir() / "locks" / f"test-image-{suite}.lock"):
        if _exists(image):
            return image
        if os.getuid():
            lacking("debootstrap needs root")
        with tempfile.TemporaryDirectory() as root:
            # An older debootstrap has no script by the suite's name, and every suite's is that of sid.
            source = ["http://deb.debian.org/debian", "/usr/share/debootstrap/scripts/sid"]
            options = ["--variant=minbase", f"--include={','.join(packages)}"]
            subprocess.run([need("debootstrap"), *options, suite, root, *source], check=True)
            pack = f"tar -C {root} --exclude='*.deb' -c . | docker import - {image}"
            subprocess.run(pack, shell=True, check=True)
    return image


def _exists(image):
    return subprocess.run(["docker", "image", "inspect", image], capture_output=True).returncode == 0
