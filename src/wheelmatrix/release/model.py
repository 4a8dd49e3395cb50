"""manifest.json: what each wheel holds, where it runs, and how that is known."""

from typing import Annotated, ClassVar, Literal

import msgspec

from wheelmatrix.vendors.code import GpuLibrary, Verdict
from wheelmatrix.wheel.sbom import Component

SCHEMA = 1
Level = Literal["static", "import", "run", "cpu", "load", "gpu"]
LEVELS: tuple[Level, ...] = ("static", "import", "run", "cpu", "load", "gpu")
GPU_LEVELS: tuple[Level, ...] = ("load", "gpu")
Status = Literal["passed", "failed", "not-run"]


class Inputs(msgspec.Struct, frozen=True, kw_only=True):
    """What a test ran, besides the wheel and its command."""

    settings: str = ""
    """The digest of the level's keys under the matrix's ``smoke``; empty if there was no matrix."""
    paths: tuple[str, ...] = ()
    """The files and folders of the project that it named or read, relative to the matrix.

    A folder that it only listed ends in a slash.
    """
    outputs: tuple[str, ...] = ()
    """Globs of the files in those folders that it wrote, and of others like them."""
    files: str = ""
    """The digest of the other files among them."""


class Evidence(msgspec.Struct, frozen=True, kw_only=True):
    """The result of one level on one wheel, in one place."""

    level: Level
    status: Status
    sha256: str = ""
    """The wheel that was tested."""
    reason: str = ""
    command: str = ""
    """For ``import``, ``run``, ``cpu`` and ``gpu``: what was run."""
    inputs: Inputs | None = None
    python: str = ""
    torch: str = ""
    """For a wheel that serves several versions of torch: the one that was installed."""
    part: str = ""
    """For a combined wheel: the toolkit whose libraries were loaded."""
    gpu: str = ""
    """For ``load`` and ``gpu``: the device's name."""
    gpu_arch: str = ""
    """For ``load`` and ``gpu``: ``sm_90`` or ``gfx90a``."""
    driver: str = ""
    image: str = ""
    """The image that ``smoke`` was asked to test in."""
    where: str = ""
    when: str = ""
    """UTC, ISO 8601."""


class Support(msgspec.Struct, frozen=True, kw_only=True):
    """The compatibility rule's result for one GPU arch."""

    verdict: Verdict
    driver: str = ""
    """The oldest NVIDIA driver with which the verdict holds."""
    driver_function: str | msgspec.UnsetType = msgspec.UNSET
    """The imported function that sets ``driver``, if one does."""
    rocm: str | msgspec.UnsetType = msgspec.UNSET
    """The oldest ROCm with which the verdict holds, where the code's version or target sets one."""


class Provenance(msgspec.Struct, frozen=True, kw_only=True):
    """What a wheel was built from, and with."""

    package: str = ""
    """The matrix file's ``package``."""
    source: str = ""
    """The digest of the source, as ``SCHEME:DIGEST``. Schemes 1 and 2 gave the digest alone."""
    former_sources: tuple[str, ...] = ()
    """The digests that the older schemes give the same source."""
    checkout: str = ""
    """The digest of git's checkout and its commits, if the build got the repository."""
    code: str = ""
    """The digest of the source without its documentation."""
    commit: str = ""
    """The commit that was checked out, if the source lies in a git repository."""
    engine: str = ""
    toolchain: str = ""
    """``conda``, ``pip``, ``image`` or ``system``."""
    compiler: str = ""
    packages: tuple[str, ...] = ()
    """The toolchain's conda packages, as ``name=version=build#sha256``."""
    image: str = ""
    build_requires: tuple[str, ...] = ()
    siblings: tuple[str, ...] = ()
    """The sha256 of each wheel of the matrix that it was built against or tested with."""
    settings: str = ""
    """The digest of what the matrix, its lock and the variables that it names say about the cell."""
    key: str = ""
    """The digest of everything above."""
    jobs: dict[str, str] = {}
    """For each cell that it was built for: the key of the compile that it was made from."""
    outside: str = ""
    """The digest of what those compiles took from outside the source and the toolchain; empty if nothing."""
    wheelmatrix: str = ""

    def has_source_of(self, other: "Provenance") -> bool:
        """Whether two wheels were built from the same code, whichever versions of wheelmatrix built them."""
        if self.checkout and other.checkout and self.checkout != other.checkout:
            return False
        if self.code and self.code == other.code:
            return True
        return self.source in (other.source, *other.former_sources) or other.source in self.former_sources


