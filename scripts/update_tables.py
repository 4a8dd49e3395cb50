"""Rewrite the tables of toolkits, driver functions and torch from their sources. `nox -s tables` runs it.

Only what a source can show is rewritten. The rows of CUDA before 13.0, which has no wheel of nvcc, and
those of ROCm stay as they are; the slow tests hold the former against conda-forge's compilers.
"""

import argparse
from pathlib import Path

import tomlkit
from tables import cuda, driver_functions, torch

PACKAGE = Path(__file__).parents[1] / "src" / "wheelmatrix"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--index", default="https://pypi.org/simple/", help="PyPI, or a mirror of it")
    parser.add_argument(
        "--pytorch-index",
        default="https://download.pytorch.org/whl/",
        help="PyTorch's own index. If empty, new rows have only PyPI's build, and are marked as partial",
    )
    arguments = parser.parse_args()

    toolkits_file = PACKAGE / "vendors" / "toolkit_facts.toml"
    toolkits = tomlkit.parse(toolkits_file.read_text())
    cuda.update(toolkits["cuda"], arguments.index)
    toolkits_file.write_text(tomlkit.dumps(toolkits))
    driver_functions.update(PACKAGE / "vendors" / "driver_functions.toml", arguments.index)

    torch_file = PACKAGE / "vendors" / "torch.toml"
    releases = tomlkit.parse(torch_file.read_text())
    torch.update(releases, arguments.index, arguments.pytorch_index)
    torch_file.write_text(tomlkit.dumps(releases))


if __name__ == "__main__":
    main()
