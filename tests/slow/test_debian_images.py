"""A toolkit that conda-forge lacks, from a Debian image that has no Python."""

from support.engines import debian_image
from support.projects import KERNEL, Project, statuses, vendor_archs


def test_cuda_11_8(tmp_path):
    image = debian_image("bookworm", "cuda:11.8", "nvidia-cuda-toolkit")
    sets = {"ampere": ["sm_80"], "kepler": ["sm_35"]}
    project = Project(tmp_path, {"k.cu": KERNEL})
    project.matrix(
        {"cuda": "11.8", "arch-sets": list(sets)}, arch_sets=sets, image=image, engine="docker"
    ).build()
    assert [vendor_archs(wheel) for wheel in project.wheels] == [{"sm_80"}, {"sm_35"}]
    assert {statuses(record)["import"] for record in project.manifest["wheels"]} == {"passed"}
