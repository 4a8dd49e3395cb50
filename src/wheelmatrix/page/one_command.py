"""The install commands that serve every machine, where a release has any."""

from typing import NamedTuple

from wheelmatrix.fit.needs import is_for_gpu
from wheelmatrix.page import prerequisites
from wheelmatrix.page.sections import Section


class Command(NamedTuple):
    """A command line, split around the index's address, which only the visitor's browser knows."""

    note: str
    before: str
    index_href: str
    """The way from the page to the index."""
    after: str = ""


def for_release(section: Section) -> list[Command]:
    """Return the commands. There are none where visitors must pick a variant."""
    wheels = section.offered_wheels()
    names = {wheel.name for wheel in wheels}
    if section.root is None or len(names) != 1:
        return []

    # The root page follows the newest release, and a release's own page installs that release.
    name = names.pop()
    requirement = f"{name}=={section.version}" if section.root else name
    commands = []
    if section.selector:
        note = "With pip, which gets the wheel for the machine that it runs on:"
        commands.append(_through_pip(note, requirement, f"{section.root}simple/"))

    # The selector refuses a wheel whose prerequisites are missing. An installer alone would take their
    # namesakes from its usual index, so such wheels are left to the picker's command.
    with_prerequisites = {wheel.file for wheel in wheels if prerequisites.of_wheel(wheel)}
    shared_indexes = set(section.shared.values())
    if len(shared_indexes) == 1 and with_prerequisites.isdisjoint(section.shared):
        picks_among_all = all(wheel.file in section.shared for wheel in wheels)
        limit = "" if picks_among_all else " (NVIDIA GPUs and CPUs only)"
        note = f"With uv, which picks the wheel by GPU and driver{limit}:"
        before = f"uv pip install {requirement} --preview-features wheel-variants --index "
        commands.append(Command(note, before, f"{section.root}{shared_indexes.pop()}/"))

    folders = {section.folders.get(wheel.file) for wheel in wheels}
    needs_more = bool(with_prerequisites) or any(wheel.torch or wheel.needs_rocm for wheel in wheels)
    if not commands and len(folders) == 1 and None not in folders and not needs_more:
        what = "GPU in the table below" if any(map(is_for_gpu, wheels)) else "machine"
        note = f"There is one variant, for every {what}:"
        commands.append(_through_pip(note, requirement, f"{section.root}{folders.pop()}/"))
    return commands


def _through_pip(note: str, requirement: str, index: str) -> Command:
    """Take the package from this index alone, and so never a namesake from another.

    The second install adds the dependencies from the usual index. It must not run if the first one failed.
    """
    before = f"pip install {requirement} --no-deps --index-url "
    return Command(note, before, index, f" && pip install {requirement}")
