"""The toolkit table, held against real compilers. tests/slow runs the first test on every nvcc."""

import itertools
import re
import subprocess

import pytest
from support import compilers
from support.nvcc_facts import check_row
from support.tools import lacking, need

from wheelmatrix.vendors import toolkit_facts as facts
from wheelmatrix.vendors.spellings import parse_toolkit


@pytest.mark.parametrize("version", ["12.8", "13.0"])
def test_a_row_is_what_its_nvcc_says(version, tmp_path):
    check_row(version, compilers.cuda_prefix(version), tmp_path)


def test_clashes_are_those_of_nvcc(tmp_path):
    (tmp_path / "k.cu").touch()
    forms = [f"{kind}_100{suffix}" for kind in ("sm", "compute") for suffix in ("", "a", "f")]
    for pair in itertools.combinations([*forms, "sm_103f"], 2):
        flags = [f"-gencode=arch=compute_{arch.partition('_')[2]},code={arch}" for arch in pair]
        done = compilers.nvcc("13.0", "--dryrun", "-c", "k.cu", *flags, cwd=tmp_path, check=False)
        assert bool(facts.clash(pair)) == bool(done.returncode), pair


@pytest.fixture(scope="module")
def hip():
    """The installed ROCm, and whether its compiler takes some targets together."""
    version = subprocess.run([need("hipconfig"), "--version"], capture_output=True, text=True).stdout
    toolkit = parse_toolkit(version, "rocm")
    if toolkit not in facts.known("rocm"):
        lacking(f"{toolkit.title} is not in the table")
    env = {"PATH": "/usr/bin:/bin", "HIP_PLATFORM": "amd", "HIPCC_VERBOSE": "1"}
    argv = [need("hipcc"), "--offload-arch=gfx900", "-###", "-c", "-x", "hip", "/dev/null"]
    said = subprocess.run(argv, capture_output=True, text=True, env=env).stdout
    clang = [word for word in re.search(r"hipcc-cmd: (.*)", said)[1].split() if "offload-arch" not in word]

    def takes(*targets):
        flags = " ".join(f"--offload-arch={target}" for target in targets)
        done = subprocess.run(f"{' '.join(clang)} {flags}", shell=True, capture_output=True, text=True)
        return "error:" not in done.stderr

    return toolkit, takes


def test_the_rocm_row_is_what_hipcc_takes(hip):
    toolkit, takes = hip
    assert takes(*facts.archs(toolkit))
    later = frozenset().union(*map(facts.archs, facts.known("rocm"))) - facts.archs(toolkit)
    assert [target for target in later if takes(target)] == []


@pytest.mark.parametrize("feature", ["xnack", "sramecc"])
def test_features_are_those_of_clang(hip, feature):
    toolkit, takes = hip
    having = {target for target in facts.archs(toolkit) if facts.takes_feature(target, feature)}
    assert takes(*(f"{target}:{feature}+" for target in having))
    assert [target for target in facts.archs(toolkit) - having if takes(f"{target}:{feature}+")] == []


def test_what_clang_refuses_is_a_clash(hip):
    """LLVM's rule is that a feature is in all of a processor's targets or in none; clang 15 checks less."""
    _, takes = hip
    forms = [
        "gfx90a",
        "gfx90a:xnack+",
        "gfx90a:xnack-",
        "gfx90a:sramecc+",
        "gfx90a:sramecc+:xnack-",
        "gfx908",
    ]
    refused = [pair for pair in itertools.permutations(forms, 2) if not takes(*pair)]
    assert ("gfx90a", "gfx90a:xnack+") in refused
    assert all(map(facts.clash, refused))
    assert facts.clash(["gfx90a:xnack+", "gfx90a:xnack-", "gfx908"]) is None
