"""Checks the two boundaries that import-linter cannot see. `nox -s lint` runs it.

1. Outside `vendors/`, code asks a `Vendor`, and does not test for one by name.
2. Only the planner reads a matrix's raw `Settings`. Later stages get a `Compile` or a `WheelSpec`.
"""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "src/wheelmatrix"
VENDOR_KINDS = {"cuda", "rocm"}
VENDOR_MODULES = {
    f"wheelmatrix.{package}.{kind}" for package in ("vendors", "toolchain") for kind in VENDOR_KINDS
}
VENDOR_TESTS = {"is_amd", "is_nvidia"}
# advice/ guesses at projects and logs by what is usual with each vendor, and works without knowing a new one.
KNOW_VENDORS = ("vendors/", "advice/")
READ_SETTINGS = ("config/", "planning/")

# The files outside vendors/ that may name a vendor, and why. A file that no longer needs to is reported too.
MAY_NAME_A_VENDOR = {
    "config/matrix_file.py": "each vendor has a key in matrix.yaml",
    "toolchain/cuda.py": "downloads CUDA",
    "toolchain/rocm.py": "downloads ROCm",
    "toolchain/kits.py": "the table of those two",
    "cli/wheels.py": "the flag --rocm",
    "machine_facts.py": "ships in selectors, and so cannot import vendors/",
    "builder/workspace/programs/answer_for_gpu.py": "runs inside a build",
    "verify/probes/driver.py": "runs inside a test environment",
    # The ROCm that a machine has is a fact like its glibc, with a flag and JSON fields of that name.
    **dict.fromkeys(
        (
            "compat/answer_table.py",
            "compat/rule.py",
            "page/offers.py",
            "publish/selector/backend/facts.py",
            "publish/selector/backend/lookup.py",
            "release/diff.py",
        ),
        "holds a wheel against the machine's ROCm",
    ),
}


def vendor_names(tree: ast.Module) -> Iterator[int]:
    """The lines that name a vendor as a value, or import its module."""
    for node in ast.walk(tree):
        match node:
            case ast.Constant(value=str(value)) if value.rstrip("-") in VENDOR_KINDS:
                yield node.lineno
            case ast.Attribute(attr=name) if name in VENDOR_TESTS:
                yield node.lineno
            case ast.ImportFrom() if imported(node) & VENDOR_MODULES:
                yield node.lineno


def raw_settings(tree: ast.Module) -> Iterator[int]:
    for node in ast.walk(tree):
        match node:
            case ast.alias(name="Settings") | ast.Attribute(attr="Settings", value=ast.Name(id="settings")):
                yield node.lineno


def imported(node: ast.ImportFrom) -> set[str]:
    return {node.module or "", *(f"{node.module}.{alias.name}" for alias in node.names)}


def faults(package: Path) -> Iterator[str]:
    for path in sorted(package.rglob("*.py")):
        name = path.relative_to(package).as_posix()
        tree = ast.parse(path.read_text())
        lines = [] if name.startswith(KNOW_VENDORS) else sorted(set(vendor_names(tree)))
        if name not in MAY_NAME_A_VENDOR:
            yield from (
                f"{path}:{line}: names a vendor; add what differs to vendors.Vendor" for line in lines
            )
        elif not lines:
            yield f"{path}: names no vendor any more; take it off the list in {Path(__file__).name}"
        if not name.startswith(READ_SETTINGS):
            yield from (
                f"{path}:{line}: reads raw settings; put their effect in the plan"
                for line in raw_settings(tree)
            )


if __name__ == "__main__":
    sys.exit("\n".join(faults(PACKAGE)) or None)
