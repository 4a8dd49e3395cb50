"""The import level: with only its declared runtime, the wheel imports and each GPU library opens."""

from collections.abc import Iterator
from pathlib import Path

from wheelmatrix import process
from wheelmatrix.errors import FailedError, UnavailableError, WheelmatrixError
from wheelmatrix.gpu.drivers import numbers
from wheelmatrix.verify import libraries, outcome
from wheelmatrix.verify.install import Installed

_TORCH_STEP = "import torch"


def test(installed: Installed) -> str:
    """Import the modules and open the GPU libraries, in one process."""
    outcome.raise_worst(_problems(installed))
    return ""


def _problems(installed: Installed) -> Iterator[WheelmatrixError]:
    room = installed.room
    report = room.empty_folder() / "report"
    argv: process.Argv = [installed.python, "-I", room.probe("imports"), report, *_steps(installed)]
    result = room.run(argv, cwd=room.empty_folder())
    ending = outcome.ending(result, room.options.smoke.timeout)
    if not report.exists():
        raise UnavailableError(f"Python did not start: it {ending}")
    step, done = "starting Python", False
    for line in report.read_text(errors="replace").replace(f"{installed.site}/", "").split("\n"):
        kind, _, words = line.partition(" ")
        if kind == "glibc" and numbers(words) < numbers(installed.glibc):
            raise UnavailableError(f"the wheel needs glibc {installed.glibc}, and {words} is here")
        if kind == "error" and step == _TORCH_STEP:
            raise _without_torch(installed, words)
        if kind == "step":
            step = words
        elif kind == "error":
            yield _explain(installed, step, words)
        elif kind == "mapped" and step != _TORCH_STEP:
            yield from _strays(installed, step, installed.site / words)
        done |= kind == "done"
    if not (done and result.ok):
        yield (UnavailableError if step == _TORCH_STEP else FailedError)(f"{step} {ending}")


def _steps(installed: Installed) -> Iterator[str]:
    for module in installed.modules:
        yield from ("import", module)
    native = {file.path for file in installed.inventory.native}
    for library in installed.inventory.libraries:
        if library.path in native and libraries.is_shared(library.path):
            yield from ("dlopen", str(installed.path(library.path)))


def _without_torch(installed: Installed, error: str) -> WheelmatrixError:
    if "torch" in installed.inventory.modules:
        return _explain(installed, _TORCH_STEP, error)
    return UnavailableError(
        f"the wheel needs torch, which does not import here: {error}",
        "install it and pass --system-site-packages",
    )


def _explain(installed: Installed, step: str, error: str) -> WheelmatrixError:
    if lack := libraries.lack(step, error, installed.room.options):
        return lack
    fix = ""
    if libraries.NOT_FOUND.search(error):
        fix = "vendor it (`repair.library-path`), or depend on its package (`requires`)"
    if error.startswith("ModuleNotFoundError"):
        fix = "declare the dependency (`requires`), or name the modules to import (`smoke.import`)"
    return FailedError(f"{step} failed: {error}", fix)


def _strays(installed: Installed, step: str, path: Path) -> Iterator[FailedError]:
    """Whether a loaded file is one that users will not have."""
    room, options = installed.room, installed.room.options
    if any(
        path.is_relative_to(place.resolve()) for place in (room.folder, *options.sites, *options.library_dirs)
    ):
        return
    python = installed.python.resolve().parents[1]
    for toolchain in (place.resolve() for place in options.forbidden):
        is_pythons = path.is_relative_to(python) and python.is_relative_to(toolchain)
        if path.is_relative_to(toolchain) and not is_pythons:
            yield FailedError(
                f"{step} loaded {path} from the toolchain, which users do not have",
                "remove that path from the wheel's RPATHs and code",
            )
    if libraries.is_cudas(path.name) and not libraries.is_the_machines(path.name, options):
        yield FailedError(
            f"{step} loaded {path} from this machine, not from the wheel or its dependencies",
            "depend on its package (`requires`), or set `runtime: system`",
        )
