"""The driver that a wheel's imports need, and the ROCm that its code objects need, wherever it is judged."""

import json
import struct

import msgspec
import pytest
from msgspec.structs import replace
from support import wheels
from support.cells import cu128_spec
from support.wheels import bundle, code_object, fatbin, library

from wheelmatrix.compat import choose
from wheelmatrix.compat.check import check
from wheelmatrix.config.settings import Settings
from wheelmatrix.machine import machine
from wheelmatrix.publish.selector import sdist
from wheelmatrix.publish.selector.backend import facts, lookup
from wheelmatrix.publish.selector.backend.refusal import Refusal
from wheelmatrix.release import diff, evidence, records, table
from wheelmatrix.release.model import Evidence, Manifest, Support, WheelRecord
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import drivers
from wheelmatrix.wheel import inventory

BATCH = "cuMemcpyBatchAsync"
KERNELS = fatbin("sm_80")
GLOBAL, WEAK = 0x12, 0x22
DYNSYM = 11
VERSION_5, VERSION_6 = 3, 4


def calling(functions, *containers, needed=("libcuda.so.1",), binding=GLOBAL, section=0):
    """A library with these undefined symbols; with a ``section``, it defines them."""
    names = b"\0"
    symbols = bytes(24)
    for function in functions.split():
        symbols += struct.pack("<IBBHQQ", len(names), binding, 0, section, 0, 0)
        names += function.encode() + b"\0"
    sections = [(".names", wheels.STRTAB, 0, names), (".dynsym", DYNSYM, 0, symbols)]
    content = bytearray(library(*containers, needed=needed, sections=sections))
    # The symbols' header is the last but one, and links to the one before it.
    struct.pack_into("<I", content, len(content) - 2 * 64 + 40, content[60] - 3)
    return bytes(content)


def record_of(folder, files, cell=None):
    """As it comes back from a manifest."""
    path = wheels.wheel(folder, files)
    record = records.describe(path, inventory.read(path), cell)
    return msgspec.json.decode(msgspec.json.encode(record), type=WheelRecord)


def selector_choice(record, gpu, driver="", **values):
    built = sdist.describe_release("demo", "1.0", [record], {record.file: sdist.WheelLink("")})
    described = facts.Facts({"python": ["3.12"], **values}, [gpu], driver, "")
    return lookup.choose(json.loads(msgspec.json.encode(built)), described)


@pytest.mark.parametrize(
    ("files", "floor"),
    [
        ({"a.so": calling(f"cuInit {BATCH} cuFuncGetName", KERNELS)}, "570"),
        ({"a.so": calling("cuInit cuMemAlloc_v2 cuFileRead cudaMalloc", KERNELS)}, "525"),
        ({"a.so": calling("cuCtxCreate_v4", KERNELS)}, "555"),
        ({"a.so": calling(f"{BATCH}_v2_ptsz", KERNELS)}, "580"),
        ({"a.so": calling(BATCH, KERNELS, binding=WEAK)}, "525"),
        ({"a.so": calling(BATCH, KERNELS, needed=())}, "525"),
        ({"a.so": library(KERNELS), "b.so": calling(BATCH)}, "570"),
        ({"a.so": library(KERNELS), "b_cu128.so": calling(BATCH), "b_cu121.so": calling("cuInit")}, "525"),
        ({"a_cu128.so": calling(BATCH, KERNELS), "a_cu121.so": calling("cuInit", KERNELS)}, "525"),
        ({"a.so": calling("cuOfTheFuture", KERNELS)}, drivers.BEYOND_TABLE),
        ({"a.so": calling("cuOurOwn", KERNELS), "b.so": calling("cuOurOwn", needed=(), section=1)}, "525"),
    ],
)
def test_imports_set_the_driver_floor(tmp_path, files, floor):
    assert record_of(tmp_path, files).runs_on["sm_80"].driver == floor


@pytest.mark.parametrize(
    "files",
    [
        {"a.so": calling(BATCH, KERNELS)},
        {"a.so": library(KERNELS), "b.so": calling(BATCH)},
        {"b.so": calling(BATCH), "kernels.cu": ""},
    ],
)
def test_check_names_the_function(tmp_path, files):
    path = wheels.wheel(tmp_path, files)
    refused = check(path, gpu="A100", driver="535")
    assert refused.verdict == "no"
    assert refused.reason == f"a call to {BATCH} needs driver 570 or newer; yours is 535"
    assert check(path, gpu="A100", driver="570").verdict != "no"
    assert check(path, gpu="A100").reason.endswith(f"needs driver 570 or newer, for {BATCH}")
    assert "525" not in check(path, gpu="A100").reason


@pytest.mark.parametrize("containers", [(KERNELS,), ()])
def test_a_function_newer_than_the_table_is_never_said_to_run(tmp_path, containers):
    path = wheels.wheel(tmp_path, {"a.so": library(KERNELS), "b.so": calling("cuOfTheFuture", *containers)})
    assert check(path, gpu="A100", driver="580").verdict in ("no", "partial")
    assert check(path, gpu="A100", driver="900").verdict == "unknown"


