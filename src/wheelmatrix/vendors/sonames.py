"""The names of the shared libraries that belong to drivers, toolkits and torch.

Each is a glob of what stands between ``lib`` and ``.so``. None is a bare prefix that could take in a
stranger, as ``roc*`` would RocksDB.
"""

import fnmatch
import functools
import posixpath
import re
from collections.abc import Iterable

NVIDIA_DRIVER = ("cuda", "nvidia-*", "nvcuvid", "nvoptix")
AMD_DRIVER = ("drm_amdgpu",)
CUDA = {
    "cudart": "cuda-runtime",
    "cublas": "cublas",
    "cublasLt": "cublas",
    "nvblas": "cublas",
    "cufft": "cufft",
    "cufftw": "cufft",
    "curand": "curand",
    "cusolver": "cusolver",
    "cusolverMg": "cusolver",
    "cusparse": "cusparse",
    "cusparseLt": "cusparselt",
    "cufile": "cufile",
    "cufile_rdma": "cufile",
    "nvrtc": "cuda-nvrtc",
    "nvrtc-builtins": "cuda-nvrtc",
    "nvJitLink": "nvjitlink",
    "nvfatbin": "nvfatbin",
    "nvjpeg": "nvjpeg",
    "nvToolsExt": "nvtx",
    "nppc": "npp",
    "nppi*": "npp",
    "npps": "npp",
    "cupti": "cuda-cupti",
    "cudnn": "cudnn",
    "cudnn_*": "cudnn",
    "nccl": "nccl",
}
"""Each with the name of NVIDIA's wheel that holds it."""
OTHER_NVIDIA = (
    "cublasmp", "cudensitymat", "cudss", "cufftMp", "cusolverMp", "custatevec", "cutensor", "cutensorMg",
    "cutensornet", "nvcomp", "nvinfer", "nvinfer_*", "nvjpeg2k", "nvshmem_host", "nvtiff", "tensorrt_rtx",
    "checkpoint", "nvperf_host", "nvperf_target",
)  # fmt: skip
"""NVIDIA's libraries from outside the toolkit, and those that come with CUPTI."""
ROCM = (
    "amdhip64", "amd_comgr", "amd_smi", "hsa-runtime64", "hsa-amd-*", "hsakmt", "MIOpen", "rccl",
    "hipblas", "hipfft", "hiprand", "hipsolver", "hipsparse",
    "rocblas", "rocfft", "rocrand", "rocsolver", "rocsparse",
    "hipblaslt", "hipfftw", "hiprtc", "hiprtc-builtins", "hipsparselt", "hiptensor",
    "rocalution*", "rocdecode", "rocfft-device-*", "rocjpeg", "rocm-*", "rocm_*", "rocprofiler*",
    "rocroller", "roctracer64", "roctx64",
)  # fmt: skip
OPENMP = ("gomp", "omp", "iomp5")
TORCH = (
    "torch", "torch_cpu", "torch_cuda*", "torch_global_deps", "torch_hip", "torch_nvshmem", "torch_python",
    "c10", "c10_cuda", "c10_hip", "caffe2_nvrtc",
)  # fmt: skip

# auditwheel adds a hash to the name of a library that it vendors.
_LINUX_NAME = re.compile(r"lib(.+?)(?:-[0-9a-f]{8})*\.so(?:\..*)?")
# On Windows libcublas.so.12 is cublas64_12.dll, and delvewheel adds a hash. Static ones end in _static.a.
_OTHER_NAME = re.compile(r"(.+?)(?:64)?(?:_\d+)*(?:-[0-9a-f]{32})?\.dll|lib(.+?)(?:_static)?\.a")
_CUDA_SYMBOL = re.compile(
    rb"_{0,2}(cuda|cublas|cudnn|cufft|cufile|cupti|curand|cusolver|cusparse|nccl|nvJitLink|nvjpeg|nvrtc)[A-Z]"
)


def globs(names: Iterable[str]) -> tuple[str, ...]:
    """Patterns of the files of these libraries."""
    return tuple(f"lib{name}.so*" for name in names)


def find(path: str, names: Iterable[str]) -> str:
    """Which of these names a shared library has, vendored or not; empty if none."""
    file = _LINUX_NAME.fullmatch(posixpath.basename(path))
    if file is None:
        return ""
    for name in names:
        if fnmatch.fnmatchcase(file[1], name):
            return name
    return ""


def is_vendored(member: str) -> bool:
    """Whether a wheel's member lies where auditwheel puts other people's libraries."""
    *folders, _file = member.split("/")
    return any(folder.endswith(".libs") for folder in folders)


def without_hash(path: str) -> str:
    """A vendored library's path, with the name that it had before auditwheel copied it."""
    return re.sub(r"(?:-[0-9a-f]{8})+(?=\.[^/]*$)", "", path)


def original_name(path: str) -> str:
    """A library's file name, as it was before auditwheel copied it."""
    return without_hash(posixpath.basename(path))


def has_torch(paths: Iterable[str]) -> bool:
    """Whether one of these files is a library of torch's."""
    return any(find(path, TORCH) for path in paths)


@functools.lru_cache(maxsize=1 << 14)
def is_vendors(path: str) -> bool:
    """Whether a file is one of NVIDIA's or AMD's own libraries, in its form for Linux or for Windows."""
    other = _OTHER_NAME.fullmatch(posixpath.basename(path))
    linux_name = f"lib{other[1] or other[2]}.so" if other else path
    name = find(linux_name, (*CUDA, *OTHER_NVIDIA, *ROCM))
    # AMD's libraries of these two names hold no kernels, and a project may well call its own so.
    return name not in ("", "rocm-*", "rocm_*")


def rocm_major(soname: str) -> int:
    """The major version of ROCm whose HIP runtime has this name; 0 for any other library."""
    runtime = re.fullmatch(r"libamdhip64\.so\.(\d{1,3})", soname)
    return int(runtime[1]) if runtime else 0


def may_be_for_gpus(path: str) -> bool:
    """Whether a library is a vendor's, or has a name such as libtorch_cuda.so."""
    return is_vendors(path) or "cuda" in path or "hip" in path


def cuda_library_of(symbol: bytes) -> str:
    """The start of the name of the CUDA library that defines a symbol, such as ``libcublas``; else empty."""
    prefix = _CUDA_SYMBOL.match(symbol)
    if prefix is None:
        return ""
    name = prefix[1].decode()
    return "libcudart" if name == "cuda" else f"lib{name}"
