"""Found through PYTHONPATH by each Python that a command starts; notes which it was and what it imported."""

import atexit
import os
import sys


@atexit.register
def _witness() -> None:
    line = "\0".join([sys.prefix, *sys.modules]) + "\n"
    with open(os.environ.get("WHEELMATRIX_WITNESS", os.devnull), "ab") as file:  # noqa: PTH123
        file.write(os.fsencode(line))
