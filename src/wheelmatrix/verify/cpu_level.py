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
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from wheelmatrix import process
from wheelmatrix.errors import FailedError, UnavailableError
from wheelmatrix.gpu.drivers import numbers
from wheelmatrix.verify import commands, import_level, libraries, outcome
from wheelmatrix.verify.install import Installed

# qemu's oldest Intel and AMD model of each x86-64 level.
MODELS = {
    "v1": ("Conroe", "Opteron_G1"),
    "v2": ("Nehalem", "Opteron_G4"),
    "v3": ("Haswell-noTSX", "EPYC"),
}
_FIRST_WITH_AVX = "7.2"


class _TooOld(UnavailableError):
    """Python or a dependency does not run on a CPU, so that the wheel cannot be tried there."""


def emulator(level: str = "v1") -> str:
    """The qemu that emulates this level."""
    if os.uname().machine != "x86_64":
        raise UnavailableError("CPUs are emulated on x86_64 only")
    if level not in MODELS:
        raise UnavailableError(f"qemu cannot emulate x86-64-{level} (AVX-512)")
    program = shutil.which("qemu-x86_64") or shutil.which("qemu-x86_64-static")
    if not program:
        raise UnavailableError("qemu-x86_64 is not installed", "install the qemu-user package")
    if level == "v3" and _version(program) < numbers(_FIRST_WITH_AVX):
        raise UnavailableError(
            "this qemu cannot emulate AVX2", f"install qemu-user {_FIRST_WITH_AVX} or later"
        )
    return program


def test(installed: Installed) -> str:
    """Try the wheel's level. If its dependencies need more, still look for faults on the levels above."""
    room = installed.room
    on_host = dataclasses.replace(room, options=msgspec.structs.replace(room.options, container=None))
    installed = dataclasses.replace(installed, room=on_host)
    level = room.options.cpu_level
    try:
        _test_level(installed, level)
    except FailedError:
        if room.image:
            _require_host(installed)
        raise
    except _TooOld as too_old:
        for higher in (name for name in MODELS if name > level):
            with contextlib.suppress(_TooOld):
                _test_level(installed, higher)
                fix = f"the wheel passed on {' and '.join(MODELS[higher])}, so declare `cpu-level: {higher}`"
                raise UnavailableError(too_old.cause, fix) from None
        raise
    return f"on {' and '.join(MODELS[level])}"


def _require_host(installed: Installed) -> None:
    try:
        import_level.test(installed)
    except (FailedError, UnavailableError) as error:
        raise UnavailableError(f"qemu runs outside the image, where {error.cause}") from None


def _test_level(installed: Installed, level: str) -> None:
    qemu = emulator(level)
    command = installed.room.options.smoke.run
    for model in MODELS[level]:
        imported = _try(installed, qemu, model, command, f"`{command}`") if command else frozenset()
        if not command or not imported.issuperset(installed.modules):
            what = f"import {', '.join(installed.modules)}"
            _try(installed, qemu, model, _importing(installed.modules), what)


def _try(installed: Installed, qemu: str, model: str, command: str, what: str) -> frozenset[str]:
    """Run a command on one model, and return what it imported. A failure is traced to whose it is."""
    with _emulated(installed, qemu, model) as started:
        ran = commands.run(installed, command, what)
    if ran.result.ok and not started.exists():
        raise UnavailableError(
            f"{what} started neither `python` nor a program of the wheel, so nothing ran emulated"
        )
    if ran.result.ok:
        return ran.imported
    options = installed.room.options
    cause = f"{what} {outcome.ending(ran.result, options.smoke.timeout)}"
    if ran.result.timed_out:
        raise FailedError(f"on an emulated {model}, {cause}")
    native = commands.run(installed, command, what)
    if not native.result.ok:
        raise FailedError(
            f"{what} {outcome.ending(native.result, options.smoke.timeout)}", "it fails without emulation too"
        )
    others = _dependencies(installed, native.imported)
    with _emulated(installed, qemu, model):
        if not commands.run(installed, _importing(others)).result.ok:
            whose = f"one of its dependencies ({', '.join(others)})" if others else "Python itself"
            raise _TooOld(f"{whose} does not run on an emulated {model}")
    raise FailedError(
        f"on an emulated {model}, {cause}",
        f"it needs more than x86-64-{options.cpu_level}: drop flags such as -mavx2, choose that code at "
        "run time, or raise `cpu-level`",
    )


def _dependencies(installed: Installed, imported: Iterable[str]) -> list[str]:
    """The other distributions' packages among these modules."""
    tops = {name.partition(".")[0] for name in imported} - set(installed.inventory.modules)
    return sorted(
        name for name in tops if name[:1].isalpha() and (installed.site / name / "__init__.py").exists()
    )


def _importing(modules: Iterable[str]) -> str:
    return shlex.join(["python", "-c", "import sys; list(map(__import__, sys.argv[1:]))", *modules])


@contextlib.contextmanager
def _emulated(installed: Installed, qemu: str, model: str) -> Iterator[Path]:
    """Put qemu in front of the programs, and give the file that appears when one of them starts."""
    started = installed.room.empty_folder() / "started"
    members = (file.path for file in installed.inventory.native if not libraries.is_shared(file.path))
    programs = [installed.python, *(p for p in map(installed.path, members) if os.access(p, os.X_OK))]
    with contextlib.ExitStack() as undo:
        for program in programs:
            real = program.rename(program.with_name(f".native-{program.name}"))
            undo.callback(real.replace, program)
            start = shlex.join([qemu, "-cpu", f"{model},check=off", "-0", str(program), str(real)])
            program.write_text(f'#!/bin/sh\n: >{shlex.quote(str(started))}\nexec {start} "$@"\n')
            program.chmod(0o755)
        yield started


@functools.cache
def _version(qemu: str) -> tuple[int, ...]:
    found = re.search(r"version (\d+\.\d+)", process.run([qemu, "--version"], timeout=60).output)
    return numbers(found[1]) if found else ()
