"""What the builder may ask of a toolchain, and what each source of compilers must provide."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Protocol

import msgspec

from wheelmatrix.planning.model import Target
from wheelmatrix.source.reader import Project
from wheelmatrix.util import process

RunsIn = Literal["machine", "image", "anywhere"]
"""Where compilers can run: only on this machine, only in their image, or on any engine."""


class Compilers(msgspec.Struct, frozen=True, kw_only=True):
    """The programs of a toolchain, by their real paths, and what they say about themselves."""

    cc: str
    cxx: str
    gcc: int
    """The major version of ``cc`` and ``cxx``."""
    gcc_folder: str = ""
    """The folder of gcc's own libraries: ``ROOT/lib/gcc/TRIPLE/VERSION``."""
    device: str = ""
    """nvcc or hipcc."""
    clang: str = ""
    """The compiler behind hipcc."""
    llvm: str = ""
    """The folder that holds that compiler's ``bin`` and ``lib``."""
    clang_flags: tuple[str, ...] = ()
    """What hipcc tells clang about where ROCm lies."""
    amdgcn: str = ""
    """The folder that holds the ``bitcode`` of ROCm's device libraries."""
    home: str = ""
    """The toolkit's root folder."""
    library_dir: str = ""
    """The folder of the toolkit's run-time library."""
    libraries: tuple[str, ...] = ()
    """The file names of NVIDIA's libraries in that folder."""
    lib_entries: tuple[str, ...] = ()
    """The names in ROCm's ``lib``."""
    headers: tuple[str, ...] = ()
    """Those headers of the table of libraries that are installed."""
    archs: tuple[str, ...] = ()
    """The archs that nvcc says it takes."""
    seeded: bool = False
    """Whether nvcc has ``--frandom-seed``, which makes its output repeatable."""
    about: str = ""
    """The compilers' versions, for people."""


class Flags(msgspec.Struct, frozen=True, kw_only=True):
    """The flags that a toolchain needs on every command."""

    host: tuple[str, ...] = ()
    """For gcc and g++, also when nvcc calls them."""
    common: tuple[str, ...] = ()
    """For every compiler, such as where headers and libraries lie."""
    hip: tuple[str, ...] = ()
    """For hipcc and the clang behind it."""


class Toolchain(Protocol):
    """Compilers that are ready to use.

    ``home`` is always the path under which a build sees wheelmatrix's own folder of the job.
    """

    @property
    def source(self) -> str:
        """Where it came from, in the word of the ``toolchain:`` setting."""

    @property
    def identity(self) -> str:
        """A text that changes whenever the compilers or their libraries do."""

    @property
    def compiler_identity(self) -> str:
        """The same, but it may ignore ``libraries:``, since an object's key covers the headers it read."""

    @property
    def compilers(self) -> Compilers: ...

    @property
    def packages(self) -> tuple[str, ...]:
        """The packages that it was made from, with their hashes, for the manifest."""

    @property
    def policy(self) -> str:
        """The manylinux policy to repair for, such as ``2_28``. If empty, the oldest that fits."""

    @property
    def has_stub_runtime(self) -> bool:
        """Whether the toolkit's libraries are stubs, which have the real symbols and do nothing."""

    @property
    def runtime_folders(self) -> tuple[Path, ...]:
        """The folders that hold the toolkit's libraries just as users get them, if it has such."""

    @property
    def mounts(self) -> Mapping[str, Path]:
        """The folders that a build must be able to read, by the name of the link to each in ``home``."""

    @property
    def has_sysroot(self) -> bool:
        """Whether its compilers take the C library from a folder of their own, and so ignore ``/usr``."""

    def seen(self, path: str, home: str) -> str:
        """How a build reaches one of the paths in ``compilers``."""

    def programs(self, home: str) -> dict[str, str]:
        """The binutils that go with the compilers, by the plain name that a build calls them by."""

    def flags(self, home: str) -> Flags: ...

    def variables(self, home: str) -> dict[str, str]:
        """The environment variables that lead build systems to its libraries."""

    def cmake_files(self, home: str) -> list[str]:
        """The files that CMake must read as part of its toolchain file."""

    def program_path(self, home: str) -> list[str]:
        """The folders to add to ``PATH``."""

    def library_path(self, home: str) -> list[str]:
        """The folders where the repair may find libraries to copy into the wheel."""


class Place(Protocol):
    """Where a job will run. Every engine is one."""

    @property
    def image(self) -> str:
        """The name and hash of the image. It is empty on the local engine."""

    def run_in_image(self, argv: list[str]) -> process.Result:
        """Run a command in that image, and keep its output apart from its errors."""


class Source(Protocol):
    """A source of compilers. It does once whatever several cells share."""

    @property
    def runs_in(self) -> RunsIn: ...

    def pin(self, cell: Target, project: Project) -> None:
        """Choose the exact version of every part, through the run's pins, and install no compiler."""

    def check(self, cell: Target, project: Project, place: Place) -> None:
        """Raise ``UnavailableError`` if it is plain, without a large download, that ``provide`` would."""

    def provide(self, cell: Target, project: Project, place: Place) -> Toolchain:
        """Find or install the cell's toolchain."""
