"""`toolchain: pip` for ROCm, against an index on loopback.

Its wheels are laid out as ROCm/TheRock lays out AMD's, and hold the real clang and headers of our ROCm 6.4.
Their libraries are that toolchain's stubs, and their hipcc is a script that finds clang as AMD's does.
"""

import hashlib
import io
import os
import tarfile
import zipfile
from pathlib import Path

import pytest
from support.projects import KERNEL, Project, extension, import_evidence, statuses, unpacked, vendor_archs
from support.servers import file_server
from support.tools import wheelmatrix_json

from wheelmatrix.engine.local import LocalEngine
from wheelmatrix.planning import planner
from wheelmatrix.source import reader
from wheelmatrix.toolchain.lockfile import Pins
from wheelmatrix.toolchain.toolchains import Toolchains
from wheelmatrix.util import store

VERSION = "7.14.0"
LLVM_PROGRAMS = ("clang", "clang++", "clang-offload-bundler", "ld.lld", "lld", "llvm-objcopy")
LLVM_LIBRARIES = ("LLVM", "clang-cpp", "stdc++", "gcc_s", "xml2", "z", "zstd", "iconv", "icu*", "lzma")
USES_HIPBLAS = """
#include <hipblas/hipblas.h>
extern "C" int create(hipblasHandle_t *handle) { return hipblasCreate(handle); }
"""


def rocm_6_4(folder):
    project = Project(folder, {}).matrix({"rocm": "6.4", "archs": ["gfx942"], "libraries": ["hipblas"]})
    (cell,) = planner.plan(project.folder).cells
    toolchain = Toolchains(Pins(), use_machine=False).get(cell, reader.read(project.folder), LocalEngine())
    return toolchain.mounts["toolchain"]


def files_below(folder, under):
    return {f"{under}/{path.relative_to(folder)}": path for path in folder.rglob("*") if path.is_file()}


def core_files(prefix):
    files = {f"lib/llvm/bin/{name}": prefix / "bin" / name for name in LLVM_PROGRAMS}
    for name in LLVM_LIBRARIES:
        # The loader asks for one name of each, and a wheel holds no links.
        for path in prefix.glob(f"lib/lib{name}.so.*"):
            if path.is_symlink() or "LLVM" in name or "clang" in name or path.name == "libgcc_s.so.1":
                files[f"lib/llvm/lib/{path.name}"] = path
    for name, path in files_below(prefix / "lib/clang", "lib/llvm/lib/clang").items():
        if any(part in name for part in ("/include/", "builtins", "clang_rt.crt")):
            files[name] = path
    files |= files_below(prefix / "lib/amdgcn", "lib/llvm/amdgcn")
    files |= files_below(prefix / "rocm/share/hip", "share/hip")
    files["lib/libamdhip64.so.6"] = prefix / "rocm/lib/libamdhip64.so.6"

    hipcc = (prefix / "rocm/bin/hipcc").read_text()
    hipcc = hipcc.replace('$(dirname "$rocm")/bin/clang++', "${ROCM_PATH:-$rocm}/lib/llvm/bin/clang++")
    hipcc = hipcc.replace("set -- -Wno-unused", 'set -- "--rocm-path=${ROCM_PATH:-$rocm}" -Wno-unused')
    return files | {
        "bin/hipcc": hipcc.encode(),
        "bin/hipconfig": prefix / "rocm/bin/hipconfig",
        ".info/version": f"{VERSION}\n".encode(),
    }


