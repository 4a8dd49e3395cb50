"""Reading, merging, comparing and tabulating manifests of 100 and 1,000 wheels. Time should grow in line."""

import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from msgspec.structs import replace
from support.manifests import manifest, record

from wheelmatrix.release import checks, diff, files, merge, table

SHARDS = 32
ARCH_SETS = ["sm_75", "sm_80 sm_86", "sm_89", "sm_90 compute_90", "sm_100 sm_120"]


def release(variants):
    wheels = [
        record(
            ARCH_SETS[n % 5], label=f"n{n}", torch=f"2.{n // 5 % 4}", python=f"cp3{minor}", platform=platform
        )
        for n in range(variants)
        for minor in range(10, 15)
        for platform in ("x86_64", "aarch64")
    ]
    return manifest(*wheels, supports=("T4", "A100", "H100"))


def measure(whole):
    data = files.encode(whole)
    shards = {str(n): replace(whole, wheels=whole.wheels[n::SHARDS]) for n in range(SHARDS)}
    steps = {
        "read": lambda: files.parse(data, "manifest"),
        "merge": lambda: merge.merge(shards),
        "supports": lambda: checks.unmet_supports(whole),
        "diff": lambda: diff.compare(whole, replace(whole, wheels=whole.wheels[1:])),
        "table": lambda: table.render(whole),
    }
    for name, step in steps.items():
        start = time.process_time()
        step()
        print(f"{len(whole.wheels):5} wheels  {name:9}{time.process_time() - start:7.3f} s")


if __name__ == "__main__":
    for count in (10, 100):
        measure(release(count))
