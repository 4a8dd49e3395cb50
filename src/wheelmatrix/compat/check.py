"""The ``check`` command: whether a wheel, a library or an installed distribution runs on a machine."""

import functools
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from wheelmatrix import machine_facts
from wheelmatrix.compat import imports, rule
from wheelmatrix.compat.dynamic_loader import DynamicLoader, is_followed
from wheelmatrix.compat.imports import Findings, Package
from wheelmatrix.compat.needs import Needs
from wheelmatrix.machine import machine as machines
from wheelmatrix.machine import python_env
from wheelmatrix.machine.python_env import Environment
from wheelmatrix.machine_facts import Machine
from wheelmatrix.util import process
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import devices, gpu_rule
from wheelmatrix.vendors.code import Verdict
from wheelmatrix.vendors.gpu_rule import Judgement
from wheelmatrix.wheel import archive, inventory, linkage, metadata
from wheelmatrix.wheel.model import Inventory

if TYPE_CHECKING:
    from importlib.metadata import Distribution

StrPath = str | os.PathLike[str]

_MOST_THREADS = 4

_DISTRIBUTION_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
# Python code that loads libraries by their paths, or imports a package that does.
_LOADS_LIBRARIES = re.compile(
    r"CDLL|cdll|dlopen|[Ll]oad_?[Ll]ibrary|pathfinder|preload"
    r"|^\s*(?:import|from) (?:torch|cupy|jax|nvidia)\b",
    re.MULTILINE,
)


class GpuResult(msgspec.Struct, frozen=True):
    """The verdict on one GPU, from the GPU code alone."""

    name: str
    arch: str
    verdict: Verdict
    reason: str
    fix: str
    driver: str
    """The oldest NVIDIA driver that runs the code on it."""
    alternatives: tuple[str, ...]
    """Where the package picks one of several libraries: those that would serve."""
    driver_function: str
    """The imported function that sets ``driver``, if one does."""
    rocm: str
    """The oldest ROCm that loads the code, where its version or its target sets one."""


class CheckResult(msgspec.Struct, frozen=True):
    verdict: Verdict
    reason: str
    fix: str
    target: str
    gpus: tuple[GpuResult, ...]
    machine: Machine
    notes: tuple[str, ...] = ()
    """What is worth knowing, and does not change the verdict."""


class EnvironmentResult(msgspec.Struct, frozen=True):
    verdict: Verdict
    """The worst verdict of any package; ``unknown`` if there are no packages."""
    environment: str
    machine: Machine
    packages: tuple[CheckResult, ...]
    unchecked: tuple[str, ...]
    """The distributions that do not list their files, such as editable ones."""


def check(
    target: StrPath,
    *,
    gpu: str | None = None,
    driver: str | None = None,
    python: StrPath | None = None,
    glibc: str | None = None,
    rocm: str | None = None,
) -> CheckResult:
    """Judge a wheel, a library or an installed distribution. None of its code is run.

    Without ``gpu``, this machine is read, and the other arguments replace its facts. With ``gpu``, another
    machine is meant, and only the facts that are given count. An installed distribution is always held
    against the environment that it is in.
    """
    path = Path(target)
    machine, environment = _machine_and_environment(
        gpu, driver, python, glibc, rocm, is_installed=not path.is_file()
    )
    if environment is None:
        return _judge(inventory.read(path), machine, Findings([], []))

    loader = DynamicLoader(environment)
    if path.is_file():
        package = _package_of_file(path, inventory.read(path, symbols=True), loader)
    else:
        package = _package_of_distribution(_find_distribution(os.fspath(target), environment))
    return _judge(package.inventory, machine, imports.examine(package, loader))