def devel_archive(prefix, others):
    """The headers, and a link to each file of the other wheels."""
    links = {"llvm": "lib/llvm"}  # Before ROCm 7.11, no link leads to the device libraries.
    links |= {"lib/libamdhip64.so": "libamdhip64.so.6", "lib/libhipblas.so": "libhipblas.so.2"}
    for package, names in others.items():
        links |= {name: os.path.relpath(f"/{package}/{name}", Path("/devel", name).parent) for name in names}

    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.add(prefix / "rocm/include", "_rocm_sdk_devel/include")
        for name, target in links.items():
            link = tarfile.TarInfo(f"_rocm_sdk_devel/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)
    return buffer.getvalue()


def add_wheel(index, project, package, files):
    stem = f"{project.replace('-', '_')}-{VERSION}"
    metadata = {
        "METADATA": f"Metadata-Version: 2.1\nName: {project}\nVersion: {VERSION}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-linux_x86_64\n",
        "RECORD": "",
    }
    members = {f"{package}/{name}": content for name, content in files.items()}
    members |= {f"{stem}.dist-info/{name}": text.encode() for name, text in metadata.items()}
    wheel = index / project / f"{stem}-py3-none-linux_x86_64.whl"
    wheel.parent.mkdir(parents=True)
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in members.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100755 << 16
            archive.writestr(entry, content if isinstance(content, bytes) else content.read_bytes())
    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    (wheel.parent / "index.html").write_text(f'<a href="{wheel.name}#sha256={digest}">{wheel.name}</a>')


@pytest.fixture
def index(tmp_path):
    prefix = rocm_6_4(tmp_path / "source")
    core = core_files(prefix)
    libraries = {"lib/libhipblas.so.2": prefix / "rocm/lib/libhipblas.so.2"}
    devel = devel_archive(prefix, {"_rocm_sdk_core": core, "_rocm_sdk_libraries": libraries})
    folder = tmp_path / "index"
    add_wheel(folder, "rocm-sdk-core", "_rocm_sdk_core", core)
    add_wheel(folder, "rocm-sdk-libraries", "_rocm_sdk_libraries", libraries)
    add_wheel(folder, "rocm-sdk-devel", "rocm_sdk_devel", {"_devel.tar": devel})
    with file_server(folder) as server:
        yield f"http://user:sesame-street@127.0.0.1:{server.server_port}/"


@pytest.fixture
def env(tmp_path):
    """A cache of its own keeps these wheels out of the user's. It shares conda's downloads."""
    (tmp_path / "cache/downloads").mkdir(parents=True)
    for part in ("conda", "repodata", "solves"):
        (tmp_path / "cache/downloads" / part).symlink_to(store.cache_dir() / "downloads" / part)
    return {"WHEELMATRIX_CACHE_DIR": str(tmp_path / "cache")}


def test_by_default_amds_wheels_build_a_wheel_that_does_not_depend_on_them(tmp_path, index, env):
    project = Project(tmp_path, {"k.cu": KERNEL})
    project.matrix({"rocm": "7.14", "archs": ["gfx942"]}, toolchain_index=index).build(env=env)

    (record,) = project.manifest["wheels"]
    assert record["provenance"]["toolchain"] == "pip"
    assert import_evidence(record)["reason"] == "with libamdhip64.so.6 from AMD's wheels"
    assert "rocm-sdk" not in next(unpacked(project.wheels[0]).glob("*.dist-info/METADATA")).read_text()


def test_a_wheel_is_built_with_amds_wheels_and_depends_on_them(tmp_path, index, env):
    project = Project(tmp_path, {"k.cu": KERNEL + USES_HIPBLAS}, flags=["-lhipblas"])
    build = {"rocm": "7.14", "archs": ["gfx942"], "libraries": ["hipblas"]}
    project.matrix(build, toolchain="pip", toolchain_index=index)
    lock = wheelmatrix_json("lock", "-f", project.folder / "matrix.yaml", env=env)
    project.build("--locked", env=env)

    (wheel,) = project.wheels
    (record,) = project.manifest["wheels"]
    assert (vendor_archs(wheel), statuses(record)["import"]) == ({"gfx942"}, "passed")
    assert wheel.name.endswith("manylinux_2_28_x86_64.whl")
    metadata = next(unpacked(wheel).glob("*.dist-info/METADATA")).read_text()
    assert "Requires-Dist: rocm-sdk-core==7.14.*" in metadata
    assert "Requires-Dist: rocm-sdk-libraries==7.14.*" in metadata
    assert b"$ORIGIN/_rocm_sdk_core/lib" in extension(wheel).read_bytes()
    assert import_evidence(record)["reason"] == "with libamdhip64.so.6 from AMD's wheels"
    assert "sesame" not in str(lock) + str(project.manifest) + project.log()
