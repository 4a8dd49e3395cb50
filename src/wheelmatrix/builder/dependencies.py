"""A package's own dependencies: those on the matrix's other packages, and the torch that pip will bring."""

from collections.abc import Iterable, Iterator, Sequence

from packaging.utils import canonicalize_name

from wheelmatrix.builder.context import BuildContext
from wheelmatrix.builder.failures import JobError
from wheelmatrix.builder.setups import Setups
from wheelmatrix.planning import packages
from wheelmatrix.planning.model import Cell, Target, WheelSpec
from wheelmatrix.release.model import Failure
from wheelmatrix.vendors import torch
from wheelmatrix.wheel import metadata, names


def require_siblings(cell: Cell, setups: Setups, failed: Sequence[Failure] = ()) -> None:
    """Raise unless the wheels of the other packages that a cell needs are there, and are what it asks for."""
    for dependency in setups.graph.of(cell):
        for failure in failed:
            if failure.cell in dependency.spec.cell_ids:
                cause = f"it needs {failure.cell}, which failed: {failure.cause}"
                raise JobError("dependency-failed", cause, failure.fix or f"fix {failure.cell}")
    for dependency in setups.siblings.lacking(cell):
        cause = f"it needs {dependency.spec.id}, which has no wheel"
        raise JobError("dependency-failed", cause, "build that cell first")

    for sibling in setups.siblings.of(cell):
        file, project = sibling.path.name, sibling.dependency.project
        name = names.parse(file)
        if not name.supports(cell.python_version):
            cause = f"it needs {project}, and {file} is not for Python {cell.python}"
            raise JobError("dependency-unmet", cause, f"build {project} for that Python too")
        for requirement in sibling.dependency.asked:
            if not requirement.specifier.contains(name.version, prereleases=True):
                cause = f"its build requires {requirement}, and the matrix builds {project} {name.version}"
                raise JobError("dependency-unmet", cause, "change the requirement, or that package's version")


def require_versions_of_siblings(requires: Iterable[str], spec: WheelSpec, build: BuildContext) -> None:
    """Fail a wheel that rules out the version which the matrix gives another package."""
    built = {
        each.dependency.project: names.parse(each.path.name).version
        for each in build.setups.siblings.of(spec)
    }
    for requirement in metadata.requirements(requires):
        name = canonicalize_name(requirement.name)
        is_checked = name in built and packages.applies(requirement, spec)
        if is_checked and not requirement.specifier.contains(built[name], prereleases=True):
            raise JobError(
                "dependency-unmet",
                f"it requires {requirement}, and the matrix builds {name} {built[name]}",
                f'drop the version from that requirement, and set `requires: "{name}=={{version}}"`',
            )


def suffix_warnings(requires: Iterable[str], spec: WheelSpec, build: BuildContext) -> Iterator[str]:
    """A warning for each requirement that the release meets only under several other names."""
    required = {canonicalize_name(each.name) for each in metadata.requirements(requires)}
    for sibling in build.setups.siblings.of(spec):
        project, name = sibling.dependency.project, names.parse(sibling.path.name).name
        if project in required and name != project:
            yield (
                f"it requires {project}, whose wheels have names such as {name}; "
                f"users need a selector for {project}, or the requirement belongs in an extra"
            )


def torch_warning(requires: Iterable[str], cell: Target) -> str:
    """A warning if a wheel with these dependencies would bring the wrong build of torch; else empty."""
    candidates = torch.releases()
    depends_on_torch = False
    for requirement in metadata.requirements(requires):
        applies = packages.applies(requirement, cell)
        if canonicalize_name(requirement.name) == "torch" and applies and not requirement.url:
            depends_on_torch = True
            candidates = list(requirement.specifier.filter(candidates))

    installable = [version for version in candidates if cell.python in torch.pythons(version)]
    if not depends_on_torch or not installable:
        return ""
    return torch.mismatch_with_pypi(installable[-1], cell.toolkit, cell.platform)
