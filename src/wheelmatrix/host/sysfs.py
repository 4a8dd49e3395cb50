"""Reading the kernel's files, any of which may be missing or closed to us."""

from pathlib import Path

ROOT = Path("/")


def read(path: Path) -> str:
    """The file's text without the white space around it; empty if it cannot be read."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
