"""Puts ``programs/run_auditwheel.py`` on a build's PATH."""

import glob
import json
import shlex
from pathlib import Path

from wheelmatrix.builder.setups import Setup
from wheelmatrix.builder.workspace import search_paths
from wheelmatrix.builder.workspace.layout import Layout
from wheelmatrix.builder.workspace.programs import run_auditwheel
from wheelmatrix.planning.model import Target
from wheelmatrix.toolchain import runtime

_DEFAULT_COMMAND = "auditwheel repair -w {dest_dir} {wheel}"
NO_REPAIR = "cp {wheel} {dest_dir}"


def install(layout: Layout, cell: Target, setup: Setup) -> None:
    """Give the build an ``auditwheel`` that applies the cell's policy and exclusions."""
    of_siblings = dict(item for each in setup.build_siblings for item in each.library_folders.items())
    excluded = (*runtime.never_vendored(cell), *map(glob.escape, of_siblings))
    options = []
    for pattern in excluded:
        options += ["--exclude", pattern]
    policy = "auto"
    if setup.toolchain.policy:
        policy = f"manylinux_{setup.toolchain.policy}_{cell.platform}"
        options.append("--only-plat")

    settings = run_auditwheel.Settings(
        platform=cell.platform,
        policy=policy,
        options=options,
        library_path=_library_path(layout, cell, setup),
        system_path=_system_path(cell, setup),
        excluded=list(excluded),
        named=runtime.provided_if_opened(cell),
        bundled=runtime.bundled_vendor_libraries(cell),
        of_siblings=of_siblings,
    )
    layout.write("auditwheel.json", json.dumps(settings))
    # -P and -s keep the working folder and the user's own packages off its import path.
    first_line = f"#!{layout.home}/tools/bin/python -Ps\n"
    layout.write("bin/auditwheel", first_line + Path(run_auditwheel.__file__).read_text(), executable=True)


def command(layout: Layout, setup: Setup) -> str:
    """The repair of a compiled wheel, and then the search for its libraries' packages."""
    program = shlex.join([f"{layout.home}/tools/bin/python", "-IS", f"{layout.programs}/find_packages.py"])
    return f"(\n{setup.project.repair or _DEFAULT_COMMAND}\n) && {program} {{dest_dir}}"


def _system_path(cell: Target, setup: Setup) -> list[str]:
    """A downloaded toolchain has all its libraries, and the machine's may be of another release."""
    if setup.toolchain.has_sysroot:
        return []
    return ["/usr/lib64", f"/usr/lib/{cell.platform}-linux-gnu"]


def _library_path(layout: Layout, cell: Target, setup: Setup) -> list[str]:
    """The folders in which the repair looks for libraries, before the system's."""
    folders = []
    # A folder of the source may be filled by a hook, in the job's copy, or be one that git ignores.
    project = setup.source.root / setup.source.project_folder
    for folder in setup.library_path:
        if folder.is_relative_to(project):
            folders.append(f"{layout.project}/{folder.relative_to(project)}")
    folders += [str(folder) for folder in setup.library_path]
    folders += search_paths.prefix_library_folders(layout, cell)
    folders.append(f"{layout.toolkit(cell.toolkit)}/lib64")
    folders += setup.toolchain.library_path(layout.home)
    return folders
