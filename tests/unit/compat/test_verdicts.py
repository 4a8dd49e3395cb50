"""Kernels that are picked by GPU against those that are missing, and files that were not read."""

import json
import struct

import pytest
from support import wheels
from support.wheels import cubin, entry, fatbin, library

from wheelmatrix import machine_facts
from wheelmatrix.cli.main import make_parser
from wheelmatrix.compat.check import check
from wheelmatrix.machine import machine
from wheelmatrix.util.errors import InputError

GPUS = ("T4", "A100", "H100")


@pytest.fixture
def verdicts(tmp_path):
    def verdicts(files):
        path = wheels.wheel(tmp_path, files)
        return " ".join(check(path, gpu=gpu).verdict for gpu in GPUS)

    return verdicts


@pytest.fixture
def run(capsys):
    def run(*words):
        args = make_parser(words[:1]).parse_args(map(str, words))
        args.handler(args)
        return capsys.readouterr().out

    return run


def named(kernels, *archs):
    """A fatbin whose cubins have kernels of these names."""
    code = [(f".text.{kernel}", wheels.PROGBITS, wheels.CODE, b"code") for kernel in kernels.split()]
    return fatbin(*(entry(arch, payload=wheels.elf(code, machine=190, abi=7)) for arch in archs))


def dll(*sections):
    """A 64-bit DLL of (name, bytes). Its headers take the first 1,024 bytes."""
    table = body = b""
    for index, (name, data) in enumerate(sections, 1):
        stored = wheels.pad(data, 512)
        table += struct.pack(
            "<8s4I12xI", name, len(data), index << 20, len(stored), 1024 + len(body), 0x40000040
        )
        body += stored
    optional = struct.pack("<H30xII16xII44xI128x", 0x20B, 4096, 512, (len(sections) + 1) << 20, 1024, 16)
    coff = struct.pack("<4sHH12xHH", b"PE", 0x8664, len(sections), len(optional), 0x2022)
    return (struct.pack("<2s58xI", b"MZ", 64) + coff + optional + table).ljust(1024, b"\0") + body


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("gemm_sm80", "gemm_sm90", "no native native"),
        ("ampere_gemm", "hopper_gemm", "no native native"),
        ("_Z8gemmSm80Pf", "_Z8gemmSm90Pf", "no native native"),
        ("_Z4gemmILi800EEvPf", "_Z4gemmILi900EEvPf", "no native native"),
        ("_Z4gemmPf", "_Z4gemmPf", "no native native"),
        ("gemm_sm80 norm_sm80", "gemm_sm90", "no native partial"),
        ("attention_sm80", "gemm_sm90", "no partial partial"),
        ("k1_sm80", "k2_sm90", "no partial partial"),
        ("_Z4gemmIfEvPT_", "_Z4gemmIdEvPT_", "no partial partial"),
        ("_Z4gemmILi64EEvPf", "_Z4gemmILi128EEvPf", "no partial partial"),
        ("kernel", "kernel", "no partial partial"),
    ],
)
def test_containers_stand_in_only_for_kernels_of_their_own_names(verdicts, first, second, expected):
    assert verdicts({"a.so": library(named(first, "sm_80"), named(second, "sm_90"))}) == expected


def test_a_file_that_lacks_an_arch_is_not_excused_by_a_namesake_that_has_both(verdicts):
    others = [named("gemm_sm80", "sm_80"), named("gemm_sm90", "sm_90")]
    faulty = library(named("_Z1kPf", "sm_80", "sm_90"), named("_Z1kPf", "sm_80"), *others)
    assert verdicts({"a.so": faulty}) == "no native partial"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("nvidia/lib/libcusparseLt.so.0", "partial native native"),
        ("a.libs/libnccl-1a2b3c4d.so.2", "partial native native"),
        ("libmine.so", "partial partial partial"),
        ("librocm_ops.so", "partial partial partial"),
    ],
)
def test_a_vendors_library_runs_wherever_its_general_kernels_do(verdicts, path, expected):
    tuned = [fatbin("sm_75"), fatbin("sm_90a"), fatbin("sm_100f")]
    assert verdicts({path: library(fatbin("sm_80", "sm_90"), *tuned, data=fatbin("sm_120a"))}) == expected


