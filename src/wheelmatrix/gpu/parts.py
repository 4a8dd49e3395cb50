"""The optional parts of the CUDA toolkit, under the names that a matrix's ``libraries`` takes."""

import re

_BY_START = {
    **{name: name for name in ("cublas", "cufft", "curand", "cusolver", "cusparselt", "cusparse", "cufile")},
    **{name: name for name in ("cudnn", "cupti", "cutensor", "nccl", "npp")},
    **{name: name for name in ("nvfatbin", "nvjitlink", "nvjpeg", "nvml", "nvrtc", "nvtx")},
    "nvtoolsext": "nvtx",
    "nvidia-ml": "nvml",
    "cuda_profiler_api": "profiler",
    "cudaprofiler": "profiler",
}


def part_with(name: str) -> str:
    """The part that has this header, ``-l`` flag or CMake target; empty if there is none."""
    bare = re.sub(r"^(?:-l|cuda::)", "", name.lower())
    return next((part for start, part in _BY_START.items() if bare.startswith(start)), "")
