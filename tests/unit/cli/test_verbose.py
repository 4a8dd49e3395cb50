"""``-v`` says what is run and why, on stderr and without secrets."""

import json
import logging
import os
import pty
import subprocess
import sys

import pytest
from support import interface, servers
from support.tools import command, wheelmatrix

from wheelmatrix import plan
from wheelmatrix.cli.main import COMMANDS, main
from wheelmatrix.util import net, process

# With the offline commands of the first release, these are all the commands. Some end at a missing file.
MORE_COMMANDS = [
    "init example/saxpy --force",
    "add {wheel} -o added",
    "table manifest.json",
    "times example/built -f example/matrix.yaml",
    "install saxpy --index index --cpu --dry-run",
    "adopt index --dry-run",
    "prune --from index --keep 1",
    "schema matrix",
    "completion bash",
    "doctor --json",
    "build -f absent.yaml",
    "lock -f absent.yaml",
]
COMMAND_LINES = [f"{line} --json" for line in interface.OFFLINE_COMMANDS.values()] + MORE_COMMANDS


@pytest.fixture
def debug_log(caplog):
    caplog.set_level(logging.DEBUG, "wheelmatrix")
    return caplog


def test_every_command_is_tried():
    assert {line.split()[0] for line in COMMAND_LINES} == set(COMMANDS)


@pytest.mark.parametrize("line", COMMAND_LINES)
def test_the_log_goes_to_stderr_alone(tmp_path, line):
    words = line.format(**interface.prepare(tmp_path)).split()
    env = {**os.environ, "WHEELMATRIX_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run(command(*words, "-v"), cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode in (0, 1, 2), done.stderr
    assert done.stderr.startswith("debug: wheelmatrix ")
    assert "debug:" not in done.stdout
    if "--json" in words:
        json.loads(done.stdout)


def test_the_log_ends_with_its_command(capsys):
    assert main(["schema", "matrix", "-v"]) == 0
    capsys.readouterr()
    process.run(["true"])
    assert capsys.readouterr() == ("", "")


def test_nothing_is_logged_without_the_flag():
    assert wheelmatrix("schema", "matrix").stderr == ""


def test_no_handler_sees_a_secret_of_a_command_line(debug_log, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter'quoted")
    monkeypatch.setenv("DEPLOY", "hunter-renamed")
    (tmp_path / "matrix.yaml").write_text("before-build: push --api-token=$DEPLOY\nbuilds: [{cpu: true}]")
    plan(tmp_path / "matrix.yaml")

    words = ["hunter'quoted", "hunter-renamed", "hunter-own", "https://me:hunter@host/x?hunter", "a\nb"]
    process.run(["true", *words], env={**os.environ, "API_KEY": "hunter-own"})
    assert debug_log.messages[-1] == "running: true '***' '***' '***' 'https://***@host/x?***' 'a ...'"


def test_a_request_is_logged_without_its_login(debug_log, tmp_path):
    with servers.python_server("-m", "http.server", "-b", servers.HOST, "-d", tmp_path) as port:
        net.get(f"http://me:hunter@{servers.HOST}:{port}/?token=hunter")
    url = f"http://{servers.HOST}:{port}/?***"
    assert debug_log.messages == [f"GET {url}", f"200 OK from {url}"]


def test_a_live_display_is_erased_before_a_record_is_printed():
    program = """
from wheelmatrix.cli import output, progress
from wheelmatrix.util import log
with output.debug_log(), progress.Display() as display:
    display.stage("job", "compiling")
    log.debug("[red]between")
"""
    screen, terminal = pty.openpty()
    subprocess.run([sys.executable, "-c", program], stderr=terminal, env={"TERM": "xterm"}, check=True)
    printed = os.read(screen, 1 << 16)
    os.close(terminal)
    os.close(screen)
    assert b"\r\x1b[2Kdebug: [red]between\r\n" in printed
