"""Finding out, before anything compiles, which jobs this machine can run."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence

from wheelmatrix.builder import scheduler
from wheelmatrix.builder.inputs.setups import Setups
from wheelmatrix.builder.request import Request
from wheelmatrix.planning.cells import Cell, Job
from wheelmatrix.util import process
from wheelmatrix.util.errors import UnavailableError
from wheelmatrix.util.text import plural

_THREADS = 4


def prepare(
    jobs: Sequence[Job], setups: Setups, request: Request, switch: process.StopSwitch
) -> dict[str, str]:
    """Make the setup of every cell. Returns the reason for each cell that is skipped."""
    cells = [cell for job in jobs for cell in job.cells]
    skipped: dict[str, str] = {}

    def attempt(step: Callable[[Cell], object], cell: Cell) -> None:
        try:
            step(cell)
        except UnavailableError as error:
            skipped[cell.id] = error.sentence

    for cell in cells:
        setups.source(cell)
    # All the cheap checks come first, so that nobody waits for a download to learn that the build must fail.
    for step in (setups.check, setups.get):
        attempts = [functools.partial(attempt, step, cell) for cell in cells if cell.id not in skipped]
        scheduler.side_by_side(attempts, _THREADS, switch)
        if skipped and not request.skip_unavailable:
            raise _unavailable(skipped)
        _skip_incomplete_wheels(cells, skipped)
    return skipped


def _skip_incomplete_wheels(cells: Sequence[Cell], skipped: dict[str, str]) -> None:
    """A combined wheel is never made without one of its parts."""
    missing_parts = {cell.combination: cell for cell in cells if cell.combination and cell.id in skipped}
    for cell in cells:
        if cell.combination in missing_parts and cell.id not in skipped:
            skipped[cell.id] = f"it is one wheel with {missing_parts[cell.combination].id}"


def _unavailable(skipped: dict[str, str]) -> UnavailableError:
    cells_by_reason = defaultdict(list)
    for cell, reason in sorted(skipped.items()):
        cells_by_reason[reason].append(cell)
    lines = [f"this machine cannot build {plural(len(skipped), 'cell')}:"]
    for reason, cells in cells_by_reason.items():
        lines += [f"  {', '.join(cells)}", f"    {reason}"]
    return UnavailableError(
        "\n".join(lines), "provide what they need, or pass --skip-unavailable to build the others"
    )
