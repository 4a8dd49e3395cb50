"""From a matrix file to its plan. Nothing here needs the network, a compiler or the package."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from wheelmatrix.config import document, matrix_file
from wheelmatrix.config.faults import Faults
from wheelmatrix.planning import checks, combinations, expansion, hook_checks, naming, stable_torch, torch
from wheelmatrix.planning.cells import Cell, Plan
from wheelmatrix.planning.jobs import group_into_jobs, settings_digests
from wheelmatrix.util import store

DEFAULT_FILE = "matrix.yaml"


def plan(file: Path | str = DEFAULT_FILE) -> Plan:
    """Expand and check a matrix file, or the one in a folder. The InputError holds all of its faults."""
    path = Path(file)
    if path.is_dir():
        path /= DEFAULT_FILE

    faults = Faults(str(path))
    matrix = matrix_file.read(document.load(path, faults), faults)
    origins = expansion.expand(matrix, faults)
    # A fault so far may have cost cells, and a GPU that only they would serve is no second fault.
    cells_to_judge = [] if faults else [origin.cell for origin in origins]
    checks.check_cells(origins, path.parent, faults)
    checks.check_torch(origins, faults)
    hook_checks.check(origins, path.parent, faults)
    hook_checks.check_fixed_gpus(origins, faults)

    origins = stable_torch.collapse(origins, faults)
    origins = combinations.assign(origins, faults)
    cells = [origin.cell for origin in origins]
    naming.check_collisions(origins, faults)
    naming.check_names(origins, faults)
    supported_archs = checks.check_supported_gpus(matrix, cells_to_judge, faults)
    if faults:
        raise faults.error()

    jobs = group_into_jobs(cells)
    cells_with_jobs = {cell.id: cell for job in jobs for cell in job.cells}
    return Plan(
        file=path.parent.resolve() / path.name,
        digest=_digest(cells, supported_archs.values()),
        cells=tuple(cells_with_jobs[cell.id] for cell in cells),
        jobs=jobs,
        supports=tuple(supported_archs),
        warnings=faults.warnings(),
    )


def _digest(cells: Sequence[Cell], supported_archs: Iterable[str]) -> str:
    """A digest of what the file means, whatever its order and its spellings."""
    digests = settings_digests(cells)
    rows = []
    for cell in cells:
        pin = torch.Pin(cell.torch, cell.variant.torch_build)
        torches = (str(pin), *cell.variant.later_torches)
        rows.append((cell.id, torches, cell.archs, digests[id(cell.settings)]))
    return store.digest(sorted(rows), sorted(set(supported_archs)))
