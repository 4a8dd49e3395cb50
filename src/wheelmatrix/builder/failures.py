"""Why a job failed, for which archs, and what to change in the matrix."""

import io
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import assert_never

from wheelmatrix.advice import diagnosis, rules
from wheelmatrix.advice.diagnosis import MISSING_MODULE, Finding
from wheelmatrix.builder.command_log import Record
from wheelmatrix.builder.remedies import (
    cpu_flags,
    missing_packages,
    missing_torch,
    older_versions,
    project_scripts,
    static_libraries,
)
from wheelmatrix.builder.setups import Setup
from wheelmatrix.builder.workspace import scratch
from wheelmatrix.planning.model import Compile
from wheelmatrix.release.model import Evidence
from wheelmatrix.source.snapshot import Snapshot
from wheelmatrix.util import process, store, text
from wheelmatrix.util.errors import FailedError
from wheelmatrix.vendors import archs

OUT_OF_MEMORY = "out-of-memory"
_DISK_FULL = "disk-full"
_WRONG_ARCH = "source-needs-other-arch"
_NO_TOOLKIT = "toolkit-not-found"
_NO_PROGRAM = "build-tool-missing"
_NO_LIBRARY = "dependency-missing"
_API_REMOVED = "toolkit-api-removed"
_VAGUE_KINDS = (rules.UNKNOWN, rules.SOURCE_ERROR)
_MISSING_KINDS = (_NO_TOOLKIT, _NO_PROGRAM, _NO_LIBRARY)
_KINDS_ABOUT_ARCHS = (_WRONG_ARCH, "arch-unsupported-by-toolkit")

# project/cibuildwheel_settings.py has the tests print this.
_FAILED_TEST_OF_PROJECT = re.compile(r"^wheelmatrix: the project's ([\w-]+) failed", re.MULTILINE)
_LINES_OF_A_TEST = 12
_KILLED = (-9, 137)
_LAST_LINES = 40
# A compiler deletes its temporary files when it fails, so a disk that was full has some room again.
_NEARLY_FULL_BYTES = 2 << 30
_FULL_BYTES = 1 << 20


class JobError(FailedError):
    """A compile that failed, with the diagnosis."""

    def __init__(
        self, kind: str, cause: str, fix: str, failing_archs: Iterable[str] = (), context: Sequence[str] = ()
    ) -> None:
        super().__init__(cause, fix)
        self.kind = kind
        self.failing_archs = archs.ordered(failing_archs)
        """The archs for which it fails. Cells that have none of them can still be built."""
        self.context = context
        """The lines of the log that show it."""
        self.evidence: tuple[Evidence, ...] = ()
        """The test that the wheel failed, if that is the failure."""


def explain(
    job: Compile, setup: Setup, result: process.Result, log: Path, start: int, commands: Sequence[Record]
) -> JobError:
    """The diagnosis of a failed attempt, whose part of the log begins at byte ``start``."""
    if result.timed_out:
        fix = "raise `timeout`, and run again: what was compiled is in the cache"
        return JobError("timeout", f"the job took more than {job.run.timeout:g} s", fix)

    if failed_test := _FAILED_TEST_OF_PROJECT.search(result.output):
        return _project_test(failed_test[1], result.output[: failed_test.start()])

    with log.open("rb") as file:
        file.seek(start)
        toolkit = job.toolkit if job.toolkit.kind != "cpu" else None
        found = diagnosis.diagnose(file, toolkit, in_matrix=True)
    if made_pure_wheel(result.output) and all(finding.kind == rules.UNKNOWN for finding in found):
        return _pure_wheel(commands)
    first = found[0] if found else _from_exit_code(result.code)

    # The first of these that recognises the failure knows more than the log alone can say.
    error = (
        _full_tmpdir(first)
        or _missing_torch(job, first)
        or _missing_package(job, setup, first, found, result.output)
        or _lost_cpu_flag(job, first, commands, result.output)
        or _as_diagnosed(job, setup.source, first, commands)
    )
    if turn_off := project_scripts.failed_hook(result.output):
        fix = turn_off if error.kind == rules.UNKNOWN else f"{error.fix} {turn_off}"
        return JobError(error.kind, error.cause, fix, error.failing_archs, error.context)
    return error


