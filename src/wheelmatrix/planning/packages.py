"""How the packages of one matrix depend on each other, and which wheel of one a cell of another gets.

The planner does not read a package, so this graph lies beside the plan. Requirements are matched by name
against what each project's files state. None of their code is run.
"""

import functools
import graphlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelmatrix.config import templates
from wheelmatrix.machine_facts import numbers
from wheelmatrix.planning.model import Cell, Compile, Plan, Target, WheelSpec
from wheelmatrix.source import reader
from wheelmatrix.source.reader import Project
from wheelmatrix.util import text
from wheelmatrix.util.errors import InputError
from wheelmatrix.wheel import metadata, names


class Dependency(NamedTuple):
    """The wheel of another package that a cell needs, directly or through a third."""

    project: str
    """Its normalised name, without the suffix of ``naming: suffix``."""
    spec: WheelSpec
    is_for_build: bool
    """Otherwise only the tests install it."""
    asked: tuple[Requirement, ...] = ()
    """The cell's own build requirements that name it."""


class Packages:
    """The dependencies between a plan's cells. ``InputError`` is raised if they cannot be met."""

    def __init__(self, plan: Plan, project_of: Callable[[Cell], Project]) -> None:
        self._plan = plan
        # A plan that is narrowed to some cells still has the wheels that those need.
        self._cells = [cell for spec in plan.wheels for cell in spec.cells]
        self._projects: dict[str, Project] = {}
        self._by_name: dict[str, list[WheelSpec]] = defaultdict(list)
        self._dependencies: dict[str, tuple[Dependency, ...]] = {}
        self.order = list(dict.fromkeys(cell.options.package for cell in self._cells))
        """The packages, each after those that it needs, and otherwise as in the matrix."""
        if len(self.order) == 1:
            return

        completed = functools.cache(reader.with_install_requires)
        self._projects = {cell.id: completed(project_of(cell)) for cell in self._cells}
        for spec in plan.wheels:
            for name in {self._project_name(spec), self._wheel_name(spec)} - {""}:
                self._by_name[name].append(spec)
        self._dependencies = {cell.id: self._resolve(cell) for cell in self._cells}
        self.order = self._in_order()

    def of(self, target: Target) -> tuple[Dependency, ...]:
        """What a cell needs. For a compile, what its first cell does."""
        return self._dependencies.get(target.cells[0].id if isinstance(target, Compile) else target.id, ())

    def with_dependencies(self, cell_ids: Iterable[str], present: Collection[str]) -> set[str]:
        """These cells and all that they need, but for those whose wheels are ``present``."""
        found: set[str] = set()
        waiting = list(cell_ids)
        while waiting:
            cell_id = waiting.pop()
            if cell_id not in found and cell_id not in present:
                found.add(cell_id)
                for dependency in self._dependencies.get(cell_id, ()):
                    waiting += dependency.spec.cell_ids
        return found

    def tied(self, jobs: Sequence[Compile]) -> tuple[Compile, ...]:
        """The jobs, with one shard group for those that need each other's wheels."""
        group_of_cell = {cell.id: job.shard_group for job in jobs for cell in job.cells}
        joined_to: dict[str, str] = {}

        def root(group: str) -> str:
            while group in joined_to:
                group = joined_to[group]
            return group

        for cell_id, group in group_of_cell.items():
            for dependency in self._dependencies.get(cell_id, ()):
                first, second = sorted([root(group), root(group_of_cell.get(dependency.spec.id, group))])
                if first != second:
                    joined_to[second] = first
        return tuple(replace(job, shard_group=root(job.shard_group)) for job in jobs)

    def compiles(self, job: Compile, planned: Compile) -> list[tuple[Compile, Compile]]:
        """A job and its planned form, divided into one compile for each set of wheels to build against."""
        groups = defaultdict(list)
        for cell in planned.cells:
            groups[tuple(each.spec.id for each in self.of(cell) if each.is_for_build)].append(cell)
        if len(groups) == 1:
            return [(job, planned)]

        compiles = []
        for group in groups.values():
            if cells := [cell for cell in job.cells if cell in group]:
                compiles.append((planned.narrowed(group).with_cells(cells), planned.narrowed(group)))
        return compiles

    def from_an_index(self, target: Target, project: Project) -> Project:
        """The project, whose ``requires`` are all that its build gets from an index.

        Those are its own and the matrix's. What the other packages state that they need takes their place.
        """
        lines = [*project.requires, *target.options.build_requires]
        for dependency in self.of(target):
            if dependency.is_for_build:
                stated = self._run_time_lines(dependency.spec)
                lines += [line for line in stated if "{" not in line and _name_in(line) != "torch"]
        if others := self._names_of_others(target):
            lines = [line for line in lines if _name_in(line) not in others]
        return replace(project, requires=tuple(lines))

    def suffixed_names(self, spec: WheelSpec) -> dict[str, str]:
        """For each other project with ``naming: suffix``: the name of its one wheel that fits this one."""
        if spec.packaging.is_pure:  # It goes with every variant.
            return {}
        found = {}
        for name in sorted(self._names_of_others(spec)):
            fitting = {self._wheel_name(each) for each in self._best(spec, name, must_fit=True)}
            if len(fitting) == 1 and fitting != {name}:
                found[name] = fitting.pop()
        return found

    def _resolve(self, cell: Cell) -> tuple[Dependency, ...]:
        spec = self._plan.wheel_of[cell.id]
        # The cells of one part end in one file, and so are built against the same wheels.
        user = spec.of_part(spec.part_of(cell)) if spec.packaging.is_combined else spec
        asked = self._among(cell, (*self._projects[cell.id].requires, *cell.options.build_requires))
        at_run_time = self._among(cell, self._run_time_lines(user))

        found: dict[str, Dependency] = {}
        for requirements, is_for_build in ((asked, True), (at_run_time, False)):
            waiting = list(requirements)
            for requirement in waiting:
                chosen = self._choose(user, canonicalize_name(requirement.name), is_for_build)
                project = self._project_name(chosen)
                if project not in found:
                    names_of_it = (project, self._wheel_name(chosen))
                    own = tuple(each for each in asked if canonicalize_name(each.name) in names_of_it)
                    found[project] = Dependency(project, chosen, is_for_build, own)
                    waiting += self._among(cell, self._run_time_lines(chosen))
        return tuple(found.values())

    def _among(self, cell: Cell, lines: Iterable[str]) -> list[Requirement]:
        """The requirements that hold for a cell, and name another package of the matrix."""
        others = self._names_of_others(cell)
        named = metadata.requirements(
            templates.example_of(line) for line in lines if _name_in(line) in others
        )
        return [requirement for requirement in named if applies(requirement, cell)]

    def _names_of_others(self, target: Target) -> set[str]:
        own = target.options.package
        return {name for name, specs in self._by_name.items() if specs[0].options.package != own}

    def _run_time_lines(self, spec: WheelSpec) -> tuple[str, ...]:
        project = self._projects[spec.cells[0].id]
        added = (line for part in spec.parts for line in part.requires)
        return (*project.dependencies, *added)

    def _choose(self, user: WheelSpec, name: str, is_for_build: bool) -> WheelSpec:
        """A build needs the one wheel that fits. A test can do with another, and so can a pure package."""
        must_fit = is_for_build and not user.packaging.is_pure
        best = self._best(user, name, must_fit=True)
        if not (best or must_fit):
            best = self._best(user, name, must_fit=False)
        if len(best) == 1 or (best and not must_fit):
            return best[0]

        subject = f"{user.id} {'is built against' if is_for_build else 'needs'} {name}"
        if best:
            cause = f"{subject}, and {' and '.join(spec.id for spec in best)} fit it equally well"
        else:
            labels = dict.fromkeys(f"{spec.label} on {spec.platform}" for spec in self._by_name[name])
            cause = f"{subject}, and none of that package's wheels fits it ({', '.join(labels)})"
        raise InputError(cause, "give both packages this variant and platform, or exclude the cell")

    def _best(self, user: WheelSpec, name: str, *, must_fit: bool) -> list[WheelSpec]:
        """The wheels of this name that come closest to the user's."""
        specs = [
            spec for spec in self._by_name[name] if spec.platform == user.platform or spec.packaging.is_pure
        ]
        if must_fit:
            has_gpu_wheels = any(spec.toolkit.is_for_gpu for spec in specs)
            specs = [spec for spec in specs if _fits(spec, user, has_gpu_wheels)]
        closest = min((_distance(spec, user) for spec in specs), default=None)
        return [spec for spec in specs if _distance(spec, user) == closest]

    def _project_name(self, spec: WheelSpec) -> str:
        return canonicalize_name(self._projects[spec.id].name)

    def _wheel_name(self, spec: WheelSpec) -> str:
        name = self._project_name(spec)
        return name and canonicalize_name(names.labelled(name, "0", spec.label, spec.packaging.naming)[0])

    def _in_order(self) -> list[str]:
        needs = self._needs()
        while cycle := _cycle_in(needs):
            self._break(cycle)
            needs = self._needs()

        order: list[str] = []

        def place(packages: Iterable[str]) -> None:
            for package in packages:
                if package not in order:
                    place(needs[package])
                    order.append(package)

        place(needs)
        return order

    def _needs(self) -> dict[str, dict[str, None]]:
        needs: dict[str, dict[str, None]] = {package: {} for package in self.order}
        for cell in self._cells:
            needs[cell.options.package] |= dict.fromkeys(each.spec.options.package for each in self.of(cell))
        return needs

    def _break(self, cycle: Sequence[str]) -> None:
        """One package must be tested first. Its test then gets the next one's wheel from an index."""
        for user, needed in itertools.pairwise(cycle):
            cells = [cell for cell in self._cells if cell.options.package == user]
            links = [each for cell in cells for each in self.of(cell) if each.spec.options.package == needed]
            if not any(each.is_for_build for each in links):
                for cell in cells:
                    self._dependencies[cell.id] = tuple(each for each in self.of(cell) if each not in links)
                return
        chain = ", which needs ".join(map(text.hide_logins, cycle))
        raise InputError(
            f"the packages are built against each other: {chain}",
            "one must be built first, so take the other out of its build requirements",
        )


