"""Set the version of a release, and date its section of the changelog. Run it in the repository's root."""

import argparse
import datetime
import re
import subprocess
import sys
from pathlib import Path

from packaging.version import Version

VERSION_FILE = Path("src/wheelmatrix/version.py")
VERSION_LINE = re.compile(r'^__version__ = "(.*)"$', re.MULTILINE)
CHANGELOG = Path("CHANGELOG.md")
HEADING = re.compile(r"^## (.*)$", re.MULTILINE)


def git(*words: str) -> str:
    return subprocess.run(["git", *words], stdout=subprocess.PIPE, text=True, check=True).stdout


def with_version(source: str, version: Version) -> str:
    current = Version(VERSION_LINE.findall(source)[0])
    if version < current:
        sys.exit(f"error: {version} is older than the current version, {current}")
    return VERSION_LINE.sub(f'__version__ = "{version}"', source)


def with_date(changelog: str, version: Version, date: datetime.date) -> str:
    newest, *released = HEADING.findall(changelog)
    if any(re.match(rf"{re.escape(str(version))}[ ,]", heading) for heading in (newest, *released)):
        sys.exit(f"error: {CHANGELOG} shows {version} as released. Choose a newer version.")
    if newest not in ("Unreleased", str(version)):
        sys.exit(f"error: {CHANGELOG} begins with '## {newest}'. List the changes under '## Unreleased'.")
    return HEADING.sub(f"## {version} ({date})", changelog, count=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", type=Version, help="such as 1.2.0")
    version = parser.parse_args().version

    if changes := git("status", "--porcelain"):
        sys.exit(f"error: commit or remove these changes first:\n{changes}")
    if git("tag", "--list", f"v{version}"):
        sys.exit(f"error: the tag v{version} exists. Choose a newer version.")

    # Both are worked out before either is written, so that a refusal changes nothing.
    source = with_version(VERSION_FILE.read_text("utf-8"), version)
    changelog = with_date(CHANGELOG.read_text("utf-8"), version, datetime.date.today())
    VERSION_FILE.write_text(source, "utf-8")
    CHANGELOG.write_text(changelog, "utf-8")


if __name__ == "__main__":
    main()