def made_pure_wheel(output: str) -> bool:
    """Whether auditwheel or cibuildwheel refused the wheel for holding no compiled code."""
    return "does not look like a platform wheel" in output or "a pure Python wheel was generated" in output


def no_device_compile(job: Compile, source: Snapshot, output: str) -> JobError:
    """The failure of a GPU job that built a wheel without calling the GPU compiler."""
    switches = project_scripts.unset_switches(job, project_scripts.read(source))
    advice = " and ".join(switches) or "the project's switch for that, often FORCE_CUDA or NAME_FORCE_BUILD"
    if modules := sorted(set(MISSING_MODULE.findall(output))):
        advice += f"; the build also failed to import {', '.join(modules)}, which `build-requires` can add"
    advice += ". If it only calls the driver, NVRTC or a library, set `kernels: runtime`"
    return JobError(
        "no-gpu-at-build",
        "the build compiled no GPU code: it built for the CPU alone, or downloaded a wheel",
        f"make it build from source for a GPU that it cannot see: set {advice}",
    )


def _project_test(setting: str, output: str) -> JobError:
    return JobError(
        "test-failed",
        f"the wheel was built, and the `{setting}` of the project's cibuildwheel settings failed",
        "correct the code or the test. If the test needs a GPU, move it to `smoke.gpu`, and turn it off "
        'here with `env: {CIBW_TEST_COMMAND: ""}`',
        context=text.redact(output).splitlines()[-_LINES_OF_A_TEST:],
    )


def _pure_wheel(commands: Sequence[Record]) -> JobError:
    if any(command.device for command in commands):
        return JobError(
            "pure-wheel",
            "the build compiled GPU code, and left it out of the wheel",
            "have the project install its library: with CMake, by `install(TARGETS ... DESTINATION PACKAGE)`",
        )
    return JobError(
        "pure-wheel",
        "the build made a pure Python wheel, with no compiled code",
        "turn the project's extension on in `env` or `cmake`; if it has none here, remove this entry, "
        "and make that wheel with `python -m build`",
    )


def _from_exit_code(code: int) -> Finding:
    """What can be said of a build whose log shows no error."""
    if code in _KILLED:
        return Finding(
            kind=OUT_OF_MEMORY, line=0, cause="the build was killed", fix=rules.fix_for(OUT_OF_MEMORY)
        )
    return Finding(
        kind=rules.UNKNOWN, line=0, cause=f"the build exited with {code}", fix="read the end of the log"
    )


def _full_tmpdir(first: Finding) -> JobError | None:
    tmpdir = scratch.root().parent
    usage = shutil.disk_usage(tmpdir)
    # With no room at all, a build can fail in any words.
    is_full = usage.free < (_NEARLY_FULL_BYTES if first.kind == _DISK_FULL else _FULL_BYTES)
    cache_is_fuller = shutil.disk_usage(store.cache_dir()).free < usage.free
    if cache_is_fuller or not is_full:
        return None
    return JobError(
        _DISK_FULL,
        f"TMPDIR, where jobs work, is full: {tmpdir} holds {text.size(usage.total)}",
        "free some space there, or set TMPDIR to a folder on a larger disk",
        context=first.context,
    )


def _missing_torch(job: Compile, first: Finding) -> JobError | None:
    fix = missing_torch.advice(first, job)
    if not fix:
        return None
    kind = _NO_LIBRARY if first.kind in _VAGUE_KINDS else first.kind
    return JobError(kind, "The build needs torch, and the matrix names none.", fix, context=first.context)


def _missing_package(
    job: Compile, setup: Setup, first: Finding, found: Sequence[Finding], output: str
) -> JobError | None:
    if first.kind in _MISSING_KINDS:
        # All that is missing is named at once, so that one edit is enough.
        lines = []
        for finding in found:
            if finding.kind in _MISSING_KINDS:
                lines += [finding.text, *finding.context]
    elif first.kind == rules.UNKNOWN:
        lines = output.splitlines()[-_LAST_LINES:]
    else:
        return None

    missing = missing_packages.find("\n".join(lines), job)
    if not missing:
        return None
    fix = missing_packages.advice(missing, job, installs_packages=setup.toolchain.has_sysroot)
    names = [item.name for item in missing if not item.is_program]
    if switches := static_libraries.switches(names, setup.source, job):
        fix += f" Set {' and '.join(switches)}, or it may ask for a static library that packages lack."
    if first.kind != rules.UNKNOWN:
        return JobError(first.kind, first.cause, fix, context=first.context)
    kind = _NO_PROGRAM if missing[0].is_program else _NO_LIBRARY
    return JobError(kind, f"The build cannot find {missing[0].name}.", fix, context=first.context)


