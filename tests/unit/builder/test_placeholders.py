"""The version, the label, the date and the commit in a build's settings."""

import zipfile

import pytest
from support.matrices import faults, planned

from wheelmatrix.config import templates
from wheelmatrix.source import reader
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors.toolkit import CPU

TWO_SETS = {"cuda": "12.8", "arch-sets": {"ampere": "8.0", "hopper": "9.0"}}
TWO_SETS_YAML = "builds: [{cuda: 12.8, arch-sets: {ampere: 8.0, hopper: 9.0}}]\n"


@pytest.mark.parametrize(
    ("setting", "jobs"),
    [
        ("env: {A: '{label}'}", 2),
        ("cmake: {A: '{arch-set}'}", 2),
        ("config-settings: {a: '{label}'}", 2),
        ("before-all: echo {label}", 2),
        ("before-build: echo {label}", 2),
        ("env: {A: '{toolkit:label} {version} {date} {{label}}'}", 1),
        ("requires: base=={version}+{label}", 1),
    ],
)
def test_cells_share_a_compile_unless_their_builds_differ(tmp_path, setting, jobs):
    assert len(planned(tmp_path, TWO_SETS_YAML + setting).jobs) == jobs


def test_the_parts_of_a_combined_wheel_get_its_label(tmp_path):
    text = "combine: toolkits\nfeatures: {fast: }\nenv: {A: '{label}'}\n"
    text += "builds: [{cuda: [12.8, 13.0], archs: 9.0}]"
    assert {job.options.env["A"] for job in planned(tmp_path, text).jobs} == {"fast"}


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("env: {A: '{nonsense}'}", "write {{nonsense}}"),
        ("cmake: {A: '{Label}'}", "is not a placeholder"),
        ("config-settings: {a: '{torch:short}'}", "is not a placeholder"),
        ("before-build: echo {nonsense}", "is not a placeholder"),
        ("before-build: echo '{lable}'", "is not a placeholder"),
        ("requires: base=={verison}", "is not a placeholder"),
        ("smoke: {run: 'echo {date}'}", "is not a placeholder"),
        ("image: 'mine:{label}'", "is not filled in here"),
        ("build-requires: base=={version}", "is not filled in here"),
    ],
)
def test_a_placeholder_that_would_arrive_as_text_is_refused(tmp_path, setting, words):
    ((line, message),) = faults(tmp_path, TWO_SETS_YAML + setting)
    assert (line, words in message) == (2, True)


@pytest.mark.parametrize(
    "command",
    [
        "awk '{print}' f",
        "echo \"it's\" && awk '{print}' f && sed -i s/{VERSION}/1/ f",
        "python -c \"print(f'{label} {{label}} {archs}')\"",
        "python -c \"print(f'{name}')\"",
        'python - <<END\nprint(f"{name}")\nEND',
        "git rev-parse HEAD^{commit} @{upstream}",
        "find . -exec rm {} + && cp a.{cc,cu} ${label} {project} {prefix}",
    ],
)
def test_other_programs_keep_their_braces(command):
    checked = templates.check_placeholders(command, templates.BUILD_PLACEHOLDERS, is_command=True)
    assert templates.expand(checked, CPU, (), {"{commit}": "a", "{label}": "b"}) == command


@pytest.mark.parametrize(
    ("version", "whole"), [("1.0", "1.0+cu130"), ("1.0+g12ab", "1.0+g12ab.cu130"), ("1.0+cu130", "1.0+cu130")]
)
def test_the_version_with_the_label_is_the_wheels(version, whole):
    values = {"{version}": version, "{label}": "cu130"}
    assert templates.expand("V='{version}+{label}' {version}", CPU, (), values) == f"V='{whole}' {version}"


def test_doubled_braces_give_the_text_itself():
    filled = templates.fill("{{label}} {label}", {"{label}": "cpu"})
    assert templates.expand(filled, CPU, ()) == "{label} cpu"


def requirements(fake):
    found = []
    for path in sorted(fake.output.glob("*.whl")):
        with zipfile.ZipFile(path) as wheel:
            metadata = wheel.read(
                next(name for name in wheel.namelist() if name.endswith("METADATA"))
            ).decode()
        found += [line.partition(": ")[2] for line in metadata.splitlines() if "base" in line]
    return found


def test_each_slice_requires_its_own_variant(fake, monkeypatch):
    monkeypatch.setenv("BUILD_NUMBER", "7")
    fake.matrix(TWO_SETS, version="{version}.post${BUILD_NUMBER}", requires="base=={version}+{label}").build()
    assert len(fake.compiled) == 1
    assert requirements(fake) == ["base==1.0.post7+cu128.ampere", "base==1.0.post7+cu128.hopper"]

    monkeypatch.setenv("BUILD_NUMBER", "8")
    assert {wheel.version for wheel in fake.build().wheels} == {
        "1.0.post8+cu128.ampere",
        "1.0.post8+cu128.hopper",
    }
    assert fake.compiled == []


@pytest.mark.parametrize(
    ("value", "words"), [(None, "is not set"), ("", "no whole version"), ("x y", "no whole")]
)
def test_a_variable_that_gives_no_version_stops_the_build(fake, monkeypatch, value, words):
    if value is not None:
        monkeypatch.setenv("NUMBER_OF_THE_BUILD", value)
    with pytest.raises(InputError, match=words):
        fake.matrix(TWO_SETS, version="{version}.dev$NUMBER_OF_THE_BUILD").build()


@pytest.mark.parametrize(
    ("setting", "compiles"), [({"env": {"A": "{date}"}}, 1), ({"requires": "base==1.{date}"}, 0), ({}, 0)]
)
def test_a_new_day_rebuilds_what_holds_the_date(fake, monkeypatch, setting, compiles):
    monkeypatch.setenv("WHEELMATRIX_DATE", "20270101")
    fake.matrix({"cpu": True}, **setting).build()
    monkeypatch.setenv("WHEELMATRIX_DATE", "20270102")
    fake.build()
    assert len(fake.compiled) == compiles
    assert requirements(fake) == ["base==1.20270102"] * ("requires" in setting)


def test_a_wheel_that_does_not_get_the_version_that_its_build_was_told_fails(fake):
    fake.write("pyproject.toml", '[project]\nname = "demo"\nversion = "2.0"\n')  # The fake builds 1.0.
    (failure,) = fake.matrix({"cpu": True}, env={"V": "{version}"}).build().failed
    assert failure.kind == "version-differs"


@pytest.mark.parametrize(
    ("script", "version"),
    [
        ("setup(name='demo', version='1.0')", "1.0"),
        ("V = '1.0'\nsetuptools.setup(name='demo', version=V)", "1.0"),
        ("V = '1.0'\nif nightly:\n    V += '.dev1'\nsetup(name='demo', version=V)", ""),
        ("V = '0'\nexec(open('v.py').read())\nsetup(name='demo', version=V)", ""),
        ("try:\n    from v import V\nexcept ImportError:\n    V = '0'\nsetup(version=V)", ""),
        ("setup(name='demo', version=read())", ""),
        ("setup(version='1.0'", ""),
    ],
)
def test_a_setup_script_is_believed_only_where_it_cannot_differ(tmp_path, script, version):
    (tmp_path / "setup.py").write_text(script)
    assert reader.read(tmp_path).version == version
