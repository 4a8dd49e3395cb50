"""SBOMs, licences, warnings and debug files, through whole builds over the fake engine."""

import json
import re
import zipfile

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from packaging.metadata import Metadata
from support import checkouts, wheels
from support.tools import wheelmatrix

from wheelmatrix import api, wheelhouse
from wheelmatrix.lint import report
from wheelmatrix.util import text
from wheelmatrix.util.errors import FailedError, InputError
from wheelmatrix.wheel import rewrite, sbom

CPU = {"cpu": True}
CUDA = {"cuda": "12.8", "archs": ["sm_80"]}
TWO_SETS = {"cuda": "12.8", "arch-sets": ["a", "b"]}
SETS = {"a": ["sm_80"], "b": ["sm_90"]}


def member(wheel, ending):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = [name for name in archive.namelist() if name.endswith(ending)]
        return archive.read(name)


def bill(wheel):
    written = member(wheel, ".cdx.json").decode()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(written) is None
    return json.loads(written)


def only_wheel(fake):
    (name,) = fake.wheels
    return fake.output / name


def warnings(manifest):
    return {warning.name: warning.message for wheel in manifest.wheels for warning in wheel.warnings}


def with_debug_info(seed, size=1000):
    code = (".text", wheels.PROGBITS, wheels.CODE, b"code")
    return wheels.library(sections=[code, (".debug_info", wheels.PROGBITS, 0, wheels.noise(seed, size))])


def release(fake, version, *builds, **settings):
    fake.world.version = version
    fake.write("pyproject.toml", f'[project]\nname = "demo"\nversion = "{version}"\n')
    fake.output = fake.folder / version
    return fake.matrix(*builds or [CPU], python="3.12", **settings)


def test_the_sbom_names_the_wheel_its_toolkit_and_its_commit(fake):
    fake.matrix(CUDA, python="3.12")
    first = checkouts.commit(fake.source)
    fake.build()
    found = bill(only_wheel(fake))
    wheel = found["metadata"]["component"]
    assert (wheel["purl"], wheel["pedigree"]) == ("pkg:pypi/demo@1.0%2Bcu128", {"commits": [{"uid": first}]})
    assert [(each["name"], each["version"]) for each in found["components"]] == [("CUDA", "12.8")]

    before = fake.wheels
    only_wheel(fake).unlink()
    fake.matrix(CUDA, python="3.12", jobs=1).build()  # An edit of the matrix is none of the source.
    assert fake.wheels == before

    fake.write("k.cu", "two")
    fake.build()
    assert "notes" in bill(only_wheel(fake))["metadata"]["component"]["pedigree"]
    second = checkouts.commit(fake.source)
    fake.build()
    assert not fake.compiled
    assert fake.reasons[0] == "packaging again: the commit has changed, and its source has not"
    assert bill(only_wheel(fake))["metadata"]["component"]["pedigree"] == {"commits": [{"uid": second}]}


def test_a_checkout_whose_status_git_cannot_tell_counts_as_changed(fake):
    fake.matrix(CPU, python="3.12")
    checkouts.commit(fake.source)
    checkouts.git(fake.source, "config", "status.relativePaths", "no boolean")
    fake.build()
    assert "notes" in bill(only_wheel(fake))["metadata"]["component"]["pedigree"]


def test_a_commit_that_adds_a_variant_can_still_be_published(fake):
    site = fake.folder / "site"
    fake.matrix(CPU, python="3.12")
    checkouts.commit(fake.source)
    fake.build()
    wheelmatrix("publish", fake.output, "--to", site)
    (published,) = site.glob("files/*/*.whl")

    fake.matrix(CPU, CUDA, python="3.12")
    checkouts.commit(fake.source)
    fake.build()
    assert fake.wheels[published.name] != published.read_bytes()
    done = wheelmatrix("publish", fake.output, "--to", site)
    assert "only its SBOM differs" in done.stderr
    assert "stays behind" not in done.stderr
    assert sorted(path.name for path in site.glob("files/*/*.whl")) == sorted(fake.wheels)

    fake.write("k.cu", "two")
    fake.build()
    assert (
        "already published with other bytes"
        in wheelmatrix("publish", fake.output, "--to", site, code=1).stderr
    )