def _lost_cpu_flag(job: Compile, first: Finding, commands: Sequence[Record], output: str) -> JobError | None:
    replacement = cpu_flags.replacement_in_failed(commands)
    level = cpu_flags.level_needed(output, job)
    if not (replacement and level):
        return None
    return JobError(
        "cpu-level-too-low",
        f"The shim {replacement}, so that the wheel does not depend on this machine's CPU, and the source "
        "needs newer instructions than that.",
        f"Set `cpu-level: {level}`, and the wheel will need such a CPU. Or turn that code off.",
        context=first.context,
    )


def _as_diagnosed(job: Compile, source: Snapshot, first: Finding, commands: Sequence[Record]) -> JobError:
    """The log's first finding, with the archs to blame and with the fix made exact where it can be."""
    kind, fix = first.kind, first.fix
    failing_archs = _failing_archs(kind, commands)
    if failing_archs and kind in _VAGUE_KINDS:
        kind, fix = _WRONG_ARCH, rules.fix_for(_WRONG_ARCH)
    elif kind == _NO_TOOLKIT and (job.toolkit.kind == "cpu" or fix == rules.fix_for(kind)):
        fix = _where_the_toolkit_is(job)
        if lines := project_scripts.move_toolkit(job, project_scripts.read(source)):
            fix += f" If it looks in /usr/local/cuda, set {' and '.join(lines)}."
    elif kind == _API_REMOVED:
        fix = f"{fix} {older_versions.advice(first, job)}".strip()
    elif kind in _VAGUE_KINDS and (replacement := cpu_flags.replacement_in_failed(commands)):
        fix += f" The shim {replacement} in that command; if the source relies on it, raise `cpu-level`."
    return JobError(kind, first.cause, fix, failing_archs, first.context)


def _failing_archs(kind: str, commands: Sequence[Record]) -> set[str]:
    """The archs that fail by themselves. The shim ran each failed device command again, arch by arch."""
    if kind in (OUT_OF_MEMORY, _DISK_FULL):
        return set()
    replays = [command.fails for command in commands if command.fails]

    # A command that fails for every arch says nothing about archs, unless its message does.
    telling = [replay for replay in replays if not all(replay.values())]
    if replays and not telling and kind in _KINDS_ABOUT_ARCHS:
        telling = [replays[-1]]

    failing_archs: set[str] = set()
    for replay in telling:
        failing_archs.update(arch for arch, failed in replay.items() if failed)
    return failing_archs


def _where_the_toolkit_is(job: Compile) -> str:
    match job.toolkit.kind:
        case "cuda":
            variable = "$CUDA_HOME"
        case "rocm":
            variable = "$ROCM_PATH"
        case "cpu":
            return (
                "This is a CPU cell, and has no toolkit. Turn the project's GPU code off in this entry, with "
                "its own switch in `env` or `cmake`, or build it under `cuda` or `rocm`."
            )
        case _:
            assert_never(job.toolkit.kind)
    return (
        f"{job.toolkit.title} is at {variable}, and the project looks elsewhere or for a missing part. "
        f"Point the project's own variable there, as in `env: {{NAME: {variable}}}`, or add to `libraries`."
    )


def raise_if_failed(results: Sequence[Evidence]) -> None:
    for result in results:
        if result.status == "failed":
            error = _error_of_test(result)
            error.evidence = (result,)
            raise error


def _error_of_test(failed: Evidence) -> JobError:
    """The error for a failed level. An import's own message often has a known cause."""
    with_torch = f" with torch {failed.torch}" if failed.torch else ""
    cause = f"the {failed.level} level failed{with_torch}: {failed.reason}"
    if failed.level == "import":
        for finding in diagnosis.diagnose(io.BytesIO(failed.reason.encode()), in_matrix=True):
            if finding.kind != rules.UNKNOWN:
                return JobError(finding.kind, cause, finding.fix)
    fix = "correct the code, or the test that `smoke.run` names" if failed.level == "run" else ""
    return JobError(f"{failed.level}-failed", cause, fix)