def test_what_slicing_left_in_a_vendors_library_is_not_taken_for_its_general_kernels(verdicts):
    sliced = library(fatbin("sm_90"), fatbin("sm_90"), fatbin("sm_80"))
    assert verdicts({"libcublas.so.12": sliced}) == "no partial partial"


def test_lto_code_casts_doubt_only_on_gpus_that_it_can_be_linked_for(verdicts):
    assert verdicts({"a.so": library(fatbin("sm_90", entry("sm_80", kind=8)))}) == "no unknown native"


@pytest.mark.parametrize(
    ("ampere", "hopper", "expected"),
    [
        (["a_sm80", "b.sm_80"], ["a_sm90", "b.sm_90"], "no native native"),
        (["sm80/a", "a80"], ["sm90/a", "a90"], "no native native"),
        (["a_sm80", "b_sm80"], ["a_sm90"], "no native partial"),
        (["attention"], ["gemm"], "no partial partial"),
        ([f"x{n}" for n in range(9)], [f"y{n}" for n in range(20)], "no native native"),
        ([f"x{n}" for n in range(2)], [f"y{n}" for n in range(20)], "no partial native"),
        ([f"k{n}_sm80" for n in range(40)], [f"k{n}_sm90" for n in range(20)], "no native partial"),
        ([f"one/x{n}" for n in range(9)], [f"other/y{n}" for n in range(9)], "no partial partial"),
    ],
)
def test_loose_cubins(verdicts, ampere, hopper, expected):
    files = {f"demo/{name}.cubin": cubin("sm_80") for name in ampere}
    files |= {f"demo/{name}.cubin": cubin("sm_90") for name in hopper}
    assert verdicts(files) == expected


def test_loose_code_objects(tmp_path):
    files = {
        "hsa/gfx90a/gemm.hsaco": wheels.code_object("gfx90a", flags=0x3F),
        "hsa/gfx942/gemm.hsaco": wheels.code_object("gfx942", flags=0x4C),
        "hsa/gfx942/norm.hsaco": wheels.code_object("gfx942", flags=0x4C),
    }
    path = wheels.wheel(tmp_path, files)
    assert [check(path, gpu=gpu).verdict for gpu in ("MI100", "MI210", "MI300X")] == [
        "no",
        "partial",
        "native",
    ]


def test_a_fix_never_asks_for_an_arch_that_is_there(tmp_path):
    path = wheels.wheel(tmp_path, {"a.so": library(fatbin("sm_80", "sm_90"), fatbin("sm_80", "compute_80"))})
    old_driver = check(path, gpu="H100", driver="535")
    assert (old_driver.verdict, old_driver.fix) == ("partial", "update the driver to 570 or newer")

    path = wheels.wheel(tmp_path, {"a.so": library(fatbin("sm_80", "sm_90"), fatbin("sm_80"))})
    assert "in 1 of its 2 containers (only sm_80)" in check(path, gpu="H100").reason
    assert "sm_90" not in check(path, gpu="H100").fix
    assert check(path, gpu="T4").fix == "use a build with sm_75"


def test_jit_carries_its_caveat(tmp_path):
    assert "it can still fail" in check(wheels.gpu_wheel(tmp_path, "compute_80"), gpu="H100").reason


@pytest.mark.parametrize(
    ("other", "data", "expected"),
    [
        ("demo/csrc/kernel.cu", "x", "unknown"),
        ("demo/kernel.ptx", ".version 8.0", "unknown"),
        ("demo/kernels.cubin.zst", b"\x28\xb5\x2f\xfd", "unknown"),
        ("demo/include/kernel.cuh", "x", "no"),
        ("demo/examples/kernel.cu", "x", "no"),
        ("demo/kernel.hip", "x", "no"),
        ("demo/weights.zip", "PK", "no"),
    ],
)
def test_what_may_become_code_for_another_gpu(verdicts, other, data, expected):
    assert verdicts({"demo/a.so": library(fatbin("sm_80")), other: data}) == f"{expected} native {expected}"