def test_auditwheels_bill_is_joined_and_a_combined_wheel_names_each_toolkit(fake):
    def files(job):
        entry = {
            "type": "library",
            "name": f"for-{job.toolkit.label}",
            "version": "1",
            "purl": "pkg:apk/a/b@1",
        }
        return {"demo-1.0.dist-info/sboms/auditwheel.cdx.json": json.dumps({"components": [entry]})}

    fake.world.files = files
    fake.matrix(CUDA, {"cuda": "13.0", "archs": ["sm_90"]}, python="3.12", combine="toolkits").build()
    listed = [(each["name"], each["version"]) for each in bill(only_wheel(fake))["components"]]
    assert listed == [("CUDA", "12.8"), ("CUDA", "13.0"), ("for-cu128", "1"), ("for-cu130", "1")]


def test_slice_keeps_the_sbom_true(fake):
    fake.matrix({"cuda": "12.8", "archs": ["sm_80", "sm_90"]}, python="3.12").build()
    sliced = api.slice_wheel(only_wheel(fake), ["sm_90"], fake.folder / "out", label="hopper").path
    assert bill(sliced)["metadata"]["component"]["version"] == "1.0+cu128.hopper"
    assert bill(sliced)["serialNumber"] != bill(only_wheel(fake))["serialNumber"]


def test_a_bill_that_breaks_the_schema_is_refused():
    with pytest.raises(FailedError, match="CycloneDX schema"):
        sbom.make(sbom.Origin(), [sbom.Component(name="fftw", version="1" * 2000)])


@pytest.mark.parametrize(
    ("headers", "own_file", "expression"),
    [
        (
            "2.4\nLicense-Expression: MIT OR Apache-2.0",
            "licenses/LICENSE",
            "(MIT OR Apache-2.0) AND GPL-2.0-only",
        ),
        ("2.1\nLicense: MIT", "LICENSE", None),
        ("2.3", "licenses/LICENSE", None),
    ],
)
def test_licences_join_any_metadata_as_pypi_wants_them(tmp_path, headers, own_file, expression):
    metadata = f"Metadata-Version: {headers}\nName: demo\nVersion: 1.0\nLicense-File: LICENSE\n\nText.\n"
    wheel = wheels.wheel(tmp_path, {f"demo-1.0.dist-info/{own_file}": "own"}, metadata=metadata)
    bundled = rewrite.Bundled(
        (sbom.Component(name="fftw", licence="GPL-2.0-only"),), {"fftw/COPYING": b"\xa9"}
    )
    (copy,) = rewrite.rewrite(wheel, [rewrite.Output("cpu", bundled=bundled)], tmp_path / "out")

    parsed = Metadata.from_email(member(copy, "METADATA"))
    assert (parsed.metadata_version, parsed.license_expression) == ("2.4", expression)
    texts = {name: member(copy, f"+cpu.dist-info/licenses/{name}") for name in parsed.license_files}
    assert texts == {"LICENSE": b"own", "fftw/COPYING": b"\xa9"}


def test_ignore_silences_one_warning_without_a_compile(fake):
    fake.world.files = lambda job: {"tests/`a`.py": "", "NOTES|x": ""}
    manifest = fake.matrix(CPU, python=["3.11", "3.12"]).build()
    assert sorted(warnings(manifest)) == ["common-name", "stray-files"]
    assert list(report.of_release(manifest).values()) == ["cpu-cp311-x86_64, cpu-cp312-x86_64"] * 2
    assert "- **stray-files** `it installs NOTES?x " in report.markdown(manifest)

    before = fake.wheels
    assert list(warnings(fake.matrix(CPU, python=["3.11", "3.12"], ignore="Common_Name").build())) == [
        "stray-files"
    ]
    assert (fake.compiled, fake.wheels) == ([], before)
    with pytest.raises(InputError, match="stray-files"):
        fake.matrix(CPU, ignore=["stray-file"]).build()


