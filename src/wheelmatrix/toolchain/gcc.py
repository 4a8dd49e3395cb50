"""conda-forge's gcc, changed so that it builds true manylinux wheels.

As shipped it links against its own new libstdc++ and libgcc, and adds an RPATH to itself. Here it
links against old shared libraries first, so that only what those lack comes from the new static
ones, hidden inside the wheel. Red Hat's toolsets, which the manylinux images use, do the same.
"""

import re
import shutil
from pathlib import Path

from wheelmatrix.planning.model import Target
from wheelmatrix.toolchain import conda
from wheelmatrix.util.versions import Platform

OLD_RUNTIME = ("libstdcxx-ng=7.5", "libgcc-ng=7.5")
"""The shared libraries to link against. Every manylinux_2_28 machine has these or newer ones."""
OLD_CROSS_RUNTIME = ("libstdcxx-devel_linux-aarch64=8.5",)
"""The same for a cross compiler. There is no old libgcc for one, so it links against its own."""

_NEWEST = 13
_NEWEST_CROSS = 14
_LINKER_SCRIPTS = {
    "libstdc++.so": "INPUT ( -l:libstdc++.so.6.old -l:libstdc++.a )\n",
    "libgcc_s.so": "GROUP ( -l:libgcc_s.so.1.old -lgcc )\n",
}


def triple(platform: Platform) -> str:
    """What the names of the compilers and binutils for a platform start with."""
    return f"{platform}-conda-linux-gnu"


def program(prefix: Path, platform: Platform, name: str) -> Path:
    """One of the compilers or binutils in a prefix, such as ``gcc`` or ``nm``."""
    return prefix / "bin" / f"{triple(platform)}-{name}"


def glibc(cell: Target) -> str:
    """The version of glibc to build a cell against, such as ``2.28``."""
    return cell.options.policy.replace("_", ".") or conda.GLIBC


def specs(cell: Target, *, is_cross: bool) -> list[str]:
    """The conda specs of a cell's host compiler, and of the packages that its matrix adds."""
    subdir = conda.SUBDIRS[cell.platform]
    wanted = ["make", f"sysroot_{subdir}={glibc(cell)}", *cell.options.conda]
    names_own_compiler = any(spec.startswith("gxx") for spec in cell.options.conda)
    if not names_own_compiler:
        newest = _NEWEST_CROSS if is_cross else _NEWEST
        newest = min(newest, cell.vendor.newest_gcc(cell.toolkit) or newest)
        wanted.append(f"gxx_{subdir}<{newest + 1}")
    return wanted


def adapt(prefix: Path, platform: Platform, old_runtime: Path) -> None:
    """Change a freshly installed prefix's gcc for a platform. ``old_runtime`` holds the old libraries."""
    (specs_file,) = prefix.glob(f"lib/gcc/{triple(platform)}/*/specs")
    gcc_folder = specs_file.parent

    # The rule that adds the RPATH becomes one that hides the static libstdc++'s symbols.
    rules = re.sub(r"-rpath [^}]*", "--exclude-libs libstdc++.a", specs_file.read_text())
    _replace_file(specs_file, rules)

    for name in ("libstdc++.so.6", "libgcc_s.so.1"):
        places = (
            old_runtime / "lib" / name,
            old_runtime / triple(platform) / "lib" / name,  # For a cross compiler.
            gcc_folder / name,
        )
        old_library = next(path for path in places if path.exists())
        shutil.copyfile(old_library, gcc_folder / f"{name}.old")

    # The linker takes the first file of the name that it finds, so every copy becomes the script.
    for name, script in _LINKER_SCRIPTS.items():
        copies = {gcc_folder / name, *prefix.glob(f"lib/{name}")}
        copies.update(prefix.glob(f"{triple(platform)}/lib*/{name}"))
        for path in copies:
            _replace_file(path, script)
    _add_licence_texts(prefix)


def _add_licence_texts(prefix: Path) -> None:
    """GCC's packages name their licence, and lack its text.

    Every prefix has make, which brings the GPL. glibc brings the LGPL, which libquadmath is under.
    """
    info = prefix / conda.PACKAGE_INFO
    texts = [
        *info.glob("make/licenses/COPYING"),
        *prefix.glob("share/licenses/gcc*/RUNTIME.LIBRARY.EXCEPTION"),
    ]
    lesser = list(prefix.glob("*/sysroot/usr/share/licenses/glibc/COPYING.LIB"))
    for index in info.glob("*/index.json"):
        folder = index.with_name("licenses")
        if "WITH GCC-exception" in index.read_text() and not folder.exists():
            folder.mkdir()
            (record,) = prefix.glob(f"conda-meta/{index.parent.name}-[0-9]*.json")
            has_quadmath = "libquadmath" in record.read_text()
            for text in [*texts, *lesser] if has_quadmath else texts:
                shutil.copyfile(text, folder / text.name)


def _replace_file(path: Path, content: str) -> None:
    """Put a new file in the place of one in a prefix, which is a hard link into the package cache."""
    path.unlink(missing_ok=True)
    path.write_text(content)
