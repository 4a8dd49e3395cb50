"""What the steps of one build share."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wheelmatrix.builder.failures import JobError
from wheelmatrix.builder.inputs.setups import Setups
from wheelmatrix.builder.logs import JobLog
from wheelmatrix.builder.precompiling.shares import Shares
from wheelmatrix.builder.progress import Progress
from wheelmatrix.builder.request import Request
from wheelmatrix.builder.wheelhouse import Wheelhouse
from wheelmatrix.planning.cells import Cell
from wheelmatrix.release.model import Failure
from wheelmatrix.util import process
from wheelmatrix.util.errors import WheelmatrixError


@dataclass(frozen=True)
class BuildContext:
    """One running build."""

    request: Request
    setups: Setups
    wheelhouse: Wheelhouse
    progress: Progress
    stop_switch: process.StopSwitch
    shares: Shares

    @contextlib.contextmanager
    def failing(self, cells: Sequence[Cell], log: JobLog) -> Iterator[None]:
        """A block whose error fails these cells, and lets the build go on."""
        try:
            yield
        except WheelmatrixError as error:
            self.fail(cells, error, log)

    def fail(self, cells: Sequence[Cell], error: WheelmatrixError, log: JobLog) -> None:
        """Record in the log and the manifest that these cells failed."""
        if not isinstance(error, JobError):
            error = JobError("unknown", error.cause, error.fix)
        cause = log.hide(error.cause)
        fix = log.hide(error.fix)
        log.note(f"failed ({error.kind}): {' '.join(cause.split())}")
        failures = []
        for cell in cells:
            own_guilty = tuple(arch for arch in error.guilty if arch in cell.archs)
            # The project's own flags may name a guilty arch that no cell asked for.
            archs = own_guilty or error.guilty
            failures.append(
                Failure(
                    cell=cell.id,
                    kind=error.kind,
                    archs=archs,
                    cause=cause,
                    fix=fix,
                    log=log.name,
                    evidence=error.evidence,
                )
            )
        self.wheelhouse.fail(failures)
        self.progress.failed(failures, error.context)
        if self.request.fail_fast:
            self.stop_switch.stop()
