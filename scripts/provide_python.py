"""Print the path of a Python of the given version, which is downloaded if the cache lacks it."""

import sys

from wheelmatrix.toolchain import pythons

if __name__ == "__main__":
    print(pythons.provide(sys.argv[1]))
