"""Write what is generated from the models: the tables of docs/matrix.md, and schemas/."""

import itertools
import json
import re
from pathlib import Path

from wheelmatrix.config import matrix_file, settings
from wheelmatrix.config.forms import keys_of
from wheelmatrix.release import files
from wheelmatrix.vendors import archs, toolkit_facts, torch

ROOT = Path(__file__).resolve().parents[1]
REGION = re.compile(r"(<!-- generated: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def table(header, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def keys(struct, without=None):
    found = ((name, key) for name, (_, key) in keys_of(struct).items())
    own = (pair for pair in found if without is None or pair[0] not in keys_of(without))
    rows = ([f"`{name}`", key.form.name, key.default, key.doc] for name, key in own)
    return table(["Key", "Takes", "Default", "Meaning"], rows)


def toolkits():
    def names(found):
        return " ".join(arch for arch in archs.ordered(found) if not arch.startswith("compute_"))

    rows = []
    for kind in ("cuda", "rocm"):
        known = toolkit_facts.known(kind)
        sets = [frozenset(), *map(toolkit_facts.archs, known)]
        for toolkit, (before, now) in zip(known, itertools.pairwise(sets), strict=True):
            if now != before or toolkit == known[-1]:
                rows.append([toolkit.title, names(now - before), names(before - now)])
    return table(["Toolkit", "Adds", "Drops"], rows)


def torches():
    def builds(release, platform):
        return " ".join(toolkit.label for toolkit in torch.toolkits(release, platform))

    rows = (
        [release, " ".join(torch.pythons(release)), builds(release, "x86_64"), builds(release, "aarch64")]
        for release in dict.fromkeys(map(torch.minor, torch.releases()))
    )
    return table(["torch", "Python", "x86_64", "aarch64"], rows)


def generated():
    """The text that each file must have."""
    regions = {
        "top-level": keys(matrix_file.Matrix, without=matrix_file.Axes),
        "axes": keys(matrix_file.Axes),
        "entry": keys(matrix_file.Entry, without=matrix_file.Axes),
        "exclude": ", ".join(f"`{name}`" for name in keys_of(matrix_file.Exclusion)) + ".\n",
        "settings": keys(settings.Settings),
        "smoke": keys(settings.Smoke),
        "repair": keys(settings.Repair),
        "toolkits": toolkits(),
        "torch": torches(),
    }
    page = ROOT / "docs/matrix.md"
    return {
        page: REGION.sub(lambda found: found[1] + regions[found[2]] + found[3], page.read_text("utf-8")),
        ROOT / "schemas/matrix.schema.json": json.dumps(matrix_file.json_schema(), indent=2) + "\n",
        ROOT / "schemas/manifest.schema.json": json.dumps(files.json_schema(), indent=2) + "\n",
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, "utf-8")
