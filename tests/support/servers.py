"""Servers on loopback for the publishing tests, and Python environments that can reach no others."""

import contextlib
import functools
import http.client
import http.server
import os
import socket
import ssl
import subprocess
import sys
import threading
import time

import pip
import uv

from support.tools import need

HOST = "127.0.0.1"


def free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def program_server(*args):
    """Run ``ARGS PORT`` until the block ends, and give its port."""
    port = free_port()
    argv = [*map(str, args), str(port)]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + 120
            while not _listens(port):
                assert server.poll() is None, f"{argv} ended"
                assert time.monotonic() < deadline, f"{argv} does not listen"
                time.sleep(0.1)
            yield port
        finally:
            server.kill()


def python_server(*args):
    return program_server(sys.executable, *args)


@contextlib.contextmanager
def dead_port():
    """A port that refuses connections, and that no other test's server can take."""
    with socket.socket() as held:
        held.bind((HOST, 0))
        yield held.getsockname()[1]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextlib.contextmanager
def _serving(handler, tls=None):
    with http.server.ThreadingHTTPServer((HOST, 0), handler) as server:
        server.url = f"http://{HOST}:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http:", "https:")
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Files(http.server.SimpleHTTPRequestHandler):
    def log_request(self, code="-", size="-"):
        self.server.requests.append(self.path)

    def log_message(self, *_):
        pass


class JsonFiles(Files):
    """Answers for a folder with its PEP 691 page."""

    def translate_path(self, path):
        return super().translate_path(path + "index.json" * path.endswith("/"))

    def guess_type(self, path):
        return "application/vnd.pypi.simple.v1+json" if path.endswith(".json") else super().guess_type(path)


def self_signed(folder):
    """The TLS context of a server, and the file of the certificate that a client must trust."""
    key, certificate = folder / "key.pem", folder / "ca.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    names = ["-addext", f"subjectAltName=IP:{HOST}", "-keyout", key, "-out", certificate]
    subprocess.run([need("openssl"), *request.split(), *names], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context, certificate


def file_server(folder, handler=Files, tls=None):
    """A plain web server for a folder. ``requests`` holds the paths that were asked for."""
    return _serving(functools.partial(handler, directory=folder), tls)


@contextlib.contextmanager
def proxy(port):
    """Stands before the server at ``port``, one request at a time.

    Its ``fault(method, path, headers)`` may return a status to answer with, ``"drop"`` to hang up at once,
    or ``"lose"`` to hang up after the server has done the work.
    """
    turn = threading.Lock()

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with turn:
                self.server.requests.append((self.command, self.path))
                fault = self.server.fault(self.command, self.path, self.headers)
                if fault in (None, "lose"):
                    with contextlib.closing(http.client.HTTPConnection(HOST, port)) as upstream:
                        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
                        upstream.request(self.command, self.path, body, headers)
                        answer = upstream.getresponse()
                        status, headers, body = answer.status, answer.getheaders(), answer.read()
                else:
                    status, headers, body = fault, [("Content-Length", "0")], b""
            self.close_connection = True
            if fault not in ("drop", "lose"):
                self.send_response_only(status)
                for name, value in {**dict(headers), "Connection": "close"}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = forward

        def log_message(self, *_):
            pass

    with _serving(Handler) as server:
        server.fault = lambda *_: None
        yield server


def faults_on(method, *faults):
    """A proxy's ``fault`` that spoils the first requests of a method."""
    left = list(faults)
    return lambda used, *_: left.pop(0) if used == method and left else None


class Venv:
    """An empty environment. Its pip is the test run's, and its default index is an empty folder."""

    def __init__(self, folder, python=sys.executable):
        subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
        self.python = folder / "bin/python"
        self.site = next(folder.glob("lib/python*/site-packages"))
        (self.site / "pip").symlink_to(pip.__path__[0])
        (folder / "bin/pip").write_text(f'#!/bin/sh\nexec "{self.python}" -m pip "$@"\n')
        (folder / "bin/pip").chmod(0o755)
        (folder / "bin/uv").symlink_to(uv.find_uv_bin())
        (folder / "no-index").mkdir()
        self.env = {
            "PATH": f"{folder}/bin:{os.environ['PATH']}",
            "VIRTUAL_ENV": str(folder),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": (folder / "no-index").as_uri(),
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_NO_CACHE_DIR": "1",
            "UV_INDEX_URL": (folder / "no-index").as_uri(),
            "UV_PYTHON": str(self.python),  # nox sets it to the test run's own.
            "UV_NO_CONFIG": "1",
            "UV_NO_CACHE": "1",
        }

    def shell(self, line):
        return subprocess.run(["sh", "-c", line], env=os.environ | self.env, capture_output=True, text=True)

    def imported(self):
        """The label and the version that the installed demo reports; empty if there is none."""
        return self.shell("python -c 'import demo; print(demo.LABEL, demo.VERSION)'").stdout.strip()
