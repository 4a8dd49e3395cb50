"""The headers that ``python_free`` puts in the place of Python's, and of those that need Python."""

FOLDER = "shim/replacement-headers"
"""Where they lie, in the job's home."""
EMPTY_FOLDER = "shim/no-headers"
"""What takes the place of Python's own folder of headers."""


def _including(names: str) -> str:
    return "".join(f"#include <{name}>\n" for name in names.split())


# Python.h chooses features of the C library, and includes headers on which files rely without saying so.
# math.h and stdlib.h, for example, give `abs` its overloads.
_PYTHON_H = """\
#ifndef _GNU_SOURCE
#define _GNU_SOURCE 1
#endif
#ifndef _FILE_OFFSET_BITS
#define _FILE_OFFSET_BITS 64
#endif
#include <assert.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#if !defined(Py_LIMITED_API) || Py_LIMITED_API + 0 < 0x030b0000
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#endif
"""
# pybind11 includes much of C++'s library, which any file is likely to use.
_PYBIND11_H = (
    "Python.h array cstddef cstring functional istream memory stdexcept string typeindex unordered_map vector"
)
_PYBIND11_STL_H = "deque list map set unordered_set"
HEADERS = {
    "Python.h": _PYTHON_H,
    "torch/python.h": _including("Python.h"),
    "pybind11/pybind11.h": _including(f"Python.h {_PYBIND11_H}") + "namespace pybind11 {}\n",
    "pybind11/stl.h": _including(f"pybind11/pybind11.h {_PYBIND11_STL_H}"),
}
