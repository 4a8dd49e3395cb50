"""A running job on a real terminal."""

import contextlib
import os
import pty
import re
import subprocess

import pytest
from support.engines import need_engine
from support.projects import CPU, HOST, Project
from support.tools import command

# The build stops after its first file, until the test has seen the display.
WAITING = """
import os, sys, time
if "bdist_wheel" in sys.argv:
    assert not os.system("cc -c first.c -o first.o")
    while not os.path.exists(os.path.dirname(os.environ["CC"]) + "/go-on"):
        time.sleep(0.05)
"""
FIRST = rb"cp311.* 1 file done"
SIBLING = rb"cp312.* 1 file done, 2 left"


@pytest.mark.parametrize(
    ("engine", "lines"), [("local", [FIRST, SIBLING]), ("docker", [FIRST])], ids=["local", "docker"]
)
def test_a_job_shows_its_files_and_a_sibling_knows_how_many_are_left(tmp_path, engine, lines):
    if engine != "local":
        need_engine(engine)
    project = Project(tmp_path, {"first.c": "int first;\n", "a.cpp": HOST})
    project.write({"setup.py": WAITING + (project.folder / "setup.py").read_text()})
    project.matrix(CPU, python=["3.11", "3.12"], engine=engine)
    (scratch := tmp_path / "tmp").mkdir()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "200", "TMPDIR": str(scratch)}

    screen, terminal = pty.openpty()
    printed = b""
    with subprocess.Popen(command(*project.arguments()), stdout=terminal, stderr=terminal, env=env) as build:
        os.close(terminal)
        try:
            for line in lines:
                if line is SIBLING:
                    (launchers,) = scratch.glob("*/*/wheelmatrix/bin")
                    (launchers / "go-on").touch()
                while not re.search(line, printed):
                    printed += os.read(screen, 1 << 16)
        finally:
            build.terminate()
            with contextlib.suppress(OSError):  # Reading ends in one, once the build has closed the terminal.
                while os.read(screen, 1 << 16):
                    pass
            os.close(screen)
    assert not re.search(rb"cp311.*left", printed)
