"""The cpu level: the wheel imports, and ``smoke.run`` passes, on the oldest CPUs of its level.

qemu-user emulates one program, and not those that it starts. So for the length of a test the
environment's Python and the wheel's own programs are replaced by scripts that start them under qemu.
"""

import contextlib
import dataclasses
import functools
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from wheelmatrix.machine_facts import numbers
from wheelmatrix.toolchain import pythons
from wheelmatrix.util import process
from wheelmatrix.util.errors import FailedError, UnavailableError
from wheelmatrix.util.versions import Platform, build_machine
from wheelmatrix.verify import attempt, import_level, interpreters, library_owners, shell_command
from wheelmatrix.verify.installation import Installed

# qemu's oldest Intel and AMD model of each x86-64 level.
MODELS = {
    "v1": ("Conroe", "Opteron_G1"),
    "v2": ("Nehalem", "Opteron_G4"),
    "v3": ("Haswell-noTSX", "EPYC"),
}
# aarch64 has no levels. Its wheels are built for ARMv8.0, which is all that this model has.
_OLDEST_ARM = "cortex-a53"
_FIRST_QEMU_WITH_AVX = "7.2"


class _CpuTooOld(UnavailableError):
    """Python or a dependency does not run on a CPU, so that the wheel cannot be tried there."""


@dataclasses.dataclass(frozen=True)
class _Command:
    """The user's ``smoke.run``, or an import of ours."""

    text: str
    title: str
    is_users: bool

    def run(self, installed: Installed) -> shell_command.Outcome:
        return shell_command.run(installed, self.text, title=self.title, is_users=self.is_users)


def emulator(level: str = "v1") -> str:
    """The qemu that emulates this level."""
    if build_machine() is not Platform.X86_64:
        raise UnavailableError("CPUs are emulated on x86_64 only")
    if level not in MODELS:
        raise UnavailableError(f"qemu cannot emulate x86-64-{level} (AVX-512)")
    program = shutil.which("qemu-x86_64") or shutil.which("qemu-x86_64-static")
    if not program:
        raise UnavailableError("qemu-x86_64 is not installed", "install the qemu-user package")
    if level == "v3" and _qemu_version(program) < numbers(_FIRST_QEMU_WITH_AVX):
        raise UnavailableError(
            "this qemu cannot emulate AVX2", f"install qemu-user {_FIRST_QEMU_WITH_AVX} or later"
        )
    return program


def test(installed: Installed) -> str:
    """Try the wheel on the CPUs of its level. qemu runs on this machine, also where there is an image."""
    if installed.sandbox.options.emulated:
        qemu = str(pythons.qemu(Platform.AARCH64))
        _test_model(installed, qemu, _OLDEST_ARM)
        return f"on {_OLDEST_ARM}, under qemu-aarch64"

    was_in_image = bool(installed.sandbox.image)
    installed = _on_this_machine(installed)
    level = installed.sandbox.options.cpu_level
    try:
        _test_level(installed, level)
    except FailedError:
        if was_in_image:
            _require_import_outside_image(installed)
        raise
    except _CpuTooOld as too_old:
        # The wheel's own level cannot be shown, but a fault on a higher one would still be its fault.
        higher = _first_passing_level(installed, above=level)
        if higher is None:
            raise
        fix = f"the wheel passed on {' and '.join(MODELS[higher])}, so declare `cpu-level: {higher}`"
        raise UnavailableError(too_old.cause, fix) from None
    return f"on {' and '.join(MODELS[level])}"


def _on_this_machine(installed: Installed) -> Installed:
    options = msgspec.structs.replace(installed.sandbox.options, container=None)
    return dataclasses.replace(installed, sandbox=dataclasses.replace(installed.sandbox, options=options))


def _require_import_outside_image(installed: Installed) -> None:
    try:
        import_level.test(installed)
    except (FailedError, UnavailableError) as error:
        raise UnavailableError(f"qemu runs outside the image, where {error.cause}") from None


def _first_passing_level(installed: Installed, above: str) -> str | None:
    for level in MODELS:
        if level > above:
            with contextlib.suppress(_CpuTooOld):
                _test_level(installed, level)
                return level
    return None


def _test_level(installed: Installed, level: str) -> None:
    qemu = emulator(level)
    for model in MODELS[level]:
        _test_model(installed, qemu, model)


def _test_model(installed: Installed, qemu: str, model: str) -> None:
    users_command = installed.sandbox.options.smoke.run
    if users_command:
        command = _Command(users_command, f"`{users_command.strip()}`", is_users=True)
        modules = _pass_emulated(command, installed, qemu, model)
        if modules.issuperset(installed.modules):
            return
    _pass_emulated(_import_command(installed.modules), installed, qemu, model)


