"""Synthetic GPU code, libraries and wheels, made with no compiler. None of it can be loaded or run.

gpu_wheel(tmp_path, "sm_80", "compute_80")
wheel(tmp_path, {"demo/_a.so": library(fatbin("sm_90"), fatbin("sm_75", kernels=False))})
"""

import base64
import hashlib
import random
import struct
import zipfile
import zlib

import lz4.block
import zstandard

from wheelmatrix.gpu import archs

TAG = "cp312-cp312-manylinux_2_28_x86_64"
PROGBITS, STRTAB, DYNAMIC, NOTE, NOBITS = 1, 3, 6, 7, 8
ALLOC, CODE = 2, 6
BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"


def pad(data, alignment):
    return data + bytes(-len(data) % alignment)


def noise(seed, size):
    return random.Random(str(seed)).randbytes(size)


def elf(sections, *, machine=62, abi=0, version=1, flags=0, stack=None):
    """A 64-bit ELF file of (name, type, flags, bytes). With ``stack`` flags it has segments too."""
    names = b"\0" + b"".join(name.encode() + b"\0" for name, *_ in sections) + b".shstrtab\0"
    body, table, dynamic = bytearray(256), bytearray(64), (0, 0)
    for name, kind, section_flags, data in [*sections, (".shstrtab", STRTAB, 0, names)]:
        at = names.index(b"\0" + name.encode() + b"\0") + 1
        table += struct.pack(
            "<IIQQQQIIQQ", at, kind, section_flags, len(body), len(body), len(data), 0, 0, 8, 0
        )
        dynamic = (len(body), len(data)) if kind == DYNAMIC else dynamic
        body += b"" if kind == NOBITS else pad(data, 8)
    segments = [] if stack is None else [(1, 5, 0, len(body)), (2, 6, *dynamic), (0x6474E551, stack, 0, 0)]
    count = len(table) // 64
    head = struct.pack("<4s5B7xHHIQ", b"\x7fELF", 2, 1, 1, 0, abi, 3, machine, version, 0)
    head += struct.pack("<QQI6H", 64, len(body), flags, 64, 56, len(segments), 64, count, count - 1)
    for kind, segment_flags, offset, size in segments:
        head += struct.pack("<II6Q", kind, segment_flags, offset, offset, offset, size, size, 8)
    body[: len(head)] = head
    return bytes(body + table)


def cubin(arch, *, kernels=True, toolkit="12.8", size=64):
    _, number, suffix = archs.parse(arch)
    code = [(".text.kernel", PROGBITS, CODE, noise(arch, size))] if kernels else []
    flags = number | (0x800 if suffix == "a" else 0)
    return elf(code, machine=190, abi=7, version=int(toolkit.replace(".", "")), flags=flags)


def code_object(arch, *, kernels=True, size=64, flags=0):
    return elf([(".text", PROGBITS, CODE, noise(arch, size * kernels))], machine=224, abi=2, flags=flags)


def entry(arch, *, kernels=True, toolkit="12.8", isa="8.7", compression="", size=64, kind=None, payload=None):
    """One fatbin entry. ``kind=8`` makes it LTO IR."""
    form, number, suffix = archs.parse(arch)
    if payload is None and form == "sm":
        payload = cubin(arch, kernels=kernels, toolkit=toolkit, size=size)
    elif payload is None:
        payload = (
            f".version {isa}\n.target sm_{number}{suffix}\n{'.entry kernel() {}' * kernels}\n\0".encode()
        )
    stored, flags = payload, 0x11 | {"": 0, "a": 0x100000, "f": 0x200000}[suffix]
    if compression == "lz4":
        stored, flags = lz4.block.compress(payload, store_size=False), flags | 0x2000
    elif compression == "zstd":
        stored, flags = zstandard.compress(payload), flags | 0x8000
    major, minor = (1, 7) if form == "sm" else map(int, isa.split("."))
    packed, unpacked = (len(stored), len(payload)) if compression else (0, 0)
    stored = pad(stored, 8)
    head = struct.pack("<HHIQI", kind or (2 if form == "sm" else 1), 0x101, 64, len(stored), packed)
    return head + struct.pack("<4xHHI8xQ8xQ", minor, major, number, flags, unpacked) + stored


