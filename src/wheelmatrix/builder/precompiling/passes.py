"""Precompiling one machine's share of a job, by running the project's build more than once.

Only the build knows which files it compiles. So the first pass compiles nothing: the shim lists each
compile, and writes a placeholder. The list is then divided, and the next pass compiles this machine's share.
A pass usually ends in an error, when something meets a placeholder. That is expected, and harms nothing.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from wheelmatrix.builder import command_log, compiling, failures
from wheelmatrix.builder.inputs.setups import Setup, Setups
from wheelmatrix.builder.logs import JobLog
from wheelmatrix.builder.precompiling import shares
from wheelmatrix.builder.precompiling.split import Split, Unit
from wheelmatrix.builder.workspace import gpu_queries, observer, shim_config, workspace
from wheelmatrix.engine.protocol import HOME
from wheelmatrix.planning.cells import Job
from wheelmatrix.shim import stand_ins
from wheelmatrix.util import process
from wheelmatrix.util.text import plural

# A build that names its files at random shows new ones in every pass.
_MOST_PASSES = 12
# A program with more GPU files than this is the project's product or its test, and not a tool of its build.
_MOST_DEVICE_FILES_IN_A_TOOL = 2
# The wheel holds placeholders, and is thrown away. cibuildwheel wants to see it arrive all the same.
_NO_REPAIR = "cp {wheel} {dest_dir}"


class _Pass(NamedTuple):
    commands: list[command_log.Record]
    left_out: set[Unit]
    """The compiles that got a placeholder."""
    tools: set[str]
    """Those among them that the build needs in order to go on."""


class FamilyShare:
    """One share of the jobs that differ only in Python. What the first job lists, the others know."""

    def __init__(self, number: int, new_split: Callable[[], Split], folders: shares.Shares) -> None:
        self._number = number
        self._splits: dict[tuple[str, ...], Split] = defaultdict(new_split)
        """By the archs of the compile."""
        self._folders = folders
        self._tools: set[str] = set()

    def precompile(self, job: Job, setups: Setups, log: JobLog, compilers: int) -> str:
        """Compile this share of a job. Returns what was done, in words."""
        try:
            return self._precompile(job, setups, log, compilers)
        except gpu_queries.ArchSetsDiffer as reason:
            log.note(f"starting again: {reason}")
        return "; ".join(self._precompile(alone, setups, log, compilers) for alone in job.for_each_arch_set())

    def _precompile(self, job: Job, setups: Setups, log: JobLog, compilers: int) -> str:
        split = self._splits[job.archs]
        for _ in range(_MOST_PASSES):
            compiled = split.share(self._number) | self._tools
            run_pass = functools.partial(self._run_pass, job, log, compilers, compiled)
            finished = observer.until_satisfied(job, setups, log, run_pass)
            if finished.tools:
                # The build stopped early, so its list is not whole yet.
                log.note(f"the build runs what it compiles; every share compiles {sorted(finished.tools)}")
                self._tools |= finished.tools
                continue
            split.add(finished.left_out)
            if split.share(self._number) <= compiled:
                break

        share = split.share(self._number)
        done = [command for command in finished.commands if command.unit in share]
        compiling.save_times(job, finished.commands, log)
        from_cache = sum(command.cache == "hit" for command in done)
        summary = f"{len(done)} of {plural(len(split), 'object')}"
        return f"{summary}, {from_cache} from the cache" if from_cache else summary

    def _run_pass(self, job: Job, log: JobLog, compilers: int, compiled: set[str], setup: Setup) -> _Pass:
        log.note(f"a pass of the build that compiles {plural(len(compiled), 'file')}; MAX_JOBS={compilers}")
        log_start = log.path.stat().st_size
        with workspace.prepared(job, setup, compilers) as recipe:
            shim_config.change(recipe.work / HOME, share=sorted(compiled))
            without_wheel = replace(recipe, repair=_NO_REPAIR, tests=None)
            with shares.attached(self._folders, without_wheel, setup.engine) as attached:
                outcome, _ = observer.run(setup.engine.build, attached, job, setup, log)
            records_folder = recipe.work / HOME / "records"
            commands = command_log.read(records_folder)
            needed = command_log.needed_placeholders(records_folder)
            log.note(f"objects: {command_log.cache_use(records_folder)}")

        if _has_really_failed(outcome, commands, compiled):
            raise failures.explain(job, setup, outcome, log.path, log_start, commands)
        left_out = {Unit(each.unit, each.device) for each in commands if each.is_placeholder and each.unit}
        return _Pass(commands, left_out, _tools_among(left_out, needed, job))


def _has_really_failed(
    outcome: process.Result, commands: Sequence[command_log.Record], compiled: set[str]
) -> bool:
    """Whether a pass failed for a reason that placeholders do not explain."""
    if outcome.ok:
        return False
    if outcome.timed_out or not any(command.is_placeholder for command in commands):
        return True
    return any(command.code != 0 and command.unit in compiled for command in commands)


def _tools_among(left_out: set[Unit], needed: Sequence[command_log.NeededPlaceholder], job: Job) -> set[str]:
    """The files of the generators that the build ran.

    A build may also load its own extension at the end, to write stubs or to test it. By then it has shown
    all of its compiles, and compiling those everywhere would leave nothing to divide.
    """
    by_mark = {stand_ins.mark_of(unit.name): unit for unit in left_out}
    tools: set[str] = set()
    for placeholder in needed:
        if not all(mark in by_mark for mark in placeholder.marks):
            continue
        units = [by_mark[mark] for mark in placeholder.marks]
        device_files = sum(unit.is_device for unit in units)
        if placeholder.is_program:
            is_tool = device_files <= _MOST_DEVICE_FILES_IN_A_TOOL
        else:
            is_tool = bool(job.archs) and device_files == 0
        if is_tool:
            tools.update(unit.name for unit in units)
    return tools
