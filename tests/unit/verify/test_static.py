import hashlib
import zipfile

import pytest
from support.cells import make_spec
from support.wheels import bundle, entry, fatbin, gpu_wheel, library, ptx_text, wheel

from wheelmatrix.config.settings import Settings
from wheelmatrix.vendors.toolkit import Toolkit
from wheelmatrix.verify import static_level, static_tags
from wheelmatrix.wheel import inventory

OWN = "demo/_k.so"


def cell(archs="sm_90", python="3.12", platform="x86_64", **settings):
    toolkit = "rocm-6.4" if "gfx" in archs else "cuda-12.8" if archs else "cpu"
    return make_spec(
        name="c",
        job="j",
        label="cu128.hopper",
        python=python,
        platform=platform,
        toolkit=Toolkit.from_name(toolkit),
        archs=tuple(archs.split()),
        settings=Settings(**{"naming": "none", **settings}),
    )


def audit(path, *args):
    return static_level.audit(path, inventory.read(path), *args)


def check(found, fault):
    assert found.status == ("failed" if fault else "passed"), found.reason
    assert fault in found.reason


def containers(held):
    return [(bundle if "gfx" in part else fatbin)(*part.split()) for part in held.split("|") if part]


@pytest.mark.parametrize(
    ("requested", "held", "settings", "fault"),
    [
        ("sm_80 sm_90", "sm_80 sm_90|sm_90 sm_80", {}, ""),
        ("sm_80 sm_90", "sm_80", {}, "the wheel lacks sm_90: it holds sm_80"),
        ("sm_90 compute_90", "sm_90", {}, "lacks compute_90"),
        ("sm_90", "compute_90", {}, "lacks sm_90"),
        ("sm_90a", "sm_90", {}, "lacks sm_90a"),
        ("sm_90", "sm_90a", {}, ""),
        ("sm_80 sm_90", "sm_80 sm_90|sm_80 sm_90a", {}, ""),
        ("sm_90", "sm_80 sm_90a", {}, "holds sm_80, which was not requested"),
        ("sm_100", "sm_100f", {}, ""),
        ("sm_100", "sm_100a", {}, "; request sm_100a in place of sm_100 (which leaves out sm_103"),
        ("compute_90", "compute_90a", {}, "; request compute_90a in place of compute_90 (which leaves out"),
        ("sm_80 sm_90", "sm_90a", {"arch_flags": "auto"}, "own archs, so request only what it builds"),
        ("sm_90", "sm_80", {"arch_flags": "replace"}, "own archs, so request only what it builds"),
        ("sm_90", "sm_80", {"arch_flags": "keep"}, "so set `arch-flags: replace`"),
        ("sm_80 sm_90", "sm_80 sm_90|sm_80", {"arch_flags": "replace"}, "; set `arch-coverage: some`"),
        ("sm_80 sm_90", "sm_80 sm_90|sm_80", {}, "lacks sm_90 in 1 of its 2"),
        ("sm_80 sm_90", "sm_80 sm_90|sm_80", {"arch_coverage": "some"}, ""),
        ("sm_80 sm_90", "sm_80|sm_80", {"arch_coverage": "some"}, "lacks sm_90"),
        ("sm_90", "", {}, "FORCE_CUDA"),
        ("sm_90", "sm_75 sm_90", {}, "holds sm_75, which was not requested"),
        ("sm_90", "sm_90 compute_90", {}, "holds compute_90, which was not requested"),
        ("sm_90", "sm_75 sm_90", {"arch_flags": "keep"}, ""),
        ("sm_90", "sm_90 sm_90a", {}, ""),
        ("sm_80", "sm_80|sm_90a", {"arch_coverage": "some"}, ""),
        ("sm_86 sm_90", "sm_86 sm_90|sm_80 sm_90", {"arch_coverage": "some"}, ""),
        ("sm_86 sm_90", "sm_86 sm_90|sm_75 sm_90", {"arch_coverage": "some"}, "holds sm_75"),
        ("gfx908 gfx90a:xnack+", "gfx908 gfx90a:xnack+", {}, ""),
        ("gfx908 gfx90a", "gfx908", {}, "lacks gfx90a"),
        ("gfx90a", "sm_90", {}, "lacks gfx90a"),
        ("", "", {}, ""),
        ("", "sm_90", {}, "in a CPU wheel"),
    ],
)
def test_archs(tmp_path, requested, held, settings, fault):
    path = wheel(tmp_path, {OWN: library(*containers(held))})
    check(audit(path, cell(requested, **settings)), fault)


