"""Asking the compilers of a prefix, an image or this machine what they are."""

import re
from collections.abc import Callable

import msgspec

from wheelmatrix import process
from wheelmatrix.errors import UnavailableError
from wheelmatrix.gpu import toolkit_facts
from wheelmatrix.gpu.toolkit import Toolkit

# Plain sh, since an image may have no Python. $1 is the toolkit's kind, $2 its version, $3 a
# conda prefix, and $4 the newest gcc that will do. Of several installed versions, one that fits is taken.
SCRIPT = r"""
say() { key=$1; shift; printf '%s=%s\n' "$key" "$*"; }
if [ -n "$3" ]; then
    PATH="$3/bin:$PATH"
    for cc in "$3"/bin/*-conda-linux-gnu-gcc; do cxx="${cc%gcc}g++"; done
else
    cc=$(command -v gcc || command -v cc); cxx=$(command -v g++ || command -v c++)
fi
n=${4:-0}
while [ "$n" -gt 4 ] && [ "$("$cxx" -dumpversion | cut -d. -f1)" -gt "$4" ]; do
    for place in /usr/bin/g++-$n /opt/rh/gcc-toolset-$n/root/usr/bin/g++; do
        if [ -x "$place" ]; then cxx=$place; cc=$(echo "$place" | sed 's/g++/gcc/'); fi
    done
    n=$((n - 1))
done
say cc "$cc"; say cxx "$cxx"; say gcc "$("$cxx" -dumpversion)"; say about "$("$cxx" --version)"
case $1 in
cuda) name=nvcc; set -- "$2" "${3:+$3/bin/nvcc}" "$CUDA_HOME/bin/nvcc" "$(command -v nvcc)" \
    "/usr/local/cuda-$2/bin/nvcc" /usr/local/cuda/bin/nvcc /opt/cuda/bin/nvcc;;
rocm) name=hipcc; export HIP_PLATFORM=amd; set -- "$2" "${3:+$3/bin/hipcc}" "$ROCM_PATH/bin/hipcc" \
    "$(command -v hipcc)" /opt/rocm-"$2"*/bin/hipcc /opt/rocm/bin/hipcc;;
*) exit 0;;
esac
version=$1; shift
for program; do
    [ -x "$program" ] || continue
    about=$("$program" --version 2>/dev/null)
    case $about in
    *"release $version,"*|*"HIP version: $version."*) break;;
    *) say other "$about"; about=;;
    esac
done
[ -n "$about" ] || exit 0
program=$(readlink -f "$program"); home=${program%/bin/*}
[ "$home" != "$program" ] || home=/usr
say device "$program"; say home "$home"; say version "$about"
if [ $name = nvcc ]; then
    say help "$("$program" --help | grep -oE "'sm_[0-9]+[af]?'|--frandom-seed")"
else
    scratch=$(mktemp -d) && export TMPDIR="$scratch"  # clang leaves folders there
    command=$(HIPCC_VERBOSE=1 "$program" --offload-arch=gfx900 -x hip -c /dev/null -### 2>/dev/null)
    rm -rf "$scratch"
    command=$(echo "$command" | tr -d '"'); say command "$command"
    for word in $command; do
        case $word in /*clang*) say clang "$word"; say llvm "$(readlink -f "$word")"; break;; esac
    done
fi
for folder in "$home"/targets/*/lib "$home/lib64" "$home"/lib/*-linux-gnu "$home/lib"; do
    for file in "$folder"/libcudart.so* "$folder"/libamdhip64.so*; do
        [ -e "$file" ] || continue
        say lib "$folder"; say files "$(cd "$folder" && echo libcu*.so.* libn[vpc]*.so.*)"; exit 0
    done
done
"""
_KEYS = "cc|cxx|gcc|about|other|device|home|version|help|command|clang|llvm|lib|files"


class Compilers(msgspec.Struct, frozen=True, kw_only=True):
    """The programs of a toolchain, by their paths where the build runs."""

    cc: str
    cxx: str
    gcc: int
    device: str = ""
    """nvcc or hipcc."""
    clang: str = ""
    """The compiler behind hipcc."""
    llvm: str = ""
    """The folder that holds that compiler's ``bin`` and ``lib``."""
    clang_flags: tuple[str, ...] = ()
    """What hipcc tells it about where ROCm lies."""
    home: str = ""
    library_dir: str = ""
    libraries: tuple[str, ...] = ()
    archs: tuple[str, ...] = ()
    """What nvcc says that it takes."""
    seeded: bool = False
    about: str = ""
    """Their versions, for people."""


def probe(
    run: Callable[[list[str]], process.Result], toolkit: Toolkit, where: str, prefix: str = ""
) -> Compilers:
    """The compilers for a toolkit in the place where ``run`` runs commands."""
    newest_gcc = str(toolkit_facts.max_gcc(toolkit)) if toolkit.kind == "cuda" and not prefix else ""
    result = run(["sh", "-c", SCRIPT, "probe", toolkit.kind, toolkit.version, prefix, newest_gcc])
    pairs = re.findall(rf"^({_KEYS})=(.*?)(?=^(?:{_KEYS})=|\Z)", result.output, re.MULTILINE | re.DOTALL)
    found = {key: value.strip() for key, value in pairs}
    if not found:
        raise UnavailableError(f"cannot run a shell in {where}: {result.errors.strip()[-400:]}")
    if toolkit.kind != "cpu" and "device" not in found:
        others = {release(value) for key, value in pairs if key == "other"} - {""}
        program = "nvcc" if toolkit.kind == "cuda" else "hipcc"
        raise UnavailableError(
            f"needs {program} of {toolkit.title}, and {where} has {', '.join(sorted(others)) or 'none'}",
            f"install {toolkit.title}, or name an image that has it with `image:`",
        )
    if not found["cxx"] or not found["cc"]:
        raise UnavailableError(f"needs gcc and g++, and {where} lacks them", "install them there")
    command = found.get("command", "").split()
    return Compilers(
        cc=found["cc"],
        cxx=found["cxx"],
        gcc=int(re.match(r"\d*", found["gcc"])[0] or 0),  # type: ignore[index]
        device=found.get("device", ""),
        clang=found.get("clang", ""),
        llvm=found.get("llvm", "").rpartition("/bin/")[0],
        clang_flags=tuple(word for word in command if re.match("--(rocm-path|hip-[a-z-]+)=", word)),
        home=found.get("home", ""),
        library_dir=found.get("lib", ""),
        libraries=tuple(name for name in found.get("files", "").split() if "*" not in name),
        archs=tuple(sorted(set(re.findall(r"sm_\d+[af]?", found.get("help", ""))))),
        seeded="--frandom-seed" in found.get("help", ""),
        about=", ".join(filter(None, (release(found.get("version", "")), found["about"].split("\n")[0]))),
    )


def release(version_text: str) -> str:
    """The name and version in what nvcc or hipcc prints for --version."""
    if found := re.search(r"release [\d.]+, V([\d.]+)", version_text):
        return f"nvcc {found[1]}"
    found = re.search(r"HIP version: ([\d.]+)", version_text)
    return f"hipcc {found[1]}" if found else ""
