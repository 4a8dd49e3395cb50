import hashlib
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace
from support import servers, wheels
from support import wheelhouses as w

from wheelmatrix.publish.upload import pypi_rules, uploading
from wheelmatrix.publish.upload.repository import RemoteFile, Repository
from wheelmatrix.publish.upload.uploading import Batch, Distribution
from wheelmatrix.release import releases
from wheelmatrix.release.model import Manifest, WheelRecord


def faults(house, *, public=True, limit=100, naming="suffix", **options):
    [release] = releases.split(Manifest(wheels=(w.record(house, "cpu", naming=naming, **options),)))
    [wheel] = release.manifest.wheels
    return pypi_rules.faults(wheel, house / wheel.file, pypi_rules.Limits(limit, public))


def faults_of_file(house, content, headers=None):
    path = wheels.wheel(house, content, metadata=headers)
    record = WheelRecord(file=path.name, sha256="", name="demo", version="1.0")
    return pypi_rules.faults(record, path, pypi_rules.Limits())


def distribution(wheel, house):
    return Distribution(wheel.file, house / wheel.file, wheel.name, wheel.version, wheel.sha256)


@pytest.mark.parametrize("naming", ["suffix", "none"])
def test_these_namings_are_accepted(house, naming):
    headers = "Author-email: Me <me+demo@mail.example.org>\nMaintainer-email: UNKNOWN\nHome-page: UNKNOWN\n"
    headers += "Project-URL: Source, https://example.org/demo\n"
    headers += "Classifier: Environment :: GPU\nDescription-Content-Type: text/markdown\n\n`a"
    assert faults(house, naming=naming, headers=headers) == []


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"naming": "local"}, "no local version such as 1.0+cpu"),
        ({"tag": "cp312-cp312-linux_x86_64"}, "no platform tag linux_x86_64"),
        ({"tag": "cp312-cp312-linux_x86_64.manylinux_2_28_x86_64"}, "no platform tag linux_x86_64"),
        ({"tag": "cp312-cp312-macosx_14_2_arm64"}, "a minor version of 0"),
        ({"tag": "cp312-cp312-manylinux_2_28_mips64"}, "no platform tag"),
        ({"headers": "Author-email: Me <me at example.org>\n"}, "not an e-mail address"),
        ({"headers": "Maintainer-email: root@localhost\n"}, "not an e-mail address"),
        ({"headers": "Home-page: example.org\n"}, "not an http or https URL"),
        ({"headers": "Project-URL: Source, git@example.org:me/demo\n"}, "not an http or https URL"),
        ({"naming": "variant"}, "no wheel variants"),
        ({"padding": 1 << 20, "limit": 1}, "over the size limit of 1 MiB"),
        ({"name": "Demo", "naming": "none"}, "normalised name, demo-"),
        ({"headers": "Requires-Dist: torch @ https://example.org/t.whl\n"}, "dependency on a URL"),
        ({"headers": "Requires-Dist: torch >>> 2\n"}, "METADATA is invalid"),
        ({"headers": f"Summary: {'x' * 513}\n"}, "summary is longer"),
        ({"headers": f"Project-URL: {'x' * 33}, https://example.org\n"}, "label"),
        ({"headers": "Classifier: Private :: Do Not Upload\n"}, "no classifier"),
        ({"headers": "\nA `broken title\n==\n"}, "does not render"),
    ],
)
def test_what_pypi_would_refuse(house, options, why):
    [fault] = faults(house, **options)
    assert why in fault


@pytest.mark.parametrize(
    ("metadata_version", "why"), [("2.1", None), ("2.4", "License-File LICENSE is not in it")]
)
def test_a_license_file_counts_only_where_twine_sends_it(house, metadata_version, why):
    headers = f"Metadata-Version: {metadata_version}\nName: demo\nVersion: 1.0\nLicense-File: LICENSE\n"
    assert [fault.partition(": its ")[2] for fault in faults_of_file(house, {}, headers)] == [why] * bool(why)


@pytest.mark.parametrize(
    ("entry_points", "why"),
    [
        ("[console_scripts]\nDemo-2.x = demo:main\ndemo-2.x = demo:main\n[other]\na b = demo:x\n", None),
        ("[gui_scripts]\nmy demo = demo:main\n", "no command called 'my demo'"),
        ("demo = demo:main\n", "cannot be read"),
    ],
)
def test_entry_points(house, entry_points, why):
    found = faults_of_file(house, {"demo-1.0.dist-info/entry_points.txt": entry_points})
    assert [why in fault for fault in found] == [True] * bool(why)


def test_a_wheel_that_looks_like_a_zip_bomb(house, monkeypatch):
    zeros = {"demo/zeros": bytes(1 << 20)}
    assert faults_of_file(house, zeros) == []
    monkeypatch.setattr(pypi_rules, "_RATIO_COUNTS_ABOVE", 1 << 19)
    [fault] = faults_of_file(house, zeros)
    assert "compression ratio of 50" in fault


def test_a_private_index_takes_private_classifiers(house):
    assert faults(house, public=False, headers="Classifier: Private :: Do Not Upload\n") == []


def test_a_namesake_must_be_shown_to_hold_the_same_bytes(house):
    wheel = w.record(house, "cpu", naming="none")
    path = house / wheel.file

    def clashes(**hashes):
        return " ".join(
            uploading.clashes(
                distribution(wheel, house), {wheel.file: RemoteFile(wheel.file, hashes)}, public=False
            )
        )

    assert clashes(sha256=wheel.sha256) == clashes(md5=hashlib.md5(path.read_bytes()).hexdigest()) == ""
    assert "other bytes" in clashes(sha256="0" * 64)
    assert "no hash" in clashes()


@pytest.mark.parametrize(
    ("version", "days", "closed"), [("1.0", 15, True), ("1.0", 13, False), ("1.1", 15, False)]
)
def test_an_old_release_takes_no_new_file(house, version, days, closed):
    wheel = replace(w.record(house, "cpu", naming="none"), version=version)
    sdist = RemoteFile("demo-1.0.tar.gz", upload_time=datetime.now(UTC) - timedelta(days=days))
    assert (
        bool([*uploading.clashes(distribution(wheel, house), {sdist.filename: sdist}, public=True)]) == closed
    )


def test_the_environment_cannot_send_an_upload_elsewhere(monkeypatch):
    monkeypatch.setenv("TWINE_REPOSITORY_URL", "https://example.org/")
    env = Repository("testpypi").twine_environment()
    assert (env["TWINE_REPOSITORY"], env.get("TWINE_REPOSITORY_URL")) == ("testpypi", None)


@pytest.mark.parametrize("public", [True, False])
def test_pypi_gets_no_selector_whose_wheels_are_not_served(house, tmp_path, public):
    wheel = w.record(house, "cu128", "sm_90", naming="variant")
    (release,) = releases.split(Manifest(wheels=(wheel,)))
    with servers.file_server(tmp_path) as server:
        batch = Batch(house, pypi_rules.Limits(100, public), f"{server.url}/", tmp_path)
        batch.add(release)
    (doubt,) = batch.faults if public else batch.warnings
    assert f"lacks {wheel.file}" in doubt