@pytest.mark.parametrize("kernels", ["compiled", "runtime"])
def test_what_judges_from_a_manifest_names_the_function(tmp_path, kernels):
    cell = cu128_spec(Settings(kernels=kernels), archs=("sm_80",))

    def tested(folder, functions):
        record = record_of(tmp_path / folder, {"a.so": calling(functions, KERNELS)}, cell)
        passed = Evidence(level="gpu", status="passed", sha256=record.sha256, gpu_arch="sm_80")
        return evidence.add(record, [passed])

    old, new = tested("old", "cuFuncGetName"), tested("new", BATCH)
    assert (new.runs_on["sm_80"].driver, new.runs_on["sm_80"].driver_function) == ("570", BATCH)
    assert BATCH in choose.evaluate(new, machine.describe("A100", "535"), choose.Criteria()).reason
    (loss,) = diff.compare(Manifest(wheels=(old,)), Manifest(wheels=(new,))).lost
    assert f"for {BATCH}; it was 545" in loss.detail
    with pytest.raises(Refusal, match=f"needs driver 570 or newer, for {BATCH}"):
        selector_choice(new, "sm_80", "535")
    assert selector_choice(new, "sm_80", "570")


def hip(*targets, abi=VERSION_6, needed=("libamdhip64.so.6",), **options):
    return library(bundle(*targets, abi=abi, **options), needed=needed)


@pytest.mark.parametrize(
    ("files", "gpu", "verdicts"),
    [
        ({"a.so": hip("gfx90a", abi=VERSION_5)}, "gfx90a", "native native native native"),
        ({"a.so": hip("gfx90a")}, "gfx90a", "no no native native"),
        ({"a.so": hip("gfx908", "gfx90a", compression="zstd")}, "gfx90a", "no no native native"),
        ({"a.hsaco": code_object("gfx90a", flags=0x3F, abi=VERSION_6)}, "gfx90a", "no no native native"),
        ({"a.so": hip("gfx90a", "gfx11-generic")}, "gfx90a", "no no native native"),
        ({"a.so": hip("gfx90a", "gfx11-generic")}, "gfx1100", "no no no native"),
        ({"a.so": hip("gfx90a", abi=VERSION_6 + 1)}, "gfx90a", "unknown unknown unknown unknown"),
        ({"a.so": hip("gfx90a"), "libamdhip64-0123abcd.so.6": library()}, "gfx90a", "native " * 4),
        (
            {"rocm64.so": hip("gfx90a"), "rocm61.so": hip("gfx90a", abi=VERSION_5)},
            "gfx90a",
            "native " * 4,
        ),
    ],
)
def test_a_code_object_needs_a_rocm_that_loads_it(tmp_path, files, gpu, verdicts):
    path = wheels.wheel(tmp_path, files)
    found = [check(path, gpu=gpu, rocm=rocm).verdict for rocm in ("6.0", "6.1.2", "6.3", "6.4")]
    assert found == verdicts.split()


def test_what_judges_from_a_manifest_knows_the_code_object_version(tmp_path):
    old = record_of(tmp_path / "old", {"a.so": hip("gfx90a", abi=VERSION_5)})
    new = record_of(tmp_path / "new", {"a.so": hip("gfx90a")})
    assert new.libraries[0].shapes[0].images[0].code_object == 6
    assert new.runs_on == {"gfx90a": Support(verdict="native", rocm="6.2")}
    assert "ROCm 6.2+" in table.render(Manifest(wheels=(new,)))
    (loss,) = diff.compare(Manifest(wheels=(old,)), Manifest(wheels=(new,))).lost
    assert str(loss) == "rocm-6.2: needs ROCm 6.2 or newer; it was 6.0"

    reason = "code object version 6 needs ROCm 6.2 or newer; yours is 6.1"
    assert reason in choose.evaluate(new, machine.describe("MI210", rocm="6.1"), choose.Criteria()).reason
    with pytest.raises(Refusal, match=reason):
        selector_choice(new, "gfx90a", rocm=["6", "7"], rocm_release=["6.1", "7.0"])
    assert selector_choice(new, "gfx90a", rocm=["6"])


@pytest.mark.parametrize(("torchs", "machines", "runs"), [("6.1", "6.4", False), ("6.4", "6.1", True)])
def test_a_torch_extension_goes_by_the_rocm_of_torch(tmp_path, torchs, machines, runs):
    record = record_of(tmp_path, {"a.so": hip("gfx90a", needed=["libc10_hip.so"])})
    record = replace(record, torch="2.4", toolkit="rocm-6.4")
    here = machine.describe("MI210", rocm=machines).replace(torch="2.4.1", torch_toolkit=f"rocm-{torchs}")
    assert isinstance(choose.evaluate(record, here, choose.Criteria()), choose.Choice) == runs


@pytest.mark.parametrize(
    ("major", "rocm", "verdict", "words"),
    [
        (7, None, "native", "machine code; needs a torch that brings HIP 7"),
        (7, "7", "native", "HIP 7"),
        (7, "10.0", "native", "HIP 7"),
        (7, "6.4", "no", "links HIP 7; a torch for ROCm 6.4 brings HIP 6"),
        (6, "7.1", "no", "links HIP 6; a torch for ROCm 7.1 brings HIP 7"),
        (6, "6.1", "no", "needs ROCm 6.2 or newer; yours is 6.1"),
    ],
)
def test_a_torch_extension_needs_the_hip_that_it_links(tmp_path, major, rocm, verdict, words):
    path = wheels.wheel(
        tmp_path, {"a.so": hip("gfx942", needed=["libc10_hip.so", f"libamdhip64.so.{major}"])}
    )
    result = check(path, gpu="MI300X", rocm=rocm)
    assert (result.verdict, words in result.reason) == (verdict, True)


def test_a_rocm_that_is_no_version_is_refused():
    with pytest.raises(InputError, match="not a ROCm version"):
        machine.describe("MI210", rocm="newest")
