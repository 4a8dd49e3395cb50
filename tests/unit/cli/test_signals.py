"""A signal at an awkward moment still ends a command cleanly."""

import subprocess
import sys
import textwrap

import pytest

# The command line, with the body of `plan` replaced.
PROGRAM = """
import atexit, signal, sys, time
from wheelmatrix.cli import main, planning

def send(*_):
    signal.raise_signal(signal.SIGTERM)

def run(args):
{}
    return 0

planning.run_plan = run
sys.exit(main.main(["plan"]))
"""
IN_A_FINALIZER = """
class Doomed:
    __del__ = send
Doomed()
time.sleep(30)
"""
WRAPPED_BY_A_LIBRARY = """
try:
    send()
except BaseException as error:
    raise ImportError("initialization failed") from error
"""
AGAIN_DURING_THE_CLEAN_UP = """
try:
    send()
finally:
    send()
    print("cleaned")
"""


def outcome(body):
    program = PROGRAM.format(textwrap.indent(body, "    "))
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    return done.returncode, done.stdout.strip(), done.stderr.strip()


@pytest.mark.parametrize("body", [IN_A_FINALIZER, WRAPPED_BY_A_LIBRARY], ids=["finalizer", "wrapped"])
def test_an_interrupt_is_not_lost(body):
    assert outcome(body) == (130, "", "interrupted")


def test_a_second_signal_lets_the_clean_up_finish():
    assert outcome(AGAIN_DURING_THE_CLEAN_UP) == (130, "cleaned", "interrupted")


def test_a_signal_after_the_work_changes_nothing():
    assert outcome("atexit.register(send)") == (0, "", "")


def test_other_errors_are_still_reported():
    code, _, errors = outcome("class Doomed:\n    __del__ = lambda _: 1 / 0\nDoomed()\nraise KeyError('x')")
    assert code != 130
    assert "ZeroDivisionError" in errors
    assert "a bug in wheelmatrix: KeyError" in errors
