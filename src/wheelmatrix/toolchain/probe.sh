#!/bin/sh
# Finds the compilers for a toolkit, and prints what they are as KEY=VALUE, for probe.py.
# It is plain sh because an image may have no Python.
#
#   $1  cuda, rocm or cpu
#   $2  the toolkit's version, such as 12.8
#   $3  headers to look for, with spaces between them
#   $4  the newest gcc that will do, or nothing if any will
#   $5  the prefix of a toolchain that wheelmatrix installed, or nothing
#   $6  what the names of that prefix's gcc and g++ start with
#   $7  that prefix's toolkit folder
kind=$1 version=$2 headers=$3 newest_gcc=$4 prefix=$5 triple=$6 toolkit=$7

say() {
    printf '%s=%s\n' "$1" "$2"
}

is_too_new() {
    [ -n "$newest_gcc" ] && [ "$("$1" -dumpversion | cut -d. -f1)" -gt "$newest_gcc" ]
}

find_host_compiler() {
    if [ -n "$prefix" ]; then
        cc=$prefix/bin/$triple-gcc
        cxx=$prefix/bin/$triple-g++
        return
    fi
    cc=$(command -v gcc || command -v cc)
    cxx=$(command -v g++ || command -v c++)

    # nvcc refuses a gcc that is newer than itself, so look for the newest of the older ones.
    major=${newest_gcc:-0}
    while [ "$major" -gt 4 ] && is_too_new "$cxx"; do
        for candidate in "/usr/bin/g++-$major" "/opt/rh/gcc-toolset-$major/root/usr/bin/g++"; do
            if [ -x "$candidate" ]; then
                cxx=$candidate
                cc=$(echo "$candidate" | sed 's/g++/gcc/')
            fi
        done
        major=$((major - 1))
    done
}

is_wanted_version() {
    # From ROCm 7.9 on, HIP's version is no longer that of the release, which this file has.
    if [ "$kind" = rocm ] && [ -f "$home/.info/version" ]; then
        case $(cat "$home/.info/version") in "$version".*) return 0 ;; *) return 1 ;; esac
    fi
    case $about in *"release $version,"* | *"HIP version: $version."*) return 0 ;; esac
    return 1
}

# Takes the first of its arguments that is of the wanted version, and sets $device and $home.
find_device_compiler() {
    for candidate; do
        [ -x "$candidate" ] || continue
        about=$("$candidate" --version 2>/dev/null)
        device=$(readlink -f "$candidate")
        home=${device%/bin/*}
        [ "$home" != "$device" ] || home=/usr
        if is_wanted_version; then
            say device "$device"
            say home "$home"
            say version "$about"
            return 0
        fi
        say other "$about"
    done
    return 1
}

describe_nvcc() {
    say help "$("$device" --help | grep -oE "'sm_[0-9]+[af]?'|--frandom-seed")"
}

# Has hipcc print the clang command that it would run.
describe_hipcc() {
    scratch=$(mktemp -d) # clang leaves folders in TMPDIR.
    command=$(TMPDIR=$scratch HIPCC_VERBOSE=1 "$device" --offload-arch=gfx900 -x hip -c /dev/null -### 2>/dev/null)
    rm -rf "$scratch"
    quoted_clang=$(echo "$command" | sed -n 's/^hipcc-cmd: "\([^"]*clang[^"]*\)".*/\1/p')
    command=$(echo "$command" | tr -d '"')
    say command "$command"
    if [ -x "$quoted_clang" ]; then # Its path may hold spaces.
        say clang "$quoted_clang"
        say llvm "$(readlink -f "$quoted_clang")"
        return
    fi
    for word in $command; do
        case $word in
        /*clang*)
            say clang "$word"
            say llvm "$(readlink -f "$word")"
            return
            ;;
        esac
    done
}

# ROCm 7.9 and 7.10 have them only inside LLVM's folder.
find_device_libraries() {
    for folder in "$home/amdgcn" "$home/lib/llvm/amdgcn"; do
        if [ -d "$folder" ]; then
            say amdgcn "$folder"
            return
        fi
    done
}

find_runtime_library() {
    for folder in "$home"/targets/*/lib "$home/lib64" "$home"/lib/*-linux-gnu "$home/lib"; do
        for file in "$folder"/libcudart.so* "$folder"/libamdhip64.so*; do
            if [ -e "$file" ]; then
                say lib "$folder"
                say files "$(cd "$folder" && echo libcu*.so.* libn[vpc]*.so.*)"
                return
            fi
        done
    done
}

find_headers() {
    for header in $headers; do
        for folder in "$home/include" "$home/include/cccl" "$home"/targets/*/include "$home"/targets/*/include/cccl \
            "$home/extras/CUPTI/include" /usr/include /usr/include/*-linux-gnu /usr/local/include; do
            if [ -e "$folder/$header" ]; then
                say header "$header"
                break
            fi
        done
    done
}

[ -z "$prefix" ] || PATH=$prefix/bin:$PATH
find_host_compiler
say cc "$cc"
say cxx "$cxx"
say gcc "$("$cxx" -dumpversion)"
say about "$("$cxx" --version)"
say libgcc "$("$cxx" -print-libgcc-file-name)"

case $kind in
cuda)
    find_device_compiler "${toolkit:+$toolkit/bin/nvcc}" "$CUDA_HOME/bin/nvcc" "$(command -v nvcc)" \
        "/usr/local/cuda-$version/bin/nvcc" /usr/local/cuda/bin/nvcc /opt/cuda/bin/nvcc || exit 0
    describe_nvcc
    find_runtime_library
    find_headers
    ;;
rocm)
    export HIP_PLATFORM=amd # Without it, hipcc becomes nvcc wherever that is on PATH.
    # From ROCm 7.14 on, AMD's packages install under /opt/rocm/core.
    find_device_compiler "${toolkit:+$toolkit/bin/hipcc}" "$ROCM_PATH/bin/hipcc" "$(command -v hipcc)" \
        /opt/rocm-"$version"*/bin/hipcc /opt/rocm/bin/hipcc \
        /opt/rocm/core-"$version"*/bin/hipcc /opt/rocm/core/bin/hipcc || exit 0
    describe_hipcc
    find_device_libraries
    say entries "$(ls -A "$home/lib")"
    find_runtime_library
    find_headers
    ;;
esac
exit 0
