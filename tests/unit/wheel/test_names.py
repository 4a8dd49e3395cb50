import pytest

from wheelmatrix.util.errors import InputError
from wheelmatrix.wheel import names


def test_a_name_that_a_download_quoted():
    name = names.parse("My_Pkg-1.0%2Bcu128.hopper-2b-cp312-cp312-linux_x86_64.whl")
    assert name[:3] == ("my-pkg", "1.0+cu128.hopper", "2b")


@pytest.mark.parametrize(
    "bad",
    [
        "a.zip",
        "a-1.0.whl",
        "a-x-py3-none-any.whl",
        "a-1-py3-none-any%2F..%2Fb.whl",
        "a-1-py3-none-any (1).whl",
    ],
)
def test_what_is_no_wheel_name(bad):
    with pytest.raises(InputError, match="not the name of a wheel"):
        names.parse(bad)


@pytest.mark.parametrize(
    ("tag", "pythons"),
    [
        ("cp312-cp312", "3.12"),
        ("cp314-cp314t", "3.14t"),
        ("cp310-abi3", "3.10 3.12 3.14"),
        ("py2.py3-none", "3.9 3.10 3.12 3.14 3.14t"),
        ("py312-none", "3.12 3.14 3.14t"),
        ("pp310-pypy310_pp73", ""),
    ],
)
def test_the_pythons_that_install_it(tag, pythons):
    name = names.parse(f"a-1-{tag}-linux_x86_64.whl")
    assert list(filter(name.supports, ["3.9", "3.10", "3.12", "3.14", "3.14t"])) == pythons.split()


@pytest.mark.parametrize(
    ("tag", "platform", "glibc"),
    [
        ("manylinux_2_28_aarch64", "aarch64", "2.28"),
        ("manylinux_2_28_x86_64.manylinux1_x86_64", "x86_64", "2.5"),
        ("manylinux2014_x86_64", "x86_64", "2.17"),
        ("linux_x86_64", "x86_64", ""),
        ("any", "any", ""),
        ("win_amd64", "win_amd64", ""),
    ],
)
def test_platform_and_glibc(tag, platform, glibc):
    name = names.parse(f"a-1-py3-none-{tag}.whl")
    assert (name.platform, name.glibc) == (platform, glibc)


@pytest.mark.parametrize(
    ("version", "label", "expected"),
    [
        ("1.0", "cu128.hopper", "1.0+cu128.hopper"),
        ("1!1.0rc1", "My-Set_01", "1!1.0rc1+my.set.1"),
        ("1.0", "cu12torch2.8cxx11abiTRUE", "1.0+cu12torch2.8cxx11abiTRUE"),
        ("1.0+g1234", "cu128.hopper", "1.0+g1234.cu128.hopper"),
        ("1.0+cu128", "cu128.hopper", "1.0+cu128.hopper"),
        ("1.0+cu128", "hopper", "1.0+cu128.hopper"),
        ("1.0+g1.cu128.hopper", "cu128.hopper", "1.0+g1.cu128.hopper"),
    ],
)
def test_a_label_joins_the_local_version(version, label, expected):
    assert names.labelled("a", version, label, "local") == ("a", expected)


@pytest.mark.parametrize("label", ["../x", "a b", "a..b", "é", "a\n", "a" * 101])
def test_what_is_no_label(label):
    with pytest.raises(InputError, match="cannot be a wheel's label"):
        names.labelled("a", "1", label, "suffix")


@pytest.mark.parametrize(
    ("plain", "build"), [("a-1.0-cp312-cp312-linux_x86_64", ""), ("a-1.0-7b-py3-none-any", "7b")]
)
@pytest.mark.parametrize("label", ["cu128.hopper", "null", "00000000", "x86_64_v3"])
def test_a_variant_label_ends_the_file_name(plain, build, label):
    file = f"{plain}-{label}.whl"
    name = names.parse(file)
    assert (name.variant, name.build, name.version) == (label, build, "1.0")
    assert name._replace(variant="") == names.parse(f"{plain}.whl")
    assert names.plain(file) == names.plain(f"{plain}.whl") == f"{plain}.whl"
    assert names.with_variant(file, "other") == f"{plain}-other.whl"
