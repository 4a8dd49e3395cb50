"""A job's Python environment: empty and writable, with the shared packages behind it."""

import re
import shutil
from pathlib import Path

from wheelmatrix.builder.workspace.layout import Layout
from wheelmatrix.util.versions import PythonVersion

# The folders of shared packages. A package of the first hides one of the second.
_SITES = ("site", "torch")
# A script names the Python that installed it on one line, or on three if its path is long or has spaces.
_PYTHON_SHEBANG = re.compile(rb"#!/bin/sh\n'''exec'.*python.*\n' '''\n|#!.*python.*\n")


def make(layout: Layout, python: PythonVersion, python_prefix: Path) -> None:
    """Make ``venv`` in the job's home, for the Python that is installed in ``python_prefix``."""
    home = layout.home
    layout.write("venv/pyvenv.cfg", f"home = {home}/python/bin\ninclude-system-site-packages = false\n")
    for name in ("python", "python3", f"python{python}"):
        layout.link(f"venv/bin/{name}", f"{home}/python/bin/python")
    # The shim gives every Python's headers this one name, so that Pythons share objects.
    layout.link("python-include", f"python/include/python{python}")
    _relocate_sysconfig(layout, python, python_prefix)

    sites = [name for name in _SITES if (layout.folder / name).exists()]
    lines = [f'import sys; sys.path.insert(0, "{home}/sysconfig")\n']
    lines += [f'import site; site.addsitedir("{home}/{name}")\n' for name in sites]
    layout.write(f"venv/lib/python{python}/site-packages/wheelmatrix.pth", "".join(lines))

    for name in reversed(sites):
        for program in (layout.folder / name).glob("bin/*"):
            if program.is_file():
                _copy_program(layout, program)


def _relocate_sysconfig(layout: Layout, python: PythonVersion, python_prefix: Path) -> None:
    """Python's build flags name its prefix without quotes, so they must name a path that has no spaces."""
    folder = layout.folder / "sysconfig"
    folder.mkdir()
    for module in python_prefix.glob(f"lib/python{python}/_sysconfigdata_*.py"):
        relocated = module.read_bytes().replace(bytes(python_prefix), f"{layout.home}/python".encode())
        (folder / module.name).write_bytes(relocated)


def _copy_program(layout: Layout, program: Path) -> None:
    """Put a shared package's program into the environment. A Python script then runs on its Python."""
    name = f"venv/bin/{program.name}"
    with program.open("rb") as file:
        shebang = _PYTHON_SHEBANG.match(file.read(1024))
    if shebang is None:
        shutil.copy(program, layout.folder / name)
        return
    body = program.read_bytes()[shebang.end() :].decode(errors="surrogateescape")
    layout.write(name, f"#!{layout.home}/venv/bin/python\n{body}", executable=True)
