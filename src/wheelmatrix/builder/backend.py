"""Asking a project's build backend for an sdist, and so for the name and version that its files do not state.

The backend runs where the job would, since a setup.py may import torch and look for the toolkit.
"""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from wheelmatrix.builder.outside import Observation
from wheelmatrix.builder.progress import JobLog
from wheelmatrix.builder.setups import Setup, Setups
from wheelmatrix.builder.workspace import observer, workspace
from wheelmatrix.config import templates
from wheelmatrix.engine.protocol import HOME
from wheelmatrix.planning import redaction
from wheelmatrix.planning.model import Compile
from wheelmatrix.source import sdists
from wheelmatrix.util import text
from wheelmatrix.util.errors import FailedError

_QUOTED_LINES = 15


@contextlib.contextmanager
def sdist(job: Compile, setup: Setup, log: JobLog) -> Iterator[tuple[Path, Observation]]:
    """The project's sdist for the length of the block, and what its build took from outside."""
    # Hooks prepare one job's compile. What they edit or build is no part of the source.
    options = replace(job.options, before_all=(), before_build=())
    setup = replace(setup, project=replace(setup.project, before_all="", before_build=""))
    job = replace(job, options=options, disputed_questions=frozenset())  # One sdist serves all arch sets.
    with workspace.prepared(job, setup, jobs=1) as recipe:
        outcome, observation = observer.run(setup.engine.build_sdist, recipe, job, setup, log)
        made = list((recipe.work / HOME / "sdist").glob("*.tar.gz"))
        if not outcome.ok or len(made) != 1:
            raise FailedError("the project's sdist could not be built", f"read {log.path}")
        yield made[0], observation


def name_and_version(job: Compile, setups: Setups, note: Callable[[str], object]) -> tuple[str, str]:
    """What the project calls itself while it is not told its version."""
    package = text.hide_logins(job.options.package)
    note(f"asking the build backend for the version of {package}")
    job = _without_version(job)

    def ask(setup: Setup) -> sdists.Metadata:
        with sdist(job, setup, log) as (archive, _):
            return sdists.read_metadata(archive)

    with tempfile.TemporaryDirectory() as folder:
        log = JobLog(Path(folder), job.id, redaction.secrets_of(job.options, setups.get(job).project))
        log.clear()
        try:
            metadata = observer.until_satisfied(job, setups, log, ask)
        except FailedError:
            ending = "".join(f"\n  | {line}" for line in log.path.read_text().splitlines()[-_QUOTED_LINES:])
            raise FailedError(
                f"the version of {package} is not known, since its sdist could not be built:{ending}",
                "state its name and version in pyproject.toml, or give `version:` one without {version}",
            ) from None
    return metadata.name, metadata.version


def _without_version(job: Compile) -> Compile:
    """The job without the settings that need the answer."""

    def is_free(*texts: str) -> bool:
        return not templates.used_in(texts, ["{version}"])

    own = job.options
    options = replace(
        own,
        env={name: value for name, value in own.env.items() if is_free(value)},
        cmake={name: value for name, value in own.cmake.items() if is_free(value)},
        config_settings={name: values for name, values in own.config_settings.items() if is_free(*values)},
        before_all=(),
        before_build=(),
    )
    return replace(job, options=options, family=f"sdist-{job.family}")