def _pass_emulated(command: _Command, installed: Installed, qemu: str, model: str) -> frozenset[str]:
    """Run a command on one model, and return the modules that it imported."""
    with _emulation(installed, qemu, model) as started_marker:
        emulated = command.run(installed)
    if emulated.result.ok:
        if not started_marker.exists():
            raise UnavailableError(
                f"{command.title} started neither `python` nor a program of the wheel, "
                "so nothing ran emulated"
            )
        return emulated.modules

    # It failed. That may be the command's fault, a dependency's or the wheel's.
    options = installed.sandbox.options
    failure = attempt.describe_failure(emulated.result, options.smoke.timeout)
    cause = f"on an emulated {model}, {command.title} {failure}"
    if emulated.result.timed_out:
        raise FailedError(cause)

    native = command.run(installed)
    if not native.result.ok:
        native_ending = attempt.describe_failure(native.result, options.smoke.timeout)
        also = "it fails on the newest CPU too" if options.emulated else "it fails without emulation too"
        raise FailedError(f"{command.title} {native_ending}", also)

    dependencies = _dependencies(installed, native.modules)
    with _emulation(installed, qemu, model):
        dependencies_run = _import_command(dependencies).run(installed).result.ok
    if not dependencies_run:
        failing_part = (
            f"one of its dependencies ({', '.join(dependencies)})" if dependencies else "Python itself"
        )
        raise _CpuTooOld(f"{failing_part} does not run on an emulated {model}")

    if options.emulated:
        raise FailedError(
            cause, "it needs more than ARMv8.0: drop its -march flag, or choose that code at run time"
        )
    raise FailedError(
        cause,
        f"it needs more than x86-64-{options.cpu_level}: drop flags such as -mavx2, choose that code at "
        "run time, or raise `cpu-level`",
    )


def _dependencies(installed: Installed, modules: Iterable[str]) -> list[str]:
    """The other distributions' public packages among these modules."""
    top_level = {name.partition(".")[0] for name in modules}
    packages = []
    for name in sorted(top_level - set(installed.inventory.modules)):
        if name[:1].isalpha() and (installed.site / name / "__init__.py").exists():
            packages.append(name)
    return packages


def _import_command(modules: Sequence[str]) -> _Command:
    argv = ["python", "-c", "import sys; list(map(__import__, sys.argv[1:]))", *modules]
    return _Command(shlex.join(argv), f"import {', '.join(modules)}", is_users=False)


@contextlib.contextmanager
def _emulation(installed: Installed, qemu: str, model: str) -> Iterator[Path]:
    """Put qemu in front of the programs, and give the file that appears when one of them starts."""
    started_marker = installed.sandbox.empty_folder() / "started"
    with contextlib.ExitStack() as undo:
        for program in _programs(installed):
            real = program.rename(program.with_name(f".native-{program.name}"))
            undo.callback(real.replace, program)
            start = shlex.join(_start_command(installed, program, real, qemu, model))
            program.write_text(f'#!/bin/sh\n: >{shlex.quote(str(started_marker))}\nexec {start} "$@"\n')
            program.chmod(0o755)
        yield started_marker


def _start_command(installed: Installed, program: Path, real: Path, qemu: str, model: str) -> list[str]:
    """The command that runs ``real`` on a model, as if it were still called ``program``."""
    # -0 keeps the program's own name, from which Python finds its virtual environment.
    if not installed.sandbox.options.emulated:
        return [qemu, "-cpu", f"{model},check=off", "-0", str(program), str(real)]
    if program == installed.python:  # It is a script that starts qemu itself.
        return ["env", f"QEMU_CPU={model}", str(real)]
    libraries = pythons.qemu_root(interpreters.find(installed.sandbox.options))
    return [qemu, "-cpu", model, "-L", str(libraries), "-0", str(program), str(real)]


def _programs(installed: Installed) -> list[Path]:
    programs = [installed.python]
    for file in installed.inventory.native:
        path = installed.path(file.path)
        if not library_owners.is_shared(file.path) and os.access(path, os.X_OK):
            programs.append(path)
    return programs


@functools.cache
def _qemu_version(qemu: str) -> tuple[int, ...]:
    banner = process.run([qemu, "--version"], timeout=60).output
    found = re.search(r"version (\d+\.\d+)", banner)
    return numbers(found[1]) if found else ()
