"""The Python, torch and toolkit that a project's first matrix starts with."""

from typing import NamedTuple

from wheelmatrix.errors import InputError
from wheelmatrix.gpu.toolkit import Toolkit
from wheelmatrix.matrix import torch
from wheelmatrix.matrix.reading.axes import DEFAULT_PYTHON, KNOWN_PYTHONS
from wheelmatrix.project import reader
from wheelmatrix.project.survey import Survey
from wheelmatrix.project.survey.release_setup import ReleaseSetup
from wheelmatrix.versions import Platform, PythonVersion

_DEFAULT_CUDA = Toolkit("cuda", 12, 8)
_DEFAULT_ROCM = Toolkit("rocm", 6, 4)
_OLDEST_CUDA_WITHOUT_AN_IMAGE = Toolkit("cuda", 12, 0)


class Versions(NamedTuple):
    pythons: list[PythonVersion]
    torch: str
    """Empty for a project that does not build against it."""
    toolkit: Toolkit
    reason_for_toolkit: str = ""


def choose(project: Survey, release: ReleaseSetup, installed_rocm: Toolkit | None) -> Versions:
    """The Python nearest to the default, and the newest torch, that the project takes."""
    pythons = _pythons(project, release)
    toolkit = Toolkit("cpu")
    reason = ""
    if project.cuda and release.cuda and release.cuda >= _OLDEST_CUDA_WITHOUT_AN_IMAGE:
        toolkit, reason = release.cuda, "as in its cibuildwheel settings"
    elif project.cuda:
        toolkit = _DEFAULT_CUDA
    elif project.hip:
        found = for_rocm(project, release, installed_rocm)
        if found is None:
            raise _no_torch(project, "ROCm")
        return found

    if project.torch is None:
        return Versions(_wanted(pythons, release), "", toolkit, reason)

    for version in project.torch.filter(reversed(torch.releases())):
        if toolkit.kind == "cuda":
            # Then `pip install` gives the wheel's users the very torch that it was built against.
            toolkit = torch.on_pypi(version) or toolkit
            reason = "as in PyPI's build of this torch"
        elif toolkit not in torch.toolkits(version, Platform.X86_64):
            continue
        usable = [python for python in pythons if str(python) in torch.pythons(version)]
        if usable:
            return Versions(_wanted(usable, release), _shortest(version), toolkit, reason)
    raise _no_torch(project, toolkit.title)


def for_rocm(project: Survey, release: ReleaseSetup, installed: Toolkit | None) -> Versions | None:
    """The installed ROCm if the project takes a torch for it, and else the newest torch's newest ROCm."""
    pythons = _pythons(project, release)
    if project.torch is None:
        return Versions(_wanted(pythons, release), "", installed or _DEFAULT_ROCM)

    candidates = []
    for version in project.torch.filter(reversed(torch.releases())):
        usable = [python for python in pythons if str(python) in torch.pythons(version)]
        for toolkit in sorted(torch.toolkits(version, Platform.X86_64), reverse=True):
            if usable and toolkit.kind == "rocm":
                reason = "this torch has a build for it"
                candidates.append(Versions(_wanted(usable, release), _shortest(version), toolkit, reason))
    for_installed = [versions for versions in candidates if versions.toolkit == installed]
    return next(iter(for_installed or candidates), None)


def _no_torch(project: Survey, toolkit: str) -> InputError:
    return InputError(
        f"no known build of torch{project.torch} suits {toolkit} and Python{project.pythons}",
        "write matrix.yaml by hand, with torch and torch-index",
    )


def _pythons(project: Survey, release: ReleaseSetup) -> list[PythonVersion]:
    """Those that the project takes, the nearest to the default first."""
    allowed = [python for python in KNOWN_PYTHONS if reader.allows(project.pythons, python)]
    if not allowed:
        known = f"{KNOWN_PYTHONS[0]} to {KNOWN_PYTHONS[-1]}"
        raise InputError(f"requires-python ({project.pythons}) allows none of {known}", "widen it")
    released = [python for python in allowed if python in (release.pythons or ())]
    return sorted(released or allowed, key=lambda python: abs(python.minor - DEFAULT_PYTHON.minor))


def _wanted(pythons: list[PythonVersion], release: ReleaseSetup) -> list[PythonVersion]:
    """One Python is enough for a first try, unless the project has said which it wants."""
    if release.lists_pythons and release.pythons:
        return sorted(pythons)
    return pythons[:1]


def _shortest(version: str) -> str:
    """``2.9`` in place of its newest patch."""
    minor = torch.minor(version)
    return minor if torch.newest(minor) == version else version
