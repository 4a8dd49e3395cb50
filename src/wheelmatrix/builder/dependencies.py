"""What a package's own dependencies mean: the order of packages, and the torch that pip will bring."""

from collections.abc import Iterable, Sequence

from packaging.utils import canonicalize_name

from wheelmatrix.builder.context import BuildContext
from wheelmatrix.planning.model import Compile, Target
from wheelmatrix.vendors import torch
from wheelmatrix.wheel import metadata


def package_order(jobs: Sequence[Compile], build: BuildContext) -> list[str]:
    """The packages of these jobs, each after those that it depends on, since its import test installs them.

    Otherwise they keep the order of the matrix, which is all there is to go by for a setup.py.
    """
    first_jobs: dict[str, Compile] = {}
    for job in jobs:
        first_jobs.setdefault(job.options.package, job)
    projects = {package: build.setups.source(job).project for package, job in first_jobs.items()}
    package_by_name = {canonicalize_name(project.name): package for package, project in projects.items()}

    order: list[str] = []
    entered: set[str] = set()

    def place(package: str) -> None:
        if package in entered:  # It is placed already, or two packages depend on each other.
            return
        entered.add(package)
        for requirement in metadata.requirements(
            (*projects[package].dependencies, *build.plan.part_of(first_jobs[package].cells[0]).requires)
        ):
            sibling = package_by_name.get(canonicalize_name(requirement.name))
            if sibling:
                place(sibling)
        order.append(package)

    for package in projects:
        place(package)
    return order


def torch_warning(requires: Iterable[str], cell: Target) -> str:
    """A warning if a wheel with these dependencies would bring the wrong build of torch; else empty."""
    environment = {
        "python_version": cell.python_version.number,
        "python_full_version": f"{cell.python_version.number}.0",
        "platform_machine": str(cell.platform),
        "extra": "",
    }
    candidates = torch.releases()
    depends_on_torch = False
    for requirement in metadata.requirements(requires):
        applies = requirement.marker is None or requirement.marker.evaluate(environment)
        if canonicalize_name(requirement.name) == "torch" and applies and not requirement.url:
            depends_on_torch = True
            candidates = list(requirement.specifier.filter(candidates))

    installable = [version for version in candidates if cell.python in torch.pythons(version)]
    if not depends_on_torch or not installable:
        return ""
    return torch.mismatch_with_pypi(installable[-1], cell.toolkit, cell.platform)
