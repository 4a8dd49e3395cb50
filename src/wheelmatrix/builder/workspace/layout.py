"""The folders of a job, on this machine and as its build sees them.

::

    project/        a fresh copy of the source
    checkout/       the whole checkout, if the build asks git and project/ is only a part of it
    tmp/            the build's TMPDIR
    out/            the repaired wheel
    wheelmatrix/    the build's "home": what wheelmatrix gives it
        bin/        the shim's launchers, binutils and auditwheel
        cuda/       a made-up toolkit folder whose compiler is the shim; or rocm/
        gpu/        nvidia-smi and the other tools that show the job's GPUs
        observer/   the settings and the report of programs/read_trace.py
        prefix/     empty, for a library that a hook installs
        programs/   our own scripts
        venv/       the job's Python environment
        python/, site/, torch/, toolchain/, tools/      what jobs share
"""

from pathlib import Path

import msgspec

from wheelmatrix.engine.protocol import HOME
from wheelmatrix.vendors.toolkit import Toolkit


class Layout(msgspec.Struct, frozen=True, kw_only=True):
    """A ``Path`` here is this machine's. A ``str`` is the build's, which in a container is another."""

    work: Path
    root: str
    """``work``, as the build sees it."""
    python_home: str
    """The virtual environment."""

    @property
    def folder(self) -> Path:
        """``home``, on this machine."""
        return self.work / HOME

    @property
    def home(self) -> str:
        return f"{self.root}/{HOME}"

    @property
    def project(self) -> str:
        return f"{self.root}/project"

    @property
    def prefix(self) -> str:
        return f"{self.home}/prefix"

    @property
    def programs(self) -> str:
        return f"{self.home}/programs"

    def toolkit(self, toolkit: Toolkit) -> str:
        """What ``CUDA_HOME`` or ``ROCM_PATH`` is set to."""
        return f"{self.home}/{toolkit.kind}"

    def write(self, name: str, content: str, *, executable: bool = False) -> None:
        """Write a file in ``home``."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, errors="surrogateescape")
        if executable:
            path.chmod(0o755)

    def link(self, name: str, target: str | Path) -> None:
        """Make a symbolic link in ``home``."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(target)