@pytest.mark.parametrize(
    ("requested", "data", "settings", "fault"),
    [
        ("sm_90", fatbin("sm_90", "compute_90"), {}, ""),
        ("compute_80", ptx_text("sm_80", "a") + ptx_text("sm_75", "b"), {}, ""),
        ("sm_80", ptx_text("sm_80", "a"), {}, "; request compute_80 in place of sm_80"),
        ("sm_80", ptx_text("sm_80", "a"), {"kernels": "runtime"}, ""),
        ("compute_80", ptx_text("sm_80", "a") + ptx_text("sm_90", "b"), {}, "cannot run on sm_80"),
        ("compute_80", ptx_text("sm_80", "a") + ptx_text("sm_90", "a"), {}, ""),
        ("", ptx_text("sm_80", "a"), {}, "in a CPU wheel"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_archs_of_embedded_code(tmp_path, requested, data, settings, fault):
    path = wheel(tmp_path, {OWN: library(data=b"odd" + data)})
    check(audit(path, cell(requested, **settings)), fault)


def test_a_program_stays_the_builds_own_when_a_label_renames_its_folder(tmp_path):
    program = library(data=fatbin("sm_90"))
    path = wheel(tmp_path, {"demo-1.0+cu128.data/scripts/demo": program}, version="1.0+cu128")
    check(audit(path, cell(), ["demo-1.0.data/scripts/demo"]), "")


def test_a_link_stub_neither_lacks_nor_holds_an_arch(tmp_path):
    stub = fatbin("sm_75", kernels=False)
    check(audit(wheel(tmp_path, {OWN: library(fatbin("sm_90"), stub)}), cell()), "")
    check(audit(wheel(tmp_path, {OWN: library(stub)}), cell("sm_75")), "no GPU code")


def test_ptx_may_be_only_in_the_relocatable_section_but_in_all_of_it(tmp_path):
    both, wanted = fatbin("sm_90", "compute_90"), cell("sm_90 compute_90")
    check(audit(wheel(tmp_path, {OWN: library(fatbin("sm_90"), relocatable=[both])}), wanted), "")
    ragged = library(fatbin("sm_90"), relocatable=[both, fatbin("sm_90")])
    check(audit(wheel(tmp_path, {OWN: ragged}), wanted), "lacks compute_90")


def test_code_that_cannot_be_read_is_not_passed(tmp_path):
    found = audit(wheel(tmp_path, {OWN: library(fatbin(entry("sm_90", kind=8)))}), cell())
    assert (found.status, "lto" in found.reason) == ("not-run", True)


@pytest.mark.parametrize(
    ("held", "fault"),
    [("sm_50 sm_90|sm_100", ""), ("compute_50", ""), ("gfx90a", ""), ("sm_80", "cannot run on sm_90")],
)
def test_a_foreign_library_need_only_serve_the_gpus(tmp_path, held, fault):
    path = wheel(tmp_path, {OWN: library(fatbin("sm_90")), "demo.libs/libx.so": library(*containers(held))})
    check(audit(path, cell()), fault)


def test_own_members_are_judged_wherever_they_lie(tmp_path):
    path = wheel(tmp_path, {"demo.libs/libx.so": library(fatbin("sm_90"))})
    check(audit(path, cell(), {"demo.libs/libx.so"}), "")
    check(audit(path, cell(), set()), "no GPU code")


@pytest.mark.parametrize(
    ("member", "options", "fault"),
    [
        (OWN, {"versions": ["GLIBC_2.28", "GLIBCXX_3.4.24", "CXXABI_1.3.11", "libcudart.so.12"]}, ""),
        (OWN, {"versions": ["GLIBC_2.4", "GLIBC_2.34"]}, "needs GLIBC_2.34"),
        (OWN, {"versions": ["GLIBC_ABI_DT_RELR"]}, "needs GLIBC_2.36"),
        (OWN, {"versions": ["GLIBCXX_3.4.32"]}, "allows GLIBCXX_3.4.24"),
        (OWN, {"versions": ["CXXABI_1.3.13"]}, "needs CXXABI_1.3.13"),
        (OWN, {"rpath": "$ORIGIN/../x:$ORIGIN"}, ""),
        (OWN, {"rpath": "$ORIGIN:/opt/conda/lib"}, "/opt/conda/lib in demo/_k.so"),
        (OWN, {"machine": 183}, "code for aarch64"),
        ("demo/_k.cpython-311-x86_64-linux-gnu.so", {}, "Python 3.12 on x86_64 cannot import"),
        (OWN, {"executable_stack": True}, "executable stack"),
        ("demo.libs/libcuda-1a2b3c4d.so.1", {}, "vendors the driver"),
        ("demo/libnvidia-ml.so.1", {}, "vendors the driver"),
        ("demo.libs/libc10_cuda-1a2b3c4d.so", {}, "vendors torch"),
        ("demo.libs/libcudart-1a2b3c4d.so.12", {}, ""),
        ("demo/libtorchaudio.so", {}, ""),
        ("torch/lib/libtorch.so", {}, ""),
    ],
)
def test_native_files_without_a_cell(tmp_path, member, options, fault):
    check(audit(wheel(tmp_path, {member: library(**options)})), fault)


@pytest.mark.parametrize(
    ("tag", "options", "fault"),
    [
        ("cp311-abi3-manylinux2014_x86_64", {}, ""),
        ("cp311-cp311-manylinux_2_28_x86_64", {}, "does not install on Python 3.12"),
        ("cp312-cp312-manylinux_2_28_x86_64", {"platform": "aarch64"}, "is not for aarch64"),
        ("cp312-cp312-linux_x86_64", {}, "not a manylinux tag"),
        ("py3-none-any", {}, "the platform tag says any"),
        ("cp312-cp312-manylinux_2_34_x86_64", {}, "newer than manylinux_2_28"),
        ("cp312-cp312-manylinux_2_34_x86_64", {"toolchain": "system"}, ""),
        ("cp312-cp312-manylinux_2_34_x86_64", {"manylinux": "2_34"}, ""),
    ],
)
def test_tags_against_the_cell(tmp_path, tag, options, fault):
    check(audit(gpu_wheel(tmp_path, "sm_90", tag=tag), cell(**options)), fault)


@pytest.mark.parametrize(
    ("naming", "name", "version", "fault"),
    [
        ("local", "demo", "1.0+cu128.hopper", ""),
        ("local", "demo", "1.0+g12ab.cu128.hopper", ""),
        ("local", "demo", "1.0+cu128", "lacks the label"),
        ("suffix", "demo-cu128-hopper", "1.0", ""),
        ("suffix", "demo", "1.0", "lacks the label"),
    ],
)
def test_label(tmp_path, naming, name, version, fault):
    check(audit(gpu_wheel(tmp_path, "sm_90", name=name, version=version), cell(naming=naming)), fault)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [("+a", "%2Ba", ""), ("+a", "+b", "METADATA says demo 1.0+a"), ("2_28", "2_17", "the WHEEL file has")],
)
def test_a_renamed_wheel(tmp_path, old, new, fault):
    path = gpu_wheel(tmp_path, "sm_90", version="1.0+a")
    check(audit(path.rename(path.with_name(path.name.replace(old, new)))), fault)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"a.py": b"y"}, "wrong hash or size for a.py"),
        ({"b.py": b""}, "does not list b.py"),
        ({"a.py": None}, "lists the missing file a.py"),
        ({"demo-1.0.dist-info/RECORD": None}, "RECORD cannot be checked"),
        ({"demo-1.0.dist-info/RECORD": b"\xff"}, "RECORD cannot be checked"),
    ],
)
def test_record(tmp_path, change, fault):
    path = wheel(tmp_path, {"a.py": "x"})
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name) for name in old.namelist()} | change
    with zipfile.ZipFile(path, "w") as new:
        for name, data in members.items():
            if data is not None:
                new.writestr(name, data)
    check(audit(path), fault)