def test_changes_since_the_last_release_are_named_by_build_and_by_publish(fake):
    many = {f"demo/deep/er/{n}.h": "" for n in range(400)}
    old = {
        "demo/ops/a.py": "",
        "demo/ops/b.py": "",
        "demo/jit.cu": "",
        "demo/deep/er/gone.h": "",
        "demo/io.py": "",
    }
    fake.world.files = lambda job: many | old
    release(fake, "1.0", requires="numpy>=1").build()
    wheelmatrix("publish", fake.output, "--to", fake.folder / "site")

    fake.world.files = lambda job: (
        many | {"demo/io/__init__.py": "", "demo/jit.py": "", "demo/big.bin": wheels.noise("a", 500_000)}
    )
    requires = [
        "NumPy>=2",
        "scipy",
        "plotly; extra == 'plots'",
        "six; sys_platform == 'win32'",
        "tomli; python_version < '3.11'",
    ]
    found = warnings(release(fake, "1.1", requires=requires).build(baseline=fake.folder / "1.0"))
    assert found["files-removed"].startswith("it lacks demo/deep/er/gone.h, demo/jit.cu, demo/ops/, which")
    assert found["new-dependency"].startswith("it requires scipy, which")
    assert found["size-jump"].endswith("demo/big.bin")

    assert warnings(release(fake, "1.1", requires=requires, ignore="size-jump").build()) == {}
    said = wheelmatrix("publish", fake.output, "--to", fake.folder / "site").stderr
    assert re.findall(r"warning: ([\w-]+):", said) == ["files-removed", "new-dependency"]


def test_a_warning_of_a_change_goes_with_its_baseline(fake):
    release(fake, "1.0").build()
    release(fake, "1.1", requires="scipy")
    assert list(warnings(fake.build(baseline=fake.folder / "1.0"))) == ["new-dependency"]
    assert warnings(fake.build()) == {}


def test_following_the_advice_gets_a_wheel_under_max_size(fake):
    archs = ["sm_75", "sm_80", "sm_90", "sm_100"]
    fake.world.containers = lambda job: [wheels.fatbin(*job.archs, size=100_000)]
    fake.world.files = lambda job: {"demo/_c.so": with_debug_info("a", 300_000)}

    def advice(limit, **settings):
        manifest = fake.matrix(
            {"cuda": "12.8", "archs": archs}, python="3.12", max_size=limit, **settings
        ).build()
        return "".join(failure.cause for failure in manifest.failed)

    assert "split the archs" not in advice("500KiB")
    promised = re.search(r"to about (.*?), set `debug-info: strip`", advice("500KiB"))[1]
    assert not advice("500KiB", debug_info="strip")
    assert text.parse_size(promised) == pytest.approx(fake.manifest.wheels[0].size, rel=0.01)

    assert "raise `max-size`" in advice("50KiB")
    assert "less), and split the archs into the sets [sm_75, sm_80], [sm_90, sm_100]" in advice("250KiB")
    sets = {"a": archs[:2], "b": archs[2:]}
    fake.matrix(TWO_SETS, python="3.12", arch_sets=sets, max_size="250KiB", debug_info="strip")
    assert len(fake.build().wheels) == 2


def test_debug_files_are_files_of_the_release(fake):
    fake.world.files = lambda job: {"demo/_c.so": with_debug_info((fake.source / "k.cu").read_text())}
    fake.matrix(TWO_SETS, python="3.12", arch_sets=SETS, debug_info="split")
    (first,) = fake.build().debug_files
    assert [wheel.debug_files for wheel in fake.manifest.wheels] == [(first,)] * 2
    assert wheels.noise("one", 1000) in (fake.output / first.file).read_bytes()

    (fake.output / first.file).write_bytes(b"damaged")
    assert first.file in wheelmatrix("publish", fake.output, "--to", fake.folder / "site", code=1).stderr
    fake.build()
    wheelhouse.merge_folders([fake.output], fake.folder / "merged")
    assert (fake.folder / "merged" / first.file).stat().st_size == first.size

    fake.write("k.cu", "two")  # The code is the same, and only the debug information differs.
    (second,) = fake.build().debug_files
    assert second.build_id != first.build_id
    assert [path.name for path in fake.output.glob("*.debug")] == [second.file]


def test_prune_deletes_the_debug_files_that_no_release_needs(fake):
    site = fake.folder / "site"
    ids = []
    for version, seed in (("1.0.dev1", "old"), ("1.0.dev2", "kept"), ("1.0.dev3", "kept")):
        fake.world.files = lambda job, seed=seed: {"demo/_c.so": with_debug_info(seed)}
        fake.write("k.cu", seed)
        fake.matrix(CPU, python="3.12", version=version, debug_info="split")
        ids += [each.build_id for each in fake.build().debug_files]
        wheelmatrix("publish", fake.output, "--to", site)
    assert ids[0] != ids[1] == ids[2]
    assert {path.parent.name for path in site.glob("buildid/*/debuginfo")} == set(ids)
    wheelmatrix("prune", "--from", site, "--keep", "1", "--yes")
    assert [path.name for path in site.glob("buildid/*")] == [ids[-1]]
