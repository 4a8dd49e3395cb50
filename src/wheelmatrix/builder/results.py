"""Finished compiles, kept in the cache under their job's key."""

import contextlib
import shutil
from pathlib import Path
from typing import NamedTuple

import msgspec

from wheelmatrix.builder import outside, staleness
from wheelmatrix.builder.setups import Setup
from wheelmatrix.builder.staleness import Inputs
from wheelmatrix.planning.model import Compile
from wheelmatrix.release.model import DebugRecord
from wheelmatrix.util import store
from wheelmatrix.vendors.code import GpuLibrary
from wheelmatrix.wheel.rewrite import Bundled

_DESCRIPTION = "result.json"


class Output(msgspec.Struct, frozen=True, kw_only=True):
    """A repaired wheel with all of a job's archs. Its files are named relative to one folder."""

    wheel: str
    patched: dict[str, str]
    """The files that replace some members, to give them the right RPATH or less debug information."""
    own: tuple[str, ...]
    """The GPU libraries that the job compiled."""
    requires: tuple[str, ...]
    notes: tuple[str, ...]
    borrowed: tuple[GpuLibrary, ...] = ()
    """For bindings with no GPU code of their own: the GPU libraries of the packages that they link."""
    python_free: tuple[str, ...] = ()
    """The sources that were compiled without the Python headers that they include."""
    bundled: Bundled = Bundled()
    debug_files: tuple[DebugRecord, ...] = ()
    without_debug_info: tuple[str, ...] = ()
    """With ``debug-info: split``: the libraries that the job linked, and that had none."""
    unoptimised: tuple[str, ...] = ()
    """The sources whose kernels were compiled without optimisation, going by their flags."""
    observation: outside.Observation
    checkout: str
    """The digest of git's checkout, if the build got that."""


class Result(msgspec.Struct, frozen=True, kw_only=True):
    """A compile in the cache, with what it was built from."""

    output: Output
    inputs: Inputs
    digests: dict[str, str]
    """The digest of each of its files, to notice damage."""

    def path(self, name: str) -> Path:
        """Where one of its files lies."""
        # Outside files are not in the key, so one key can have several results in turn. A file is named
        # by its bytes, and a build that is still slicing the last result is not handed another's.
        return _entry(self.inputs.key) / self.digests[name][:16] / name


class Built(NamedTuple):
    """A finished compile. The wheels of the job's cells are to be made from it."""

    job: Compile
    result: Result


def describe(key: str) -> Result | None:
    """The last result of this key, whether or not it can still be used."""
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((_entry(key) / _DESCRIPTION).read_bytes(), type=Result)
    return None


def load(job: Compile, setup: Setup) -> Result | None:
    """The job's result, if it is whole and all that it took from outside is unchanged."""
    inputs = staleness.inputs_of(job, setup)
    if not store.mark_used(_entry(inputs.key)):
        return None
    result = describe(inputs.key)
    if result is None or result.inputs != inputs:
        return None
    observation = result.output.observation
    if not job.would_answer(observation.gpu_answers) or outside.changes(observation, job, setup.pins):
        return None
    for name, digest in result.digests.items():
        if not store.has_digest(result.path(name), digest):
            return None
    return result


def save(inputs: Inputs, output: Output, source: Path) -> Result:
    """Move a compile from ``source`` into the cache. Its description is written last."""
    names = {output.wheel, *output.patched.values(), *(each.file for each in output.debug_files)}
    digests = {name: store.file_digest(source / name) for name in sorted(names)}
    result = Result(output=output, inputs=inputs, digests=digests)
    store.mark_used(_entry(inputs.key))
    for name in names:
        with store.atomic(result.path(name)) as temporary:
            shutil.move(source / name, temporary)
    store.write(_entry(inputs.key) / _DESCRIPTION, msgspec.json.encode(result))
    return result


def _entry(key: str) -> Path:
    # The key may come from a manifest, and so is not trusted to be a plain name.
    return store.cache_dir() / "jobs" / store.digest(key)[:32]