def test_max_size_shows_the_bytes_per_arch_largest_first(tmp_path):
    path = wheel(tmp_path, {OWN: library(fatbin(entry("sm_80", size=3000), entry("sm_90", size=9000)))})
    size = path.stat().st_size
    check(audit(path, cell("sm_80 sm_90", max_size=size)), "")
    check(audit(path, cell("sm_80 sm_90", max_size=size - 1)), "sm_90 9.3 KiB, sm_80 3.5 KiB")


def test_every_fault_is_reported_and_bound_to_the_bytes(tmp_path):
    path = wheel(tmp_path, {OWN: library(fatbin("sm_80"), rpath="/x", versions=["GLIBC_2.34"])})
    found = audit(path, cell())
    assert len(found.reason.splitlines()) == 3
    assert found.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize(
    ("glibc", "allowed"),
    [
        ("2.17", {"GLIBCXX": "3.4.19", "CXXABI": "1.3.7"}),
        ("2.29", {"GLIBCXX": "3.4.24", "CXXABI": "1.3.11"}),
        ("2.39", {"GLIBCXX": "3.4.33", "CXXABI": "1.3.15"}),
        ("2.99", {}),
    ],
)
def test_libstdcxx_is_limited_by_auditwheels_policy(glibc, allowed):
    assert static_tags.allowed_libstdcxx(glibc) == allowed