def fatbin(*images, **options):
    """A CUDA container. Each image is an arch, made with the options of ``entry``, or an entry's bytes."""
    body = b"".join(image if isinstance(image, bytes) else entry(image, **options) for image in images)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def bundle(*targets, compression="", version=3, **options):
    """A HIP bundle, plain or compressed (``zstd``, ``zlib``)."""
    objects = {b"host-x86_64-unknown-linux": b""}
    objects |= {f"hipv4-amdgcn-amd-amdhsa--{t}".encode(): code_object(t, **options) for t in targets}
    table, body = BUNDLE_MAGIC + struct.pack("<Q", len(objects)), b""
    for name, data in objects.items():
        body = pad(body, 4096)
        table += struct.pack("<QQQ", 4096 + len(body), len(data), len(name)) + name
        body += data
    plain = pad(table, 4096) + body
    return compressed_bundle(plain, compression, version) if compression else plain


def compressed_bundle(plain, compression="zstd", version=3):
    data = zstandard.compress(plain) if compression == "zstd" else zlib.compress(plain)
    layout, total = {1: ("<I", []), 2: ("<II", [24 + len(data)]), 3: ("<QQ", [32 + len(data)])}[version]
    head = (
        b"CCOB" + struct.pack("<HH", version, compression == "zstd") + struct.pack(layout, *total, len(plain))
    )
    return head + hashlib.md5(plain).digest()[:8] + data


def library(
    *containers,
    relocatable=(),
    data=b"",
    sections=(),
    needed=(),
    soname="",
    rpath="",
    versions=(),
    machine=62,
    executable_stack=False,
):
    """A shared library with these fatbins and bundles; ``data`` is its .rodata."""
    strings, tags = bytearray(b"\0"), []

    def string(value):
        strings.extend(value.encode() + b"\0")
        return len(strings) - len(value.encode()) - 1

    for tag, values in ((1, needed), (14, [soname]), (29, [rpath])):
        tags += [(tag, string(value)) for value in values if value]
    verneed = struct.pack("<HHIII", 1, len(versions), string("libc.so.6"), 16, 0)
    for index, name in enumerate(versions, 1):
        verneed += struct.pack("<IHHII", 0, 0, index + 1, string(name), 16 * (index < len(versions)))
    tags += [(5, 256 + len(verneed)), *([(0x6FFFFFFE, 256)] if versions else []), (0, 0)]
    cuda = [c for c in containers if c.startswith(b"\x50\xed")]
    hip = [pad(c, 4096) for c in containers if not c.startswith(b"\x50\xed")]
    held = {".nv_fatbin": cuda, "__nv_relfatbin": relocatable, ".hip_fatbin": hip, ".rodata": [data]}
    return elf(
        [
            (".gnu.version_r", 0x6FFFFFFE, ALLOC, verneed),
            (".dynstr", STRTAB, ALLOC, bytes(strings)),
            (".dynamic", DYNAMIC, ALLOC, b"".join(struct.pack("<QQ", *tag) for tag in tags)),
            *((name, PROGBITS, ALLOC, b"".join(parts)) for name, parts in held.items() if any(parts)),
            *sections,
        ],
        machine=machine,
        stack=7 if executable_stack else 6,
    )


def static_archive(*objects):
    members = (f"{f'{i}.o/':<48}{len(data):<10}`\n".encode() + pad(data, 2) for i, data in enumerate(objects))
    return b"!<arch>\n" + b"".join(members)


def record_hash(data):
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


def wheel(folder, files, *, name="demo", version="1.0", tag=TAG, requires=(), metadata=None):
    """An installable wheel of these files (name to bytes or text)."""
    stem = f"{name.replace('-', '_')}-{version}"
    headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    headers += [f"Requires-Dist: {requirement}" for requirement in requires]
    files = {
        **files,
        f"{stem}.dist-info/METADATA": metadata or "\n".join(headers) + "\n",
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    files = {member: data.encode() if isinstance(data, str) else data for member, data in files.items()}
    record = "".join(f"{member},{record_hash(data)},{len(data)}\n" for member, data in files.items())
    files[f"{stem}.dist-info/RECORD"] = f"{record}{stem}.dist-info/RECORD,,\n".encode()
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stem}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in files.items():
            info = zipfile.ZipInfo(member, (2024, 1, 1, 0, 0, 0))
            info.external_attr = (0o100755 if ".so" in member else 0o100644) << 16
            archive.writestr(info, data, zipfile.ZIP_DEFLATED, 1)
    return path


def gpu_wheel(folder, *images, name="demo", **options):
    """A wheel whose one library, ``NAME/_kernels.so``, holds these NVIDIA or AMD archs."""
    package = name.replace("-", "_")
    container = (bundle if images[0].startswith("gfx") else fatbin)(*images)
    files = {f"{package}/__init__.py": "", f"{package}/_kernels.so": library(container)}
    return wheel(folder, files, name=name, **options)
