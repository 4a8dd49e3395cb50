"""The warnings that bytes give, on synthetic wheels. The integration tests hold them against compilers."""

import json

import pytest
from support import wheels
from support.tools import wheelmatrix

from wheelmatrix import api
from wheelmatrix.wheel import licences, sbom

MIB = 1 << 20


def warnings(tmp_path, files, **options):
    _, review = api.review(wheels.wheel(tmp_path, {"demo/__init__.py": "", **files}, **options))
    return {warning.name: warning.message for warning in review.warnings}


def library(seed="code", *containers, debug=0, **options):
    sections = [(".text", wheels.PROGBITS, wheels.CODE, wheels.noise(seed, 50_000))]
    sections += [(".debug_info", wheels.PROGBITS, 0, bytes(debug))] * bool(debug)
    return wheels.library(*containers, sections=sections, **options)


def for_debugging(arch, **options):
    entry = bytearray(wheels.entry(arch, **options))
    entry[40] |= 2
    return wheels.fatbin(bytes(entry))


def bill_of_auditwheel(*names):
    components = [{"type": "library", "name": "demo", "purl": "pkg:pypi/demo@1.0"}]
    components += [{"type": "library", "name": name, "purl": f"pkg:rpm/alma/{name}@1"} for name in names]
    return {"demo-1.0.dist-info/sboms/auditwheel.cdx.json": json.dumps({"components": components})}


@pytest.mark.parametrize(
    ("files", "name", "named"),
    [
        ({"tests/test_a.py": ""}, "common-name", "tests/"),
        ({"demo-1.0.data/purelib/examples/a.py": ""}, "common-name", "examples/"),
        ({"benchmarks/a.py": ""}, "common-name", "benchmarks/"),
        ({"README.md": ""}, "stray-files", "README.md"),
        ({"__init__.py": ""}, "stray-files", "__init__.py"),
        ({"include/demo.h": ""}, "stray-files", "include/"),
        ({"demo/_c.so": library(debug=2 * MIB)}, "mostly-debug-info", "demo/_c.so"),
        ({"demo/_c.so": library("a", for_debugging("sm_80"))}, "unoptimised-kernels", "demo/_c.so"),
        ({"demo/k.fatbin": for_debugging("sm_80")}, "unoptimised-kernels", "demo/k.fatbin"),
        ({"demo/liba.so": library(), "demo/liba.so.1": library()}, "duplicate-library", "demo/liba.so.1"),
        (
            {
                "demo/liba.so.1": library(soname="liba.so.1"),
                "demo.libs/liba-0123abcd.so.1.2": library(soname="liba-0123abcd.so.1.2", rpath="$ORIGIN"),
            },
            "duplicate-library",
            "demo.libs/liba-0123abcd.so.1.2",
        ),
        ({"demo.libs/libgomp-0123abcd.so.1": library()}, "unknown-licence", "libgomp.so.1"),
        (
            {**bill_of_auditwheel("libevent"), "demo/LICENSE": "IN NO EVENT SHALL THE AUTHORS BE LIABLE"},
            "unknown-licence",
            "libevent",
        ),
        (bill_of_auditwheel("zeromq"), "unknown-licence", "bundles zeromq,"),
        (
            {
                "demo/_c.so": library("a", needed=["libc10.so"]),
                "demo.libs/libcudart-0123abcd.so.12": library(),
                "demo/NOTICE": "Copyright NVIDIA Corporation",
            },
            "second-runtime",
            "second CUDA runtime",
        ),
    ],
)
def test_an_accident_gets_its_warning_and_no_other(tmp_path, files, name, named):
    found = warnings(tmp_path, files)
    assert list(found) == [name]
    assert named in found[name]


