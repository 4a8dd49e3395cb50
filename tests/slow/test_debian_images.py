"""Toolkits from Debian images that have no Python."""

from support.engines import bootstrapped_image, debian_image
from support.machines import Machines
from support.projects import KERNEL, Project, extension, statuses, vendor_archs


def test_cuda_11_8(tmp_path):
    image = debian_image("bookworm", "cuda:11.8", "nvidia-cuda-toolkit")
    sets = {"ampere": ["sm_80"], "kepler": ["sm_35"]}
    project = Project(tmp_path, {"k.cu": KERNEL})
    project.matrix(
        {"cuda": "11.8", "arch-sets": list(sets)}, arch_sets=sets, image=image, engine="docker"
    ).build()
    assert [vendor_archs(wheel) for wheel in project.wheels] == [{"sm_80"}, {"sm_35"}]
    assert {statuses(record)["import"] for record in project.manifest["wheels"]} == {"passed"}


def test_threads_do_not_change_a_wheel_of_cuda_11_8(tmp_path):
    image = debian_image("bookworm", "cuda:11.8", "nvidia-cuda-toolkit")
    project = Project(tmp_path, {"k.cu": KERNEL})
    build = {"cuda": "11.8", "archs": ["sm_70", "sm_80"], "image": image, "engine": "docker"}
    machines = Machines(project, tmp_path, in_containers=True)

    project.matrix(build, jobs=1)
    (on_one_core,) = machines.build()
    project.matrix(build, jobs=2)
    assert machines.build() == [on_one_core]


def test_rocm_6_4_with_compressed_bundles_and_generic_targets(tmp_path):
    image = bootstrapped_image("forky", "rocm:6.4", ["g++", "make", "hipcc", "libamdhip64-dev"])
    sets = {"cdna": ["gfx942"], "rdna": ["gfx11-generic", "gfx1201"]}
    project = Project(tmp_path, {"k.cu": KERNEL}, flags=["--offload-compress"])
    project.matrix({"rocm": "6.4", "arch-sets": list(sets)}, arch_sets=sets, image=image, engine="docker")
    project.build()

    records = project.manifest["wheels"]
    assert {record["label"]: set(record["archs"]) for record in records} == {
        f"rocm6.4.{name}": set(archs) for name, archs in sets.items()
    }
    assert all(b"CCOB" in extension(wheel).read_bytes() for wheel in project.wheels)
    assert {(statuses(record)["import"], record["needs_rocm"]) for record in records} == {("passed", 6)}
