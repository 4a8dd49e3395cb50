"""What the observer makes of real programs under a real strace."""

import os
import socket
import sys

import pytest
from support import servers, shims
from support.checkouts import write


@pytest.fixture
def out(tmp_path):
    files = {"file": "text", "folder/inner": "", "tool": "#!/bin/cat\n"}
    folder = write(tmp_path / 'out "side> é', files)
    (folder / "tool").chmod(0o755)
    (folder / "current").symlink_to("folder")
    return folder


@pytest.fixture
def observe(tmp_path, out):
    job = shims.Job(tmp_path)
    return lambda script, code=0: job.observe(f"export OUT='{out}'; {script}", code)


def python(code):
    return f"{sys.executable} -S -c 'import os, socket, threading; out = os.environ[\"OUT\"]; {code}'"


@pytest.mark.parametrize(
    ("script", "name", "use", "found"),
    [
        ('cat "$OUT/file"', "file", "read", True),
        ('test -e "$OUT/file"', "file", "stat", True),
        ('! cat "$OUT/none"', "none", "read", False),
        ('ls "$OUT/folder"', "folder", "list", True),
        ('"$OUT/tool"', "tool", "read", True),
        ('cd "$OUT"; (cd folder); ./tool', "tool", "read", True),
        ('cd "$OUT/folder"; (test -r inner)', "folder/inner", "stat", True),
        ('ln -s "$OUT" link; cat link/file; rm link', "file", "read", True),
        ('test -e link || ln -s "$OUT/file" link; cat link', "file", "read", True),
        ('ln -s "$OUT/file" link; cat link; rm link', "file", "read", True),
        ('cd "$OUT/current"; cat inner', "current", "link", True),
        ('ln -s "$OUT/current" link; cat link/inner; rm link', "current", "link", True),
        ('mkdir "$OUT/made"; ls "$OUT/made"', "made", "list", False),
        ('ln "$OUT/file" mine', "file", "read", True),
        ('cp "$OUT/file" mine; cp mine "$OUT/file"', "file", "read", True),
        ('echo 1 > mine; cp mine "$OUT/file"; cat "$OUT/file"', "file", "exists", True),
        ('mkfifo go; (read line < go; cat "$OUT/file") & echo > go; wait; rm go', "file", "read", True),
        (
            python('os.access("inner", os.R_OK, dir_fd=os.open(out + "/folder", 0))'),
            "folder/inner",
            "stat",
            True,
        ),
        (
            python(
                't = threading.Thread(target=os.chdir, args=[out]); t.start(); t.join(); os.access("file", 0)'
            ),
            "file",
            "stat",
            True,
        ),
    ],
)
def test_a_use_of_an_outside_path(observe, out, script, name, use, found):
    report = observe(script)
    assert (report["paths"][f"{out}/{name}"], report["doubt"]) == ([use, found], "")


def test_a_scripts_interpreter_counts(observe):
    assert observe('"$OUT/tool"')["paths"][os.path.realpath("/bin/cat")] == ["read", True]


def test_a_name_that_is_not_utf_8(observe, out):
    assert os.fsdecode(bytes(out) + b"/\xe9\n.h") in observe('! cat "$OUT/$(printf "\\351\\n.h")"')["paths"]


def test_what_the_job_wrote_is_no_input(observe, out):
    paths = observe('echo 1 > "$OUT/made"; cat "$OUT/made"; echo 1 >> "$OUT/log"')["paths"]
    assert {f"{out}/made", f"{out}/log"}.isdisjoint(paths)


def test_nothing_counts_during_a_pause(observe, out):
    signal = "! test -e $HOME_OF_JOB/observer"
    script = f'HOME_OF_JOB=${{PATH%%/bin:*}}; {signal}/pause; cat "$OUT/file" "$OUT/tool"; {signal}/resume'
    paths = observe(f'{script}; cat "$OUT/file"')["paths"]
    assert (f"{out}/file" in paths, f"{out}/tool" in paths) == (True, False)


def test_a_leak_checker_cannot_run_under_the_tracer(observe):
    report = observe(
        "echo 'int main() {}' | /usr/bin/gcc -fsanitize=leak -xc - -o checked; ./checked || true"
    )
    assert report["hindered"] == "checked is a tracer itself"


def test_a_connection_counts_even_if_it_fails(observe):
    with servers.dead_port() as port:
        report = observe(python(f'socket.socket().connect_ex(("{servers.HOST}", {port}))'))
    assert report["doubt"].startswith("it used the network (python")
    assert report["doubt"].endswith(f"to {servers.HOST} port {port})")


def test_a_server_on_a_socket_counts_unless_it_is_the_jobs_own(observe, tmp_path, monkeypatch):
    connect = 'socket.socket(socket.AF_UNIX).connect("{}")'
    own = 'server = socket.socket(socket.AF_UNIX); server.bind("own"); server.listen(); '
    assert observe(python(own + connect.format("own")))["doubt"] == ""
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("server")
        server.listen()
        assert "it asked a server" in observe(python(connect.format("../../server")))["doubt"]


def test_the_job_ends_with_its_command_and_keeps_its_exit_code(observe, out):
    report = observe('sleep 60 & echo $! > "$OUT/pid"; exit 7', code=7)
    os.kill(int((out / "pid").read_text()), 9)
    assert report["doubt"] == ""


@pytest.mark.parametrize(
    ("script", "asks"),
    [
        ("test -e .git || cat .git/info/exclude || true", False),
        ("! cat .git/HEAD", True),
        ("git --version", True),
    ],
)
def test_what_asks_git(observe, script, asks):
    assert observe(script)["asked_git"] == asks