@pytest.mark.parametrize("member", ["demo/libprebuilt.so", "demo.libs/libx.so", "demo/kernels.fatbin"])
def test_a_cpu_wheel_holds_no_gpu_code_of_anyones(tmp_path, member):
    code = fatbin("sm_90") if member.endswith("fatbin") else library(fatbin("sm_90"))
    check(audit(wheel(tmp_path, {OWN: library(), member: code}), cell(""), {OWN}), "in a CPU wheel")
    check(audit(wheel(tmp_path, {member: code}, version="1.0+cpu")), "in a CPU wheel")


def test_gpu_code_that_cannot_be_read_is_gpu_code_too(tmp_path):
    check(audit(wheel(tmp_path, {OWN: library(fatbin(entry("sm_90", kind=8)))}), cell("")), "(lto) in a CPU")


def test_a_login_must_not_be_published_in_the_metadata(tmp_path):
    found = audit(wheel(tmp_path, {"a.py": ""}, requires=["helper @ https://me:hunter22@host/helper.whl"]))
    check(found, "helper @ https://***@host/helper.whl holds a login")
    check(audit(wheel(tmp_path, {"a.py": ""}, requires=["helper @ git+ssh://git@host/helper"])), "")


def test_a_wheel_whose_metadata_shuts_out_its_own_python_fails(tmp_path):
    metadata = "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\nRequires-Python: >=3.13\n"
    path = wheel(tmp_path, {OWN: library(fatbin("sm_90"))}, metadata=metadata)
    check(audit(path, cell()), "needs Python >=3.13")


@pytest.mark.parametrize(("needed", "status"), [([], "not-run"), (["libcuda.so.1"], "passed")])
def test_a_gpu_label_needs_some_sign_of_a_gpu(tmp_path, needed, status):
    assert audit(wheel(tmp_path, {OWN: library(needed=needed)}, version="1.0+cu128")).status == status