def _cycle_in(needs: Mapping[str, Iterable[str]]) -> list[str]:
    """Packages of which each needs the next, the first one last again. Empty if there is no such cycle."""
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        return list(reversed(error.args[1]))
    return []


def applies(requirement: Requirement, target: Target, extras: Iterable[str] = ()) -> bool:
    """Whether a requirement's marker holds for a cell."""
    environment = {
        "python_version": target.python_version.number,
        "python_full_version": f"{target.python_version.number}.0",
        "platform_machine": str(target.platform),
    }
    marker = requirement.marker
    return marker is None or any(marker.evaluate(environment | {"extra": extra}) for extra in ("", *extras))


def _fits(spec: WheelSpec, user: WheelSpec, has_gpu_wheels: bool) -> bool:
    """Whether a wheel agrees with its user's on each axis that it has. Only its build tells its Pythons."""
    if spec.packaging.is_pure:
        return True
    same_toolkit = any(cell.toolkit == user.toolkit for cell in spec.cells) or not has_gpu_wheels
    own_torch, users_torch = numbers(spec.torch)[:2], numbers(user.torch)[:2]
    is_older_stable = spec.expect.torch_abi == "stable" and own_torch < users_torch
    same_torch = not spec.torch or own_torch == users_torch or is_older_stable
    same_feature = not (spec.feature and user.feature) or spec.feature == user.feature
    # Two sets of one name are for the same users, even if one package needs more archs than the other.
    has_its_archs = not spec.archs or spec.arch_set == user.arch_set or set(user.archs) <= set(spec.archs)
    return same_toolkit and same_torch and same_feature and has_its_archs and spec.cpu_level <= user.cpu_level


def _distance(spec: WheelSpec, user: WheelSpec) -> tuple[object, ...]:
    """Smaller is closer, field by field."""
    python, wanted = spec.python_version, user.python_version
    return (
        python.free_threaded != wanted.free_threaded,
        python != wanted,
        spec.label != user.label,
        spec.toolkit != user.toolkit,
        spec.feature != user.feature,
        not spec.torch,
        spec.torch != user.torch,
        spec.arch_set != user.arch_set,
        spec.archs != user.archs,
        spec.cpu_level != user.cpu_level,
        python > wanted,  # An abi3 wheel serves later Pythons only.
        abs(python.minor - wanted.minor),
        spec.platform != user.platform,
    )


@functools.lru_cache(maxsize=1 << 12)
def _name_in(line: str) -> str:
    """The project that a requirement asks an index for. Empty if it names a URL, or is not valid."""
    requirement = next(metadata.requirements([templates.example_of(line)]), None)
    return canonicalize_name(requirement.name) if requirement and not requirement.url else ""
