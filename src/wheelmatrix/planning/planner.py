"""From a matrix file to its plan. Nothing here needs a compiler or the package."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from wheelmatrix.config import document, matrix_file
from wheelmatrix.config.faults import Faults
from wheelmatrix.planning import checks, expansion, hook_checks, naming, redaction, wheels
from wheelmatrix.planning.expansion import Origin
from wheelmatrix.planning.jobs import group_into_jobs
from wheelmatrix.planning.model import Plan
from wheelmatrix.planning.ranges import Finder
from wheelmatrix.util import log, store
from wheelmatrix.vendors import torch

DEFAULT_FILE = "matrix.yaml"


def locate(file: Path | str) -> Path:
    """The matrix file, given that or its folder."""
    return Path(file, DEFAULT_FILE) if Path(file).is_dir() else Path(file)


def plan(file: Path | str = DEFAULT_FILE, get_finder: Callable[[], Finder] = Finder) -> Plan:
    """Expand and check a matrix file, or the one in a folder. The InputError holds all of its faults.

    ``get_finder`` is called only for a matrix with a range or a nightly.
    """
    path = locate(file)
    faults = Faults(str(path))
    matrix = matrix_file.read(document.load(path, faults), faults)
    origins = expansion.expand(matrix, faults, functools.cache(get_finder))
    # A fault so far may have cost cells, and a GPU that only they would serve is no second fault.
    origins_to_judge = [] if faults else origins
    checks.check_cells(origins, path.parent, faults)
    checks.check_torch(origins, faults)
    hook_checks.check(origins, path.parent, faults)
    hook_checks.check_fixed_gpus(origins, faults)

    origins = wheels.join_stable_torches(origins, faults)
    wheels.check_combinations(origins, faults)
    naming.check_collisions(origins, faults)
    naming.check_names(origins, faults)
    supported_archs = checks.check_supported_gpus(matrix, origins_to_judge, faults)
    if faults:
        raise faults.error()

    # Thousands of cells may hold the same settings.
    distinct = {id(origin.settings): origin.settings for origin in origins}
    digests = {key: store.digest(redaction.concealed(settings)) for key, settings in distinct.items()}
    jobs = group_into_jobs(origins, digests)
    cells_with_jobs = {cell.id: cell for job in jobs for cell in job.cells}
    origins = [origin._replace(cell=cells_with_jobs[origin.cell.id]) for origin in origins]
    planned = Plan(
        file=path.parent.resolve() / path.name,
        digest=_digest(origins, digests, supported_archs.values()),
        cells=tuple(origin.cell for origin in origins),
        jobs=jobs,
        wheels=wheels.specify(origins, digests),
        supports=tuple(supported_archs),
        warnings=faults.warnings(),
    )
    if log.is_enabled():
        log.hide(redaction.secrets_of_cells(planned, planned.cells))
        log.debug(f"planned {planned.file}")
    return planned


def _digest(
    origins: Sequence[Origin], settings_digests: Mapping[int, str], supported_archs: Iterable[str]
) -> str:
    """A digest of what the file means, whatever its order and its spellings."""
    rows = []
    for origin in origins:
        cell = origin.cell
        pin = torch.Pin(cell.torch, cell.variant.torch_build)
        torches = (str(pin), *cell.variant.later_torches, *cell.variant.found_torches)
        rows.append((cell.id, torches, cell.archs, settings_digests[id(origin.settings)]))
    return store.digest(sorted(rows), sorted(set(supported_archs)))
