"""Warnings about what a wheel puts at the top of site-packages. The rules are check-wheel-contents'."""

import posixpath
from collections.abc import Iterable, Iterator

from packaging.utils import canonicalize_name

from wheelmatrix.release.model import ContentWarning
from wheelmatrix.util import text
from wheelmatrix.wheel.inventory import INSTALLED_AT_TOP
from wheelmatrix.wheel.model import Inventory

# The folders of an installation prefix. CMake fills them unless it is told of the package.
_PREFIX_FOLDERS = {"bin", "cmake", "etc", "include", "lib64", "libexec", "share"}
_MORE_COMMON_NAMES = {"benchmark", "benchmarks", "csrc", "samples", "third_party", "tools", "utils"}


def check(members: Iterable[str], inventory: Inventory) -> Iterator[ContentWarning]:
    """Its other rules give false alarms here: to them, auditwheel's NAME.libs is a second package."""
    from check_wheel_contents.checker import WheelChecker  # Slow to import.
    from check_wheel_contents.checks import Check
    from check_wheel_contents.contents import WheelContents
    from check_wheel_contents.filetree import Directory, File

    files = (posixpath.normpath(member) for member in members if not member.endswith("/"))
    tops = {INSTALLED_AT_TOP.sub("", file).partition("/")[:2] for file in files}
    tree = Directory()
    for name, slash in tops:
        is_the_project = canonicalize_name(name) == canonicalize_name(inventory.name)
        # The stub of a top-level module has to lie beside it.
        if name and not is_the_project and not name.endswith(".pyi"):
            tree.entries[name] = Directory(f"{name}/") if slash else File((name,), None, None)
    contents = WheelContents(inventory.dist_info, data_dir="unused.data", filetree=tree)

    def failing(*checks: Check) -> list[str]:
        failures = WheelChecker(selected=set(checks)).check_contents(contents)
        return sorted(path for failure in failures for path in failure.args)

    def folders(names: set[str]) -> list[str]:
        return sorted(f"{name}/" for name in names.intersection(tree.subdirectories))

    if stray := failing(Check.W003, Check.W006) + folders(_PREFIX_FOLDERS):
        yield ContentWarning(
            "stray-files",
            f"it installs {text.first_few(stray)} straight into site-packages, outside its package",
            "move what users need into the package, and leave out the rest",
        )
    if common := failing(Check.W005) + folders(_MORE_COMMON_NAMES):
        yield ContentWarning(
            "common-name",
            f"it installs {text.first_few(common)} at the top level, where other packages use the same name",
            "leave it out of the wheel's packages, or move it into the project's own",
        )
