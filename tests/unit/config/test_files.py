"""Files as people save them, and files made to do harm."""

import pytest
from support.matrices import faults, planned

from wheelmatrix.planning.planner import plan
from wheelmatrix.util.errors import InputError

CLEAN = """\
python: [3.10, 3.11]
arch-sets:
  hopper: [sm_90]
build-requires: [ninja]
builds:
  - cuda: [13.0]
    arch-sets: [hopper]
    env: {A: 1.10}
    before-build: |
      one
      two
"""
SAME = {
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 with crlf": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "smart quotes in a comment": f"# \u201cours\u201d\n{CLEAN}",
    "capitals": CLEAN.replace("builds", "Builds").replace("cuda", "CUDA").replace("[hopper]", "[Hopper]"),
    "quoted": CLEAN.replace("3.10", "'3.10'").replace("13.0", '"13.0"').replace("1.10", "!!str 1.10"),
    "scalars": CLEAN.replace("[", "").replace("]", ""),
    "underscores": CLEAN.replace("arch-sets", "arch_sets").replace("build-requires", "build_requires"),
    "markers": f"%YAML 1.1\n---\n{CLEAN}...\n---\n",
    "empty keys": CLEAN + "exclude:\nsmoke:\n",
    "repeats": CLEAN.replace("[13.0]", "[13.0, cu130]").replace("3.11", "cp311, 3.11"),
    "anchors": "x-common: &c {env: {A: 1.10}, cuda: 12.8}\n" + CLEAN.replace("env: {A: 1.10}", "<<: *c"),
}


@pytest.mark.parametrize("way", SAME)
def test_the_same_plan(tmp_path, way):
    assert planned(tmp_path, SAME[way]) == planned(tmp_path, CLEAN)


def bomb(merge):
    shape = "{{<<: [{0}]}}" if merge else "[{0}]"
    levels = (f"x-{n + 1}: &a{n + 1} " + shape.format(", ".join([f"*a{n}"] * 9)) for n in range(12))
    return "\n".join(["x-0: &a0 {k: v}", *levels])


def names(count, value):
    return "{" + ", ".join(f"n{n}: {value}" for n in range(count)) + "}"


WRONG = {
    "tab": (CLEAN.replace("  hopper", "\thopper"), 3, "tab in indentation"),
    "smart quotes": (CLEAN.replace("13.0", "\u201c13.0\u201d"), 6, "smart quote"),
    "no-break space": (CLEAN.replace("  hopper", "\xa0\xa0hopper"), 3, "no-break space"),
    "en dash": (CLEAN.replace("- cuda", "\u2013 cuda"), 6, "en dash"),
    "latin-1 value": (CLEAN.replace("1.10", "caf\xe9").encode("latin-1"), 8, "not UTF-8"),
    "latin-1 comment": (f"# caf\xe9\n{CLEAN}".encode("latin-1"), 1, "not UTF-8"),
    "utf-16 without a bom": (CLEAN.encode("utf-16-be"), 1, "plain text in UTF-8"),
    "tab in utf-16": (CLEAN.replace("  hopper", "\thopper").encode("utf-16"), 3, "tab in indentation"),
    "markdown": (f"```yaml\n{CLEAN}```", 1, "code fence"),
    "escape after chinese": (
        f"# {chr(0x4E2D) * 40}\n" * 3 + "# \x1b\n" + CLEAN,
        4,
        "control character U+001B",
    ),
    "next line in a comment": ("#\n# more\x85 jobs: 2\n" + CLEAN, 2, "control character U+0085"),
    "binary": (b"PK\x03\x04\x00\x00", 1, "control character"),
    "cut utf-16": (CLEAN.encode("utf-16")[:-1], 11, "not UTF-16"),
    "nul": (CLEAN.replace("1.10", '"\\0"'), 8, "NUL"),
    "open bracket": (CLEAN.replace("[ninja]", "[ninja"), 5, "from line 4"),
    "bare placeholder": (CLEAN + "image: {toolkit}-x\n", 12, "in quotes"),
    "two documents": (CLEAN + "---\n" + CLEAN, 13, "second YAML document"),
    "python tag": (CLEAN + "image: !!python/object/apply:os.system x", 12, "YAML tag"),
    "own alias": ("builds: &a [*a]", 1, "names no anchor"),
    "alias bomb": (bomb(merge=False), 7, "aliases written out"),
    "merge bomb": (bomb(merge=True), 7, "aliases written out"),
    "nesting": ("builds: " + "[" * 50 + "]" * 50, 1, "nested deeper"),
    "a million cells": (
        f"features: {names(1000, '')}\nbuilds:\n- {{cuda: 12.8, arch-sets: {names(1000, 80)}}}",
        3,
        "1,000,000 cells; the limit is 50,000",
    ),
    "long settings": (
        f"env: {{A: {'x' * 500_000}}}\nfeatures: {names(1000, '')}\nbuilds:\n- cpu: true",
        4,
        "limit of 32 MiB",
    ),
}


@pytest.mark.parametrize("way", WRONG)
def test_a_refusal_names_the_line_and_the_cause(tmp_path, way):
    text, line, words = WRONG[way]
    ((found_line, message),) = faults(tmp_path, text)
    assert words in message
    assert found_line == line


def test_a_flood_of_faults_is_cut_short(tmp_path):
    assert len(faults(tmp_path, "".join(f"key{n}: 1\n" for n in range(5000)))) == 51


def test_files_that_cannot_be_read(tmp_path):
    (tmp_path / "matrix.yml").touch()
    with pytest.raises(InputError, match=r"pass -f .*matrix\.yml"):
        plan(tmp_path)
    with pytest.raises(InputError, match="larger than the limit"):
        plan("/dev/zero")
