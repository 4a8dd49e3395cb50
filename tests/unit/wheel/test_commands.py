import json

import pytest
from support import wheels
from support.wheels import TAG, fatbin, library

from wheelmatrix.cli.main import make_parser
from wheelmatrix.util.errors import InputError
from wheelmatrix.wheel import inventory


@pytest.fixture
def run(capsys):
    def run(*words):
        args = make_parser(words[:1]).parse_args(map(str, words))
        assert args.handler(args) == 0
        return capsys.readouterr()

    return run


@pytest.fixture
def source(tmp_path):
    return wheels.gpu_wheel(tmp_path, "sm_80", "sm_89", "sm_90", "compute_90", version="1.0+cu128")


def test_the_packaging_of_a_wheel(tmp_path):
    modules = ["a/__init__.py", "b.py", "c.abi3.so", "demo-1.0.data/platlib/d/e.py", "ns/x/y.so"]
    others = ["libz.so", "demo.libs/q.so", "docs/readme.txt", "demo-1.0.data/scripts/s.py", "x.pth"]
    metadata = "Name: demo\nversion: 1.0\nRequires-Python: >=3.11\nRequires-Dist: a;\n  extra=='x'\n\nName: b"
    path = wheels.wheel(
        tmp_path, dict.fromkeys(modules + others, ""), tag="py2.py3-none-any", metadata=metadata
    )
    found = inventory.read(path)
    assert (found.name, found.version, found.dist_info) == ("demo", "1.0", "demo-1.0.dist-info")
    assert (found.requires, found.requires_python) == (("a; extra=='x'",), ">=3.11")
    assert (found.tags, found.modules) == (("py2-none-any", "py3-none-any"), ("a", "b", "c", "d", "ns"))


def test_containers_come_with_their_bytes(tmp_path):
    held = [fatbin("sm_90"), fatbin("sm_75", kernels=False), wheels.bundle("gfx90a", compression="zstd")]
    found = inventory.containers(wheels.wheel(tmp_path, {"a.py": "", "b": library(*held)}))
    assert [(name, shape.kernels, data) for name, shape, data in found] == [
        ("b", kernels, data) for kernels, data in zip((True, False, True), held, strict=True)
    ]


def test_inspect_shows_each_library_and_keeps_names_inert(run, tmp_path):
    files = {
        "a\x1b[2J\n.so": library(fatbin("sm_90", "compute_90"), fatbin("sm_75", kernels=False)),
        "xpu.so": library(sections=[("__CLANG_OFFLOAD_BUNDLE__sycl-spir64", 1, 2, b"x")]),
    }
    path = wheels.wheel(tmp_path, files)
    assert run("inspect", path).out.splitlines()[2:11] == [
        "a\\x1b[2J\\n.so",
        "  machine code  sm_90",
        "  PTX           compute_90 (ISA 8.7)",
        "  CUDA          12.8",
        "  containers    1 with all of these",
        "                1 with sm_75 (no kernels)",
        "",
        "xpu.so",
        "  not read      SYCL code",
    ]
    report = json.loads(run("inspect", path, "--json").out)
    assert [(each["sass"], each["ptx"], each["amdgpu"]) for each in report["libraries"]] == [
        (["sm_90"], ["compute_90"], [])
    ]
    assert report["unread"] == [{"path": "xpu.so", "kinds": ["sycl"]}]


def test_inspect_says_when_there_is_no_gpu_code(run, tmp_path):
    assert "no GPU code in 1 native file" in run("inspect", wheels.wheel(tmp_path, {"a.so": library()})).out


def test_slice_takes_any_spelling_a_label_and_a_quoted_name(run, source, tmp_path):
    quoted = source.rename(source.with_name(source.name.replace("+", "%2B")))
    done = run("slice", quoted, "--archs", "9.0+PTX", "--label", "hopper", "-o", tmp_path)
    path = tmp_path / f"demo-1.0+cu128.hopper-{TAG}.whl"
    assert done.out == f"{path}\n"
    assert "warning" not in done.err
    assert inventory.read(path).archs == ("sm_90", "compute_90")


def test_slice_warns_of_gpus_that_load_another_image(run, source, tmp_path):
    done = run("slice", source, "--archs", "80", "-o", tmp_path / "out", "--json")
    report = json.loads(done.out)
    assert report["archs"] == ["sm_80"]
    assert done.err == f"warning: {report['warnings'][0]}\n"
    assert "sm_89 GPUs will now load another image than before from demo/_kernels.so" in done.err


def test_slice_says_what_stayed(run, tmp_path):
    source = wheels.wheel(tmp_path, {"a.so": library(fatbin("sm_86", "sm_90"), fatbin("sm_80", "sm_90"))})
    assert "sm_80 stayed in a.so" in run("slice", source, "--archs", "sm_86", "-o", tmp_path / "out").err


def test_slice_refuses_archs_that_are_not_there(run, source, tmp_path):
    with pytest.raises(InputError, match="does not hold sm_86, gfx90a; it holds sm_80, sm_89") as refusal:
        run("slice", source, "--archs", "sm_86,sm_90", "--archs", "gfx90a", "-o", tmp_path / "out")
    assert refusal.value.fix == "for the GPUs of sm_86, keep sm_80"
    assert not (tmp_path / "out").exists()