@pytest.mark.parametrize(
    "files",
    [
        {
            "demo/tests/test_a.py": "",
            "demo.pth": "",
            "_demo.pyi": "",
            "_demo.cpython-312-x86_64-linux-gnu.so": library(),
        },
        {"demo-1.0.data/data/share/man/demo.1": "", "demo-1.0.data/scripts/demo": "", "./demo/a.py": ""},
        {"demo/_c.so": library(debug=MIB // 2)},
        {"demo/_c.so": library(debug=2 * MIB), "demo/weights.bin": bytes(3 * MIB)},
        {"demo/_c.so": library("a", for_debugging("sm_80", kernels=False))},
        {"demo/libcublas.so.12": library("a", for_debugging("sm_80"), debug=2 * MIB)},
        {"demo/cu12/_c.abi3.so": library(), "demo/cu13/_c.abi3.so": library()},
        {f"demo/{a}/libk.so": library("a", wheels.fatbin(a)) for a in ("sm_80", "sm_90")},
        {"demo.libs/libdemo_core-0123abcd.so.1": library()},
        {"demo.libs/libgomp-0123abcd.so.1": library(), "demo/LICENSE": "Name: GCC runtime library"},
        {**bill_of_auditwheel("openssl-libs"), "demo-1.0.dist-info/licenses/ThirdParty.txt": "OpenSSL"},
        {"demo-1.0.dist-info/sboms/wheelmatrix.cdx.json": b"\xff[[["},
    ],
)
def test_what_is_meant_gets_none(tmp_path, files):
    assert warnings(tmp_path, files) == {}


@pytest.mark.parametrize(
    ("library_name", "expected"), [("libgcc.a", []), ("libgomp.so.1", ["unknown-licence"])]
)
def test_only_a_static_compiler_runtime_needs_no_licence_text(tmp_path, library_name, expected):
    gcc = sbom.Component(name="gcc", licence="GPL-3.0-only WITH GCC-exception-3.1", libraries=(library_name,))
    assert (
        list(warnings(tmp_path, {f"demo-1.0.dist-info/{sbom.NAME}": sbom.make(sbom.Origin(), [gcc])}))
        == expected
    )


def test_a_project_may_have_a_common_name_itself(tmp_path):
    assert warnings(tmp_path, {"tools/__init__.py": ""}, name="tools") == {}


def test_inspect_says_what_takes_the_room(tmp_path):
    files = {"demo/_c.so": library("a", wheels.fatbin("sm_80"), debug=2 * MIB), "tests/a.py": ""}
    wheel = wheels.wheel(tmp_path, files)
    found = json.loads(wheelmatrix("inspect", wheel, "--json").stdout)
    (size,) = found["sizes"]
    assert (size["size"], size["debug_info"]) == (len(files["demo/_c.so"]), 2 * MIB)
    assert size["gpu_code"] == found["arch_bytes"]["sm_80"]
    assert 50_000 < size["zipped"] < found["size"]
    assert [warning["name"] for warning in found["warnings"]] == ["common-name", "mostly-debug-info"]

    shown = wheelmatrix("inspect", wheel).stdout
    (row,) = [line for line in shown.splitlines() if line.startswith("demo/_c.so ")]
    assert row.endswith("2.0 MiB")
    assert "warning: common-name: it installs tests/" in shown
    assert "fix: set `debug-info: strip`" in shown


@pytest.mark.parametrize(
    ("declared", "expression", "is_copyleft"),
    [
        ("", "", False),
        ("LGPL-2.1+ or Expat", "LGPL-2.1-or-later OR MIT", False),
        ("mit", "MIT", False),
        ("GPL-2.0-or-later", "GPL-2.0-or-later", True),
        ("LGPL-2.1-only AND MIT", "LGPL-2.1-only AND MIT", True),
        ("MPL-2.0", "MPL-2.0", True),
        ("BSD-3-Clause OR GPL-2.0-only", "BSD-3-Clause OR GPL-2.0-only", False),
        ("GPL-3.0-only WITH GCC-exception-3.1", "GPL-3.0-only WITH GCC-exception-3.1", False),
        ("(GPLv2+ or LGPLv3+) and MIT", "(GPL-2.0-or-later OR LGPL-3.0-or-later) AND MIT", True),
        ("GPLv2 or BSD", "GPL-2.0-only OR LicenseRef-BSD", False),
        ("GPL v2 or later", "LicenseRef-GPL-v2-or-later", True),
        ("NVIDIA Proprietary Software", "LicenseRef-NVIDIA-Proprietary-Software", False),
        ("Simplified (BSD", "LicenseRef-Simplified-BSD", False),
        ("CECILL-B", "CECILL-B", False),
    ],
)
def test_licences_as_packages_declare_them(declared, expression, is_copyleft):
    assert licences.as_expression(declared) == expression
    assert licences.is_copyleft(expression) == is_copyleft
