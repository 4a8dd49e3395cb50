"""What a project's cibuildwheel settings show of the wheels that it releases today."""

import re
from collections.abc import Sequence

import msgspec

from wheelmatrix.gpu import toolkit_facts
from wheelmatrix.gpu.toolkit import Toolkit
from wheelmatrix.project import cibuildwheel_settings
from wheelmatrix.project.reader import Project
from wheelmatrix.versions import Platform, PythonVersion

# As in `cuda-nvcc-12-4`, `/usr/local/cuda-12.4` and `manylinux_2_28_cuda12.4`.
_CUDA_VERSION = re.compile(r"cuda(?:-[a-z]+)*[-_:]?(1\d)[._-](\d)(?!\d)")
_PACKAGE_MANAGER = re.compile(r"\b(yum|dnf|apt|apt-get|yum-config-manager)\s")
_INSTALLING_SCRIPT = re.compile(r"install[_-]cuda[\w.-]*\.sh\b")
_INSTALLS_TORCH = re.compile(r"\bpip3? install\b.*\storch\b(?!-)")
# A hook that does any of this makes something that the wheel may need.
_DOES_MORE = re.compile(r"\b(cmake\s+(-|\.)|make\b|configure\b|git\s|patch\s|sed\s|python3?\s+[^-)])|\.sh\b")
_NAMES_A_COMPILER = re.compile(r"(CC|CXX|CUDACXX|CUDAHOSTCXX)=\W?/")


class ReleaseSetup(msgspec.Struct, frozen=True, kw_only=True):
    """The build applies the settings by itself. This is what a matrix must say besides, or need not."""

    pythons: tuple[PythonVersion, ...] | None = None
    """Those that `build` and `skip` leave. None if there are no settings."""
    lists_pythons: bool = False
    """Whether `build` names them, so that each is wanted."""
    cuda: Toolkit | None = None
    variables: frozenset[str] = frozenset()
    """Those that `environment` sets."""
    only_installs_cuda: bool = False
    """Whether `before-all` does nothing but what wheelmatrix does itself."""
    only_installs_torch: bool = False
    """The same for `before-build`."""
    environment_without_compilers: str | None = None
    """`environment` less the compilers that it names by path. None if it names none."""


def read(project: Project, pythons: Sequence[PythonVersion]) -> ReleaseSetup:
    """The project's settings for x86_64, and which of these Pythons they build for."""
    if not project.has_cibuildwheel_settings:
        return ReleaseSetup()
    selection = cibuildwheel_settings.selection(project.folder, pythons, Platform.X86_64)
    example = (selection.pythons or pythons)[0]
    build = cibuildwheel_settings.identifier(example, Platform.X86_64)
    settings = cibuildwheel_settings.read(project.folder, build, {})

    mentions = "\n".join([selection.image, settings.before_all, *settings.assignments])
    others = [assignment for assignment in settings.assignments if not _NAMES_A_COMPILER.match(assignment)]
    names_compilers = len(others) < len(settings.assignments)
    return ReleaseSetup(
        pythons=selection.pythons or None,
        lists_pythons=selection.is_explicit,
        cuda=_cuda_in(mentions),
        variables=frozenset(assignment.partition("=")[0] for assignment in settings.assignments),
        only_installs_cuda=_only_installs_cuda(settings.before_all),
        only_installs_torch=_only_installs_torch(settings.before_build),
        environment_without_compilers=" ".join(others) if names_compilers else None,
    )


def _cuda_in(text: str) -> Toolkit | None:
    for major, minor in _CUDA_VERSION.findall(text):
        toolkit = Toolkit("cuda", int(major), int(minor))
        if toolkit in toolkit_facts.known("cuda"):
            return toolkit
    return None


def _only_installs_cuda(hook: str) -> bool:
    rest, scripts = _INSTALLING_SCRIPT.subn("", hook)
    installs_cuda = scripts > 0 or (_PACKAGE_MANAGER.search(hook) is not None and "cuda" in hook)
    return installs_cuda and not _DOES_MORE.search(rest)


def _only_installs_torch(hook: str) -> bool:
    return _INSTALLS_TORCH.search(hook) is not None and not _DOES_MORE.search(hook)