class ReleaseFile(msgspec.Struct, frozen=True, kw_only=True):
    """A file of a release, which lies beside its manifest."""

    NOUN: ClassVar[str]
    SUFFIXES: ClassVar[tuple[str, ...]]
    IS_REPRODUCIBLE: ClassVar[bool]
    """Whether two builds of one source give the same bytes. If not, the copy of either will do."""

    file: str
    sha256: str
    size: int = 0


class DebugRecord(ReleaseFile, frozen=True, kw_only=True):
    """The debug information that was split off one library. The slices of a compile share it."""

    NOUN = "a file of debug information"
    SUFFIXES = (".debug",)
    IS_REPRODUCIBLE = True

    build_id: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{2,128}$")]
    library: str = ""
    """Its path in the wheel."""


class ContentWarning(msgspec.Struct, frozen=True, order=True):
    """Something in a wheel that works, and that its maintainer is unlikely to have meant."""

    name: str
    """What ``ignore:`` takes."""
    message: str
    fix: str


class WheelRecord(ReleaseFile, frozen=True, kw_only=True):
    """One wheel. For a wheel built by something else, what the plan would have given is empty."""

    NOUN = "a wheel"
    SUFFIXES = (".whl",)
    IS_REPRODUCIBLE = True

    cell: str = ""
    cells: tuple[str, ...] = ()
    """Every cell that it serves: more than ``cell`` for an abi3 or py3-none wheel."""
    name: str = ""
    project: str = ""
    """``name`` without the suffix that ``naming: suffix`` adds."""
    version: str = ""
    requires_python: str = ""
    label: str = ""
    index_folder: str = ""
    """The folder of its variant's index, where the label does not name it."""
    toolkit: str = ""
    torch: str = ""
    """The minor version that it was built for."""
    torch_index: str = ""
    """The index that its torch came from, with any login hidden; empty for PyPI."""
    runtime_index: str = ""
    """The matrix's index of the ROCm wheels that it requires, with any login hidden; empty for AMD's."""
    requires: tuple[str, ...] | None = None
    """Its ``Requires-Dist``, with any login hidden. An older record lacks it."""
    glibc: str = ""
    """The oldest glibc that its symbols allow, where its tags name none."""
    needs_rocm: int = 0
    """The major version of ROCm that the machine must have; 0 if it needs none, or uses torch's."""
    bundles_rocm: bool = False
    """Whether it holds or requires its own HIP runtime, so that the machine's ROCm does not matter."""
    feature: str = ""
    cpu_level: str = "v1"
    arch_set: str = ""
    torch_abi: Literal["exact", "stable"] = "exact"
    """With ``stable``, it also serves every later torch."""
    kernels: Literal["compiled", "runtime"] = "compiled"
    """With ``runtime``, only a ``gpu`` test can tell where it runs."""
    pure: bool = False
    """Whether it has no compiled code, and so goes with every variant of the release's other packages."""
    parts: dict[str, tuple[str, ...]] = {}
    """For a combined wheel, whose ``toolkit`` is empty: the native files of each toolkit's build."""
    requested: tuple[str, ...] = ()
    archs: tuple[str, ...] = ()
    """As found in the libraries that the build compiled."""
    contents: dict[str, int] = {}
    """The unpacked size of each file. A wheel with many lists whole folders, which end in a slash."""
    libraries: tuple[GpuLibrary, ...] = ()
    runs_on: dict[str, Support] = {}
    """By GPU arch (``sm_86``, ``gfx90a``); those with the verdict ``no`` are left out."""
    evidence: tuple[Evidence, ...] = ()
    notes: tuple[str, ...] = ()
    """What the compiler shim repaired or noticed."""
    bundled: tuple[Component, ...] = ()
    """The packages of others that it holds code of, as its SBOM lists them."""
    warnings: tuple[ContentWarning, ...] = ()
    ignored_warnings: tuple[str, ...] = ()
    """The matrix's ``ignore``."""
    debug_files: tuple[DebugRecord, ...] = ()
    payload: str = ""
    """The digest of all its files but the SBOM. It is the same for two commits with the same source."""
    shared_across_pythons: tuple[str, ...] = ()
    """The sources that include Python's headers, and were compiled without them."""
    provenance: Provenance | None = None
    added: bool = False
    """Whether it was built elsewhere, and joined the release through ``wheelmatrix add``."""
    added_to: str = ""
    """For such a wheel: the source digest that its project's built wheels had then, if there were any."""


