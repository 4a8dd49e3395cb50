"""What ``check`` was asked about: a file or an installed distribution, and its place in an environment."""

import functools
import re
from pathlib import Path
from typing import TYPE_CHECKING

from wheelmatrix import machine_facts
from wheelmatrix.errors import InputError
from wheelmatrix.fit.dynamic_loader import DynamicLoader
from wheelmatrix.fit.imports import Package
from wheelmatrix.host.python_env import Environment
from wheelmatrix.wheel import archive, installed
from wheelmatrix.wheel.model import Inventory

if TYPE_CHECKING:
    from importlib.metadata import Distribution

_DISTRIBUTION_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
# Python code that loads libraries by their paths, or imports a package that does.
_LOADS_LIBRARIES = re.compile(
    r"CDLL|cdll|dlopen|[Ll]oad_?[Ll]ibrary|pathfinder|preload"
    r"|^\s*(?:import|from) (?:torch|cupy|jax|nvidia)\b",
    re.MULTILINE,
)


def find_distribution(name: str, environment: Environment) -> "Distribution":
    """The installed distribution of this name, or else the one that provides this package."""
    found = None
    if _DISTRIBUTION_NAME.fullmatch(name):
        found = environment.distribution(name) or environment.provider_of(name)
    if found is None:
        raise InputError(
            f"{name} is neither a file nor an installed distribution",
            "give a wheel or a library, or activate the environment in which it is installed",
        )
    return found


def of_distribution(distribution: "Distribution") -> Package:
    """An installed distribution, read."""
    contents = installed.read(distribution)
    folder = installed.site_folder(distribution)

    @functools.cache
    def loads_libraries_itself() -> bool:
        modules = [name for name in installed.recorded_names(distribution) if name.endswith(".py")]
        sources = [machine_facts.read_text(folder / name) for name in modules]
        return _may_load_libraries(sources, contents)

    return Package(contents, folder, loads_libraries_itself, is_installed=True)


def of_file(path: Path, contents: Inventory, loader: DynamicLoader) -> Package:
    """A wheel as it would lie in the loader's environment, or a lone library where it lies."""
    environment = loader.environment
    if not contents.dist_info:
        # Nothing is known of the code that loads it, or of what comes with it.
        return Package(contents, path.absolute().parent, lambda: True, awaits_requirements=True)

    @functools.cache
    def loads_libraries_itself() -> bool:
        with archive.opened(path) as wheel:
            modules = [member for name, member in wheel.members.items() if name.endswith(".py")]
            sources = [b"".join(wheel.chunks(member)).decode(errors="replace") for member in modules]
        return _may_load_libraries(sources, contents)

    loader.plan({environment.site / file.path: file for file in contents.native})
    awaits_requirements = _lacks_a_requirement(contents, environment)
    return Package(
        contents, environment.site, loads_libraries_itself, awaits_requirements=awaits_requirements
    )


def _may_load_libraries(python_sources: list[str], contents: Inventory) -> bool:
    """A package of plain libraries counts as well: whoever uses it loads what it needs."""
    has_extension_module = any(not Path(file.path).name.startswith("lib") for file in contents.native)
    has_code = any(source.strip() for source in python_sources)
    if not has_extension_module and not has_code:
        return True
    return any(_LOADS_LIBRARIES.search(source) for source in python_sources)


def _lacks_a_requirement(contents: Inventory, environment: Environment) -> bool:
    for line in contents.requires:
        requirement, _, marker = line.partition(";")
        name = _DISTRIBUTION_NAME.match(requirement.strip())
        if name and "extra" not in marker and environment.distribution(name[0]) is None:
            return True
    return False