def check_environment(
    *,
    gpu: str | None = None,
    driver: str | None = None,
    python: StrPath | None = None,
    glibc: str | None = None,
    rocm: str | None = None,
) -> EnvironmentResult:
    """Judge each installed distribution that holds GPU code, or links torch or a GPU toolkit."""
    machine, environment = _machine_and_environment(gpu, driver, python, glibc, rocm, is_installed=True)
    assert environment is not None
    loader = DynamicLoader(environment)

    # Reading and decompressing take most of the time, and free the interpreter.
    distributions = environment.distributions()
    with process.ThreadPool(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        readings = [pool.submit(_package_of_distribution, distribution) for distribution in distributions]

    results = []
    unchecked = []
    for distribution, reading in zip(distributions, readings, strict=True):
        try:
            package = reading.result()
        except inventory.UnlistedError:
            unchecked.append(distribution.name)
        except (InputError, OSError) as error:
            # One damaged package must not hide the answers for the others.
            results.append(_unreadable(f"{distribution.name} {distribution.version}", error, machine))
        else:
            if _is_gpu_package(package.inventory):
                results.append(_judge(package.inventory, machine, imports.examine(package, loader)))

    verdicts: list[Verdict] = [result.verdict for result in results] or ["unknown"]
    verdict = max(verdicts, key=gpu_rule.VERDICTS.index)
    return EnvironmentResult(verdict, str(environment.prefix), machine, tuple(results), tuple(unchecked))


def _machine_and_environment(
    gpu: str | None,
    driver: str | None,
    python: StrPath | None,
    glibc: str | None,
    rocm: str | None,
    *,
    is_installed: bool,
) -> tuple[Machine, Environment | None]:
    """The machine and the environment to judge against. The latter is None if its Python is not here."""
    names_environment = python is not None and (os.sep in os.fspath(python) or Path(python).is_dir())
    version = None if python is None or names_environment else os.fspath(python)
    machine = machines.describe(gpu, driver, version, glibc, rocm)
    if rocm and not machine.torch:
        # An extension runs on torch's ROCm. With no torch to ask, the given one stands for that too.
        machine = machine.with_its_rocm_in_torch()

    if python is not None and names_environment:
        environment = python_env.at(Path(python))
    elif is_installed:
        environment = python_env.active()
    elif gpu is None and python_env.active().python == machine.python:
        return machine, python_env.active()  # The machine has this environment's facts already.
    else:
        return machine, None

    # The environment's facts stand wherever no argument gave one.
    stated_python = machine.python if version else environment.python
    glibc = machine.glibc or machine_facts.installed_glibc()
    return machines.with_environment(machine, environment).replace(
        python=stated_python, glibc=glibc
    ), environment


def _judge(contents: Inventory, machine: Machine, findings: Findings) -> CheckResult:
    needs = Needs.of_inventory(contents)
    gpus = []
    for gpu in devices.preferred(machine.gpus):
        on_gpu = rule.on_gpu(needs, gpu, machine.driver, rule.rocm_release(needs, machine))
        gpus.append(_gpu_result(gpu, on_gpu))
    judgement = _over_all_gpus(gpus) if gpus else _without_gpu(needs, machine)

    mismatches = [*rule.mismatches(needs, machine), *findings.problems]
    if mismatches:
        reasons = [mismatch.reason for mismatch in mismatches]
        fixes = [mismatch.fix for mismatch in mismatches]
        if judgement.verdict in ("no", "partial"):
            reasons.append(judgement.reason)
            fixes.append(judgement.fix)
        judgement = Judgement("no", _join_clauses(reasons), _join_clauses(fixes))

    notes = (*findings.notes, *_notes(needs, machine, judgement))
    return CheckResult(
        judgement.verdict, judgement.reason, judgement.fix, contents.file, tuple(gpus), machine, notes
    )


def _gpu_result(gpu: machine_facts.Gpu, judgement: Judgement) -> GpuResult:
    return GpuResult(
        name=gpu.name,
        arch=gpu.arch,
        verdict=judgement.verdict,
        reason=judgement.reason,
        fix=judgement.fix,
        driver=judgement.driver,
        alternatives=judgement.alternatives,
        driver_function=judgement.driver_function,
        rocm=judgement.rocm.release,
    )


def _over_all_gpus(gpus: list[GpuResult]) -> Judgement:
    verdict = gpu_rule.overall(gpu.verdict for gpu in gpus)
    reasons = [f"{gpu.name}: {gpu.reason}" if len(gpus) > 1 else gpu.reason for gpu in gpus]
    return Judgement(verdict, _join_clauses(reasons), _join_clauses(gpu.fix for gpu in gpus))


def _join_clauses(clauses: Iterable[str]) -> str:
    """Join clauses with semicolons, leaving out repeated and empty ones."""
    return "; ".join(dict.fromkeys(clause for clause in clauses if clause))


def _without_gpu(needs: Needs, machine: Machine) -> Judgement:
    name_a_gpu = "name the GPU that you mean with --gpu, such as --gpu T4"
    if gpu_rule.holds_kernels(needs.libraries):
        if machine.fault:
            return Judgement("unknown", machine.fault, f"repair the driver, or {name_a_gpu}")
        return Judgement("no", "holds GPU code, and no GPU was found on this machine", name_a_gpu)
    if needs.skipped:
        return Judgement("unknown", f"no compiled GPU code was found, but {rule.not_read(needs.skipped)}")
    if needs.kernel_sources:
        reason = (
            f"ships kernel sources, such as {needs.kernel_sources[0]}, and no GPU was found on this machine"
        )
        return Judgement("unknown", reason, name_a_gpu)
    return Judgement("native", "holds no GPU code, and suits this machine")


def _notes(needs: Needs, machine: Machine, judgement: Judgement) -> list[str]:
    notes = []
    if advice := rule.advice_on_other_amd_gpus(needs, machine):
        notes.append(advice)
    if needs.skipped and "not read" not in judgement.reason:
        notes.append(rule.not_read(needs.skipped))
    if needs.executable_stack and machine_facts.numbers(machine.glibc) < rule.NO_EXECUTABLE_STACK_SINCE:
        library = needs.executable_stack[0]
        notes.append(f"{library} asks for an executable stack, so it will not load with glibc 2.41 or newer")
    return notes


def _package_of_file(path: Path, contents: Inventory, loader: DynamicLoader) -> Package:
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
    """Whether a package's Python code may load libraries by their paths.

    A package of plain libraries counts too, since whoever uses it loads what it needs.
    """
    has_extension_module = any(not Path(file.path).name.startswith("lib") for file in contents.native)
    has_code = any(source.strip() for source in python_sources)
    if not has_extension_module and not has_code:
        return True
    return any(_LOADS_LIBRARIES.search(source) for source in python_sources)


def _lacks_a_requirement(contents: Inventory, environment: Environment) -> bool:
    for requirement in metadata.requirements(contents.requires):
        if not metadata.is_for_an_extra(requirement) and environment.distribution(requirement.name) is None:
            return True
    return False


def _package_of_distribution(distribution: "Distribution") -> Package:
    """Read an installed distribution."""
    contents = inventory.read_installed(distribution)
    folder = inventory.site_folder(distribution)

    @functools.cache
    def loads_libraries_itself() -> bool:
        modules = [name for name in inventory.recorded_names(distribution) if name.endswith(".py")]
        sources = [machine_facts.read_text(folder / name) for name in modules]
        return _may_load_libraries(sources, contents)

    return Package(contents, folder, loads_libraries_itself, is_installed=True)


def _find_distribution(name: str, environment: Environment) -> "Distribution":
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


def _unreadable(target: str, error: InputError | OSError, machine: Machine) -> CheckResult:
    cause = error.cause if isinstance(error, InputError) else str(error)
    return CheckResult("unknown", f"cannot be read: {cause}", "install it again", target, (), machine)


def _is_gpu_package(contents: Inventory) -> bool:
    if gpu_rule.holds_kernels(contents.libraries):
        return True
    return any(map(is_followed, linkage.external_libraries(contents)))
