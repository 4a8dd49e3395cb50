"""Toolkits that conda-forge lacks, from Debian images that have no Python."""

import pytest
from support.engines import debian_image
from support.projects import KERNEL, Project, statuses, vendor_archs


@pytest.mark.parametrize(
    ("suite", "kind", "version", "packages", "archs"),
    [
        ("bookworm", "cuda", "11.8", "nvidia-cuda-toolkit", ["sm_35", "sm_80"]),
        ("forky", "rocm", "7.0", "hipcc libamdhip64-dev", ["gfx942", "gfx1201"]),
    ],
)
def test_an_images_own_compilers(tmp_path, suite, kind, version, packages, archs):
    image = debian_image(suite, f"{kind}:{version}", packages)
    project = Project(tmp_path, {"k.cu": KERNEL})
    sets = {f"set{number}": [arch] for number, arch in enumerate(archs)}
    project.matrix(
        {kind: version, "arch-sets": list(sets)}, arch_sets=sets, image=image, engine="docker"
    ).build()
    assert [record["archs"] for record in project.manifest["wheels"]] == list(sets.values())
    assert {statuses(record)["import"] for record in project.manifest["wheels"]} == {"passed"}
    if kind == "cuda":
        assert [vendor_archs(wheel) for wheel in project.wheels] == [{arch} for arch in archs]
