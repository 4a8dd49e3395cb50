"""A torch extension that builds in seconds, for trying out ``published_extensions``."""

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="tiny-extension",
    version="1.0",
    ext_modules=[CUDAExtension("tiny_extension", ["module.cpp", "fill.cu"])],
    cmdclass={"build_ext": BuildExtension.with_options(use_ninja=False)},
)
