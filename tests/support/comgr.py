"""AMD's code object manager, by which the HIP runtime finds a GPU's code in a bundle. It needs no GPU.

This is Debian 14's, of ROCm 7.0: conda-forge's is older than generic targets. It needs Debian 14's glibc,
so this file runs as a script under that one's loader.
"""

import ctypes
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

TRIPLE = "amdgcn-amd-amdhsa--"
_EXECUTABLE, _FATBIN, _OBJECT_BUNDLE = 0x8, 0x10, 0x14
_UNBUNDLE = 0xF


def code_objects(bundle, targets):
    """The SHA-256 of the code object that comgr takes from a bundle's file for each target that has one."""
    folder = _installed() / "usr/lib/x86_64-linux-gnu"
    python = [folder / "ld-linux-x86-64.so.2", "--library-path", folder, sys.executable, "-I"]
    argv = [*python, __file__, folder / "libamd_comgr.so.3", bundle, *targets]
    # With its cache on, this build gives one compressed bundle's code for another, sliced or not.
    return json.loads(subprocess.check_output(argv, env={**os.environ, "AMD_COMGR_CACHE": "0"}))


def _installed():
    from wheelmatrix.toolchain import debian
    from wheelmatrix.util import store

    hashes = json.loads((Path(__file__).parents[1] / "data/comgr-packages.json").read_text())
    snapshot = debian.rocm_releases()["6.4"].snapshot

    def unpack(folder):
        for file, sha256 in hashes.items():
            path = debian.download(debian.DebianPackage(file, sha256), snapshot, offline=False)
            with debian.contents(path) as archive:
                archive.extractall(folder, filter="tar")

    return store.cached_folder("toolchains", f"test-comgr-{store.digest(hashes)[:12]}", unpack)


class _Query(ctypes.Structure):
    _fields_ = (("isa", ctypes.c_char_p), ("size", ctypes.c_size_t), ("offset", ctypes.c_uint64))


class _Comgr:
    def __init__(self, path):
        self._library = ctypes.CDLL(path)

    def call(self, function, *arguments):
        status = getattr(self._library, f"amd_comgr_{function}")(*arguments)
        assert status == 0, f"amd_comgr_{function} gave {status}"

    def result(self, function, *arguments):
        """What a function writes to its last argument: a handle or a size."""
        value = ctypes.c_uint64()
        self.call(function, *arguments, ctypes.byref(value))
        return value

    def data(self, kind, content):
        data = self.result("create_data", kind)
        self.call("set_data", data, ctypes.c_size_t(len(content)), content)
        self.call("set_data_name", data, b"bundle")
        return data

    def look_up(self, bundle, target):
        """The runtime's way into a plain bundle."""
        query = _Query(f"{TRIPLE}{target}".encode())
        self.call("lookup_code_object", self.data(_FATBIN, bundle), ctypes.byref(query), ctypes.c_size_t(1))
        return bundle[query.offset : query.offset + query.size]

    def unbundle(self, bundle, target):
        """The runtime's way into a compressed bundle. It passes just as many bytes as the header states."""
        bundle = bundle[: int.from_bytes(bundle[8:12], "little")]
        inputs, outputs = self.result("create_data_set"), self.result("create_data_set")
        self.call("data_set_add", inputs, self.data(_OBJECT_BUNDLE, bundle))
        action = self.result("create_action_info")
        entry = ctypes.c_char_p(f"hipv4-{TRIPLE}{target}".encode())
        self.call("action_info_set_bundle_entry_ids", action, ctypes.byref(entry), ctypes.c_size_t(1))
        self.call("do_action", _UNBUNDLE, action, inputs, outputs)

        data = self.result("action_data_get_data", outputs, _EXECUTABLE, ctypes.c_size_t(0))
        size = ctypes.c_size_t()
        self.call("get_data", data, ctypes.byref(size), None)
        content = ctypes.create_string_buffer(size.value)
        self.call("get_data", data, ctypes.byref(size), content)
        return content.raw


def _main(library, path, *targets):
    comgr = _Comgr(library)
    bundle = Path(path).read_bytes()
    find = comgr.unbundle if bundle.startswith(b"CCOB") else comgr.look_up
    found = {target: find(bundle, target) for target in targets}
    print(json.dumps({target: hashlib.sha256(code).hexdigest() for target, code in found.items() if code}))


if __name__ == "__main__":
    _main(*sys.argv[1:])
