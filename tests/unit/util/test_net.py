"""The one HTTP client, against servers on loopback."""

import base64
import subprocess
import sys

import certifi
import pytest
from support import servers

from wheelmatrix.util import net
from wheelmatrix.util.errors import InputError, UnavailableError

CONTENT = b"the whole file"


def scripted(folder, *answers):
    """A server that gives these answers in turn: a status, "drop" to hang up, or "cut" for half a body."""
    left = list(answers)

    class Handler(servers.Files):
        def do_GET(self):
            self.server.requests.append(self.headers)
            answer = left.pop(0)
            if answer != "drop":
                self.send_response_only(200 if answer == "cut" else answer)
                self.send_header("Content-Length", str(len(CONTENT)))
                self.end_headers()
                self.wfile.write(CONTENT[:5] if answer == "cut" else CONTENT)

    return servers.file_server(folder, Handler)


@pytest.mark.parametrize("fault", [503, "drop", "cut"])
def test_a_transient_fault_is_tried_again(tmp_path, fault):
    with scripted(tmp_path, fault, 200) as server:
        assert net.download(server.url, tmp_path / "file") == 200
    assert (tmp_path / "file").read_bytes() == CONTENT


@pytest.mark.parametrize("fault", [503, "drop", "cut"])
def test_a_lasting_fault_is_reported_without_the_login_or_the_query(tmp_path, fault):
    with scripted(tmp_path, fault, fault) as server, pytest.raises(UnavailableError) as error:
        net.get(server.url.replace("://", "://me:sesame@") + "/?token=sesame", attempts=2)
    assert "tried 2 times" in error.value.cause
    assert "sesame" not in error.value.sentence


def test_a_refusal_is_returned_at_once(tmp_path):
    with scripted(tmp_path, 404) as server:
        assert net.get(server.url).status == 404


def test_a_file_larger_than_expected_is_refused(tmp_path):
    with scripted(tmp_path, 200) as server, pytest.raises(InputError, match="larger than"):
        net.download(server.url, tmp_path / "file", largest=5)


def test_the_users_proxy_and_netrc_are_used(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text(f"machine {servers.HOST} login me password sesame\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with scripted(tmp_path, 200) as proxy, servers.dead_port() as port:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert net.get(f"http://{servers.HOST}:{port}/").body == CONTENT
    assert proxy.requests[0]["Authorization"] == f"Basic {base64.b64encode(b'me:sesame').decode()}"


@pytest.mark.parametrize("variable", ["PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_the_named_ca_is_trusted_and_no_other(tmp_path, monkeypatch, variable):
    for name in net.CA_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    context, certificate = servers.self_signed(tmp_path)
    with servers.file_server(tmp_path, tls=context) as server:
        with pytest.raises(UnavailableError, match=r"CERTIFICATE_VERIFY_FAILED.*\n.*CA") as error:
            net.get(f"{server.url}/?token=sesame")
        assert "sesame" not in error.value.sentence
        monkeypatch.setenv(variable, str(certificate))
        assert net.get(server.url).status == 200


def test_planning_does_not_import_requests(tmp_path):
    (tmp_path / "matrix.yaml").write_text("python: 3.12\nbuilds: [{cpu: true}]\n")
    script = "import sys; from wheelmatrix.cli.main import main; assert main(['plan']) == 0; "
    script += "assert not {'requests', 'urllib3'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("variable", ["PIP_CERT", "GIT_SSL_CAINFO", "SSL_CERT_FILE"])
def test_a_companys_ca_adds_to_the_public_ones(tmp_path, monkeypatch, variable):
    for name in net.CA_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "company").mkdir()
    context, public = servers.self_signed(tmp_path)
    monkeypatch.setattr(certifi, "where", lambda: str(public))
    monkeypatch.setenv(variable, str(servers.self_signed(tmp_path / "company")[1]))
    with servers.file_server(tmp_path, tls=context) as server:
        assert net.get(server.url).status == 200


def test_a_proxy_that_cannot_be_used_is_named(monkeypatch):
    monkeypatch.setenv("http_proxy", f"socks5://127.0.0.1:{servers.free_port()}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(InputError, match="or its proxy"):
        net.get(f"http://127.0.0.1:{servers.free_port()}/")