class SdistRecord(ReleaseFile, frozen=True, kw_only=True):
    """A project's source archive, which lies beside the wheels."""

    NOUN = "an sdist"
    SUFFIXES = (".tar.gz", ".zip")
    IS_REPRODUCIBLE = False

    name: str
    version: str
    package: str = ""
    """The matrix file's ``package``."""
    requires_python: str = ""


class PlannedCell(msgspec.Struct, frozen=True, kw_only=True):
    """A wheel that the plan asks for."""

    id: str
    label: str
    python: str
    platform: str
    package: str = ""
    """The matrix file's ``package``."""


class PublishedCell(msgspec.Struct, frozen=True, kw_only=True):
    """A cell that was not built, since an index has its wheel."""

    cell: str
    file: str


class Failure(msgspec.Struct, frozen=True, kw_only=True):
    """A cell that could not be built."""

    cell: str
    kind: str
    archs: tuple[str, ...] = ()
    """The archs that fail by themselves, where a replay found them."""
    cause: str = ""
    fix: str = ""
    log: str = ""
    """Relative to the manifest."""
    evidence: tuple[Evidence, ...] = ()
    """The test that its wheel failed, if it got that far."""


class Absence(msgspec.Struct, frozen=True, kw_only=True):
    """A cell that was skipped, or is still to be built."""

    cell: str
    reason: str = ""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """A folder of wheels, and what became of each cell of their plan."""

    schema: int = SCHEMA
    plan: str = ""
    """The plan's digest; empty for wheels built by something else."""
    sources: dict[str, str] = {}
    """The source digest of each ``package``."""
    cells: tuple[PlannedCell, ...] = ()
    """The whole plan, also in a shard, whose other cells are ``pending``."""
    supports: tuple[str, ...] = ()
    wheels: tuple[WheelRecord, ...] = ()
    sdists: tuple[SdistRecord, ...] = ()
    failed: tuple[Failure, ...] = ()
    skipped: tuple[Absence, ...] = ()
    pending: tuple[Absence, ...] = ()
    published: tuple[PublishedCell, ...] = ()
    """The cells that ``--missing-from`` found in the index."""
    lost: tuple[str, ...] = ()
    """What the release lost against `build --baseline`, and was not accepted. `publish` refuses any."""
    former_failures: tuple[Evidence, ...] = ()
    """The failed tests of wheels that are no longer listed. They count again if the same bytes return."""

    @property
    def files(self) -> tuple[ReleaseFile, ...]:
        """Every file that it lists."""
        return (*self.wheels, *self.sdists, *self.debug_files)

    @property
    def debug_files(self) -> tuple[DebugRecord, ...]:
        """Those of all its wheels, each once."""
        return tuple({each.file: each for wheel in self.wheels for each in wheel.debug_files}.values())
