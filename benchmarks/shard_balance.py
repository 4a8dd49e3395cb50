"""How near the heaviest of 32 shards is to the best possible, for simulated matrices of 1,000 cells.

The best possible is taken to be its lower bound: the mean load, or the costliest family of jobs. The second
figure lets each family's real cost miss its estimate at random, by up to a quarter.
"""

import json
import random
import tempfile
from pathlib import Path

from wheelmatrix.planning import shards
from wheelmatrix.planning.planner import plan

SHARDS = 32
SEEDS = 20
ERROR = 0.25
ARCHS = ["75", "80", "86", "89", "90", "90a", "100", "120", "120-virtual"]


def matrix(rng):
    """5 Pythons x 5 arch sets x 2 toolkits x 20 features, on two platforms and with or without torch."""
    builds = [
        {
            "cuda": ["12.8", "13.0"],
            "features": {f"f{number}": {}},
            "platform": rng.choice(["x86_64", "x86_64", "aarch64"]),
            "torch": rng.choice([[], ["2.9"]]),
            "arch-sets": {f"s{n}": rng.sample(ARCHS, rng.randint(1, 6)) for n in range(5)},
        }
        for number in range(20)
    ]
    return {"python": ["3.10", "3.11", "3.12", "3.13", "3.14"], "builds": builds}


def excess(split, costs):
    heaviest = max(sum(costs[family] for family in {job.family for job in shard}) for shard in split)
    return heaviest / max(sum(costs.values()) / SHARDS, *costs.values()) - 1


def main():
    results = []
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "matrix.yaml")
        for seed in range(SEEDS):
            rng = random.Random(seed)
            file.write_text(json.dumps(matrix(rng)))
            planned = plan(file)
            assert len(planned.cells) == 1000
            split = shards.assign(planned.jobs, SHARDS)
            estimated = {family[0].family: shards.cost(family) for family in shards.families(planned.jobs)}
            missed = {name: cost * rng.uniform(1 - ERROR, 1 + ERROR) for name, cost in estimated.items()}
            results.append((excess(split, estimated), excess(split, missed)))
    for title, figures in zip(
        ("costs as estimated", "costs off by up to 25%"), zip(*results, strict=True), strict=True
    ):
        print(f"{title}: {sum(figures) / SEEDS:.1%} above the bound on average, {max(figures):.1%} at worst")
    print(f"{SEEDS} matrices on {SHARDS} shards")


if __name__ == "__main__":
    main()