def test_sources_do_not_excuse_an_old_driver_or_another_vendor(tmp_path):
    path = wheels.wheel(tmp_path, {"a.so": library(fatbin("sm_80")), "k.cu": "x"})
    assert check(path, gpu="A100", driver="470").verdict == "no"
    assert check(path, gpu="MI300X").verdict == "no"


@pytest.mark.parametrize(
    ("name", "data", "kind"),
    [
        ("a.so", b"\xcf\xfa\xed\xfe" + bytes(40), "macos"),
        ("liba.so.1", "version https://git-lfs.github.com/spec/v1", "packed"),
        ("a.dll", b"\x00encrypted", "windows"),
        ("a.dll", dll((b".nv_fatb", fatbin("sm_75"))), "windows"),
        ("a.cubin", b"\x00encrypted", "packed"),
        ("kernels.tar.gz", b"\x1f\x8b", "archive"),
        ("kernels.spv", b"\x03\x02\x23\x07", "portable"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_was_not_read_is_never_taken_for_no_gpu_code(
    run, tmp_path, monkeypatch, name, data, kind
):
    monkeypatch.setattr(machine, "detect", machine_facts.Machine)
    path = wheels.wheel(tmp_path, {name: data})
    for result in (check(path), check(path, gpu="T4")):
        assert result.verdict == "unknown"
        assert name in result.reason
    shown = run("inspect", path)
    assert name in shown
    assert "no GPU code" not in shown
    assert json.loads(run("inspect", path, "--json"))["unread"] == [{"path": name, "kinds": [kind]}]


def test_data_and_linker_scripts_are_not_reported(run, tmp_path):
    files = {
        "liba.so": "INPUT(libb.so)",
        "iris.csv.gz": b"\x1f\x8b",
        "empty.so": "",
        "launcher.exe": dll()[:99],
    }
    assert "no GPU code" in run("inspect", wheels.wheel(tmp_path, files))


def test_inspect_sums_up_many_files(run, tmp_path):
    files = {f"demo/cubins/k{n}_{arch}.cubin": cubin(arch) for n in range(50) for arch in ("sm_80", "sm_90")}
    path = wheels.wheel(tmp_path, files)
    lines = run("inspect", path).splitlines()
    assert len(lines) < 24
    assert "50     sm_90  demo/cubins/" in lines
    assert "demo/cubins/k49_sm_90.cubin" in run("inspect", path, "--all")


def test_the_fatbins_of_a_windows_dll(run, tmp_path):
    code = dll(
        (b".nv_fatb", fatbin("sm_80", "compute_80") * 2), (b".rdata", b"text" + fatbin("sm_80", "sm_90"))
    )
    path = wheels.wheel(tmp_path, {"demo/_C.pyd": code}, tag="cp312-cp312-win_amd64")
    assert [check(path, gpu=gpu).verdict for gpu in GPUS] == ["no", "native", "jit"]
    (found,) = json.loads(run("inspect", path, "--json"))["libraries"]
    assert [(shape["count"], shape["place"]) for shape in found["shapes"]] == [(2, "linked"), (1, "data")]
    with pytest.raises(InputError, match="is for Windows"):
        run("slice", path, "--archs", "sm_80", "-o", tmp_path / "out")


@pytest.mark.parametrize("size", [70, 100, 340, 1100])
def test_a_dll_that_is_cut_short_is_refused(tmp_path, size):
    (tmp_path / "a.dll").write_bytes(dll((b".nv_fatb", fatbin("sm_80")))[:size])
    with pytest.raises(InputError, match="PE"):
        check(tmp_path / "a.dll", gpu="A100")


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        ("2.9", ("2.9", "")),
        ("2.9+cu128", ("2.9", "cuda-12.8")),
        ("torch==2.9.1+rocm6.4", ("2.9.1", "rocm-6.4")),
        ("2.10.0.dev20251001%2Bcu130", ("2.10.0.dev20251001", "cuda-13.0")),
        ("2.9.1+cpu", ("2.9.1", "cpu")),
        ("2.9.0a0+git1234", ("2.9.0a0", "")),
    ],
)
def test_a_torch_version_keeps_its_toolkit(spelling, expected):
    assert machine.parse_torch(spelling) == expected
