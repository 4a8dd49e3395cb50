import json

import pytest
from support.manifests import manifest, record

from wheelmatrix.cli.main import main
from wheelmatrix.config.settings import Settings, Smoke
from wheelmatrix.planning import redaction
from wheelmatrix.release import files
from wheelmatrix.release.model import Provenance
from wheelmatrix.util import text


@pytest.mark.parametrize(
    ("url", "hidden"),
    [
        ("https://me:hunter22@host/x", "https://***@host/x"),
        ("https://me@corp.org:p@ss@w0rd@host:8080/x", "https://***@host:8080/x"),
        ("https://me:base64/pass+word=@host/x", "https://***@host/x"),
        ("git+https://token@host/org/repo@v1", "git+https://***@host/org/repo@v1"),
        ("redis://:hunter22@host|x=1", "redis://***@host|x=1"),
        ("https://host/x.tgz?sv=2024&sp=r&sig=Zm9v%3D", "https://host/x.tgz?***"),
        ("https://host/x.tgz?Zm9vYmFy", "https://host/x.tgz?***"),
        (
            "https://host/x.tgz?ref=1&private_token=abc#sha256=0",
            "https://host/x.tgz?***#sha256=0",
        ),
    ],
)
def test_a_login_is_hidden_however_it_is_typed(url, hidden):
    assert text.redact(f"get '{url}' for a@b.org") == f"get '{hidden}' for a@b.org"
    assert text.hide_logins(hidden) == hidden


@pytest.mark.parametrize(
    "url",
    ["git+https://host/org/repo@v1", "git+http://host:8080/repo@v1", "http://[::1]:80/a@b", "file:///a@b"],
)
def test_an_at_sign_in_a_path_is_no_login(url):
    assert text.hide_logins(url) == url


def test_the_password_of_a_url_in_a_variable_is_hidden_on_its_own(monkeypatch):
    monkeypatch.setenv("UV_INDEX", "https://me:hunter%4022@host/simple")
    assert text.redact("refused hunter@22, then hunter%4022") == "refused ***, then ***"


@pytest.mark.parametrize(
    "settings",
    [
        Settings(env={"DEPLOY_TOKEN": "$DEPLOY"}),
        Settings(env={"HEADER": "Bearer ${DEPLOY}", "API_KEY": "$HEADER"}),
        Settings(env={"MIRROR": "https://me:$DEPLOY@host/"}),
        Settings(env={"DEPLOY": "$DEPLOY"}, before_build=('fetch --api-token="$DEPLOY"',)),
        Settings(cmake={"SIGNING_KEY": "hunter22"}),
        Settings(config_settings={"cmake.define.TOKEN": ("hunter22",)}),
        Settings(build_requires=("helper @ https://me:hunter22@host/helper.whl",)),
        Settings(smoke=Smoke(run="HF_TOKEN=$DEPLOY python -m demo")),
    ],
)
def test_a_secret_is_known_under_whatever_name_it_is_passed_on(settings, monkeypatch):
    monkeypatch.setenv("DEPLOY", "hunter22")
    hide = text.redactor(redaction.secrets_of(settings))
    assert hide("$DEPLOY is hunter22") == "$DEPLOY is ***"


def test_other_passed_variables_stay_readable(monkeypatch):
    monkeypatch.setenv("FLAGS", "-O3 -Wall")
    assert redaction.secrets_of(Settings(env={"CFLAGS": "$FLAGS", "LOOP_KEY": "$LOOP_KEY"})) == []


def test_a_manifest_is_written_without_logins_and_otherwise_whole(monkeypatch):
    monkeypatch.setenv("CACHE_KEY", "x86_64")
    package = r"démo @ https://me:pa\ss@host/demo.tar.gz"
    written = manifest(record(provenance=Provenance(package=package)), sources={package: "digest"})
    hidden = "démo @ https://***@host/demo.tar.gz"
    expected = manifest(record(provenance=Provenance(package=hidden)), sources={hidden: "digest"})
    assert files.parse(files.encode(written), "written") == expected


@pytest.mark.parametrize("flags", [["--json"], ["--format=github"], ["--format=gitlab", "--json"]])
def test_a_variable_that_looks_secret_never_alters_json(tmp_path, monkeypatch, capsys, flags):
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "matrix.yaml").write_text("python: 3.12\nbuilds: [{cpu: true}]\n")
    argv = ["plan", "-f", str(tmp_path / "matrix.yaml"), *flags]
    assert main(argv) == 0
    plain = json.loads(capsys.readouterr().out)
    monkeypatch.setenv("CACHE_KEY", "x86_64")
    monkeypatch.setenv("BUILD_KEY", "wheelmatrix")
    assert main(argv) == 0
    assert json.loads(capsys.readouterr().out) == plain


def test_a_variable_of_any_name_can_be_declared_secret(monkeypatch):
    monkeypatch.setenv("LICENCE", "hunter22")
    monkeypatch.setenv("WHEELMATRIX_SECRETS", "LICENCE SERIAL")
    assert text.redact("LICENCE SERIAL: hunter22") == "LICENCE SERIAL: ***"


def test_a_query_is_hidden_where_an_error_gives_no_scheme():
    error = "Max retries exceeded with url: /weights.bin?sv=1&sig=Zm9v (Caused by a timeout)"
    assert text.redact(error) == "Max retries exceeded with url: /weights.bin?*** (Caused by a timeout)"
