"""Makes conda's gcc build true manylinux wheels.

As shipped it links against its own new libstdc++ and libgcc, and adds an RPATH to itself. Here it
links against old shared libraries first, so that only what those lack comes from the new static
ones, hidden inside the wheel. Red Hat's toolsets, which the manylinux images use, do the same.
"""

import re
import shutil
from pathlib import Path

OLD_RUNTIME = ("libstdcxx-ng=7.5", "libgcc-ng=7.5")
NEWEST = 13
_SCRIPTS = {
    "libstdc++.so": "INPUT ( -l:libstdc++.so.6.old -l:libstdc++.a )\n",
    "libgcc_s.so": "GROUP ( -l:libgcc_s.so.1.old -lgcc )\n",
}


def adapt(prefix: Path, old_runtime: Path) -> None:
    """Change a freshly installed prefix. Its files are hard links into a cache, so none is written into."""
    (specs,) = prefix.glob("lib/gcc/*/*/specs")
    rules = re.sub(r"-rpath [^}]*", "--exclude-libs libstdc++.a", specs.read_text())
    _replace(specs, rules)
    for name in ("libstdc++.so.6", "libgcc_s.so.1"):
        shutil.copyfile(old_runtime / "lib" / name, specs.parent / f"{name}.old")
    for name, script in _SCRIPTS.items():
        for path in {specs.parent / name, *prefix.glob(f"lib/{name}"), *prefix.glob(f"*-gnu/lib*/{name}")}:
            _replace(path, script)


def _replace(path: Path, content: str) -> None:
    path.unlink(missing_ok=True)
    path.write_text(content)
