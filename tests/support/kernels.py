"""A kernel that is heavy enough for its code to be reused, and ways to change the header that it includes."""

from support import shims
from wheelmatrix.cache import store

HEADER = """
struct Pair { int first; short second; };
constexpr float scale = 10.0000105f;
enum class Mode { plain, fast };
__device__ inline int twice(int x) { return 2 * x; }
template <typename T> struct Traits { static constexpr int size = sizeof(T); };
__device__ int offset = 3;
__device__ int untouched = 1;
typedef unsigned char Byte;
#define PARAMETER const
#define KERNEL __global__
"""
SOURCE = """
#include <outside.h>
extern "C" KERNEL void kernel(PARAMETER Pair pair, volatile int *out, Byte *bytes, Mode mode) {
    if (mode == Mode::fast) *out = twice(pair.first) * scale + offset + Traits<Pair>::size + *bytes;
    *(const Pair *volatile *)out = &pair;
#pragma unroll
    for (int i = 0; i < 2500; i++) asm volatile("// enough PTX for reuse to pay");
}
"""
# Each is what a kernel can see, with the text of the header before and after.
VISIBLE = {
    "a layout": ("int first; short second;", "short second; int first;"),
    "a constant": ("10.0000105f", "10.0000114f"),
    "an enum": ("plain, fast", "fast, plain"),
    "an inline body": ("2 * x", "3 * x"),
    "a template": ("sizeof(T)", "alignof(T)"),
    "a device variable": ("offset = 3", "offset = 4"),
    "an attribute": ("PARAMETER const", "PARAMETER const __grid_constant__"),
}
MORE_VISIBLE = {
    "an unused device variable": ("untouched = 1", "untouched = 2"),
    "a typedef": ("unsigned char Byte", "signed char Byte"),
    "packing": ("struct Pair", "#pragma pack(1)\nstruct Pair"),
    "packed": ("struct Pair", "struct __attribute__((packed)) Pair"),
    "alignment": ("struct Pair", "struct alignas(16) Pair"),
    "a mode": ("unsigned char Byte", "unsigned char __attribute__((mode(SI))) Byte"),
    "an enum's type": ("class Mode", "class Mode : char"),
    "noinline": ("inline int twice", "__noinline__ int twice"),
    "launch bounds": ("KERNEL __global__", "KERNEL __global__ __launch_bounds__(64)"),
    "a register limit": ("KERNEL __global__", "KERNEL __global__ __maxnreg__(24)"),
    "a memory space": ("__device__ int offset", "__constant__ int offset"),
    "managed memory": ("__device__ int offset", "__managed__ int offset"),
    "a branch hint": ("return 2 * x;", "if (x) [[unlikely]] return 2 * x; return 0;"),
    "another kernel": ("typedef", "__global__ void other() {}\ntypedef"),
}
INVISIBLE = """
#include <unistd.h>
struct Unused { double values[3]; enum { one, two } kind; };
[[nodiscard]] inline int on_the_host() { static Unused unused; return unused.kind; }
"""


def compile_with(parent, name, header, version="13.0", flags="", source=SOURCE, **settings):
    """Compile the kernel in a job of its own. Returns the object, and whether device code was reused."""
    settings.setdefault("device_code_folder", str(parent / "device-code"))
    files = {"k.cu": source, parent / "shared/outside.h": header}
    job = shims.Job(parent, name, files, **shims.cuda(version, settings.pop("archs", ["sm_80"])), **settings)
    job.run(f"MAX_JOBS=2 nvcc -std=c++20 {flags} -I{parent}/shared -c k.cu -o k.o")
    (record,) = job.records
    return (job.project / "k.o").read_bytes(), record.reused_device_code


def compile_on(parent, cores, version, flags=""):
    """The kernel's object for two archs, from an empty cache. nvcc must have used several cores if given."""
    store.remove(parent / "objects")
    toolkit = shims.cuda(version, ["sm_80", "sm_90", "compute_90"])
    spy = parent / "nvcc"
    spy.write_text(f'#!/bin/sh\necho "$*" > last-call\nexec {toolkit["compilers"]["nvcc"]} "$@"\n')
    spy.chmod(0o755)
    toolkit["compilers"]["nvcc"] = str(spy)

    job = shims.Job(parent, files={"k.cu": SOURCE, "outside.h": HEADER}, **toolkit)
    job.run("touch --date=@0 k.cu outside.h")  # A line table holds the time of each source.
    job.run(f"MAX_JOBS={cores} nvcc {flags} -I. -c k.cu -o k.o")
    assert ("--threads=" in (job.project / "last-call").read_text()) == (cores > 1)
    return (job.project / "k.o").read_bytes()
