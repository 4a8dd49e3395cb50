"""The program that stands in front of every compiler.

It gives a command the job's GPU archs and CPU level, sends it through the object cache, and records
it. When a device command fails, it finds out for which archs.
"""

import os
import shutil
import signal
import sys

from wheelmatrix.shim import (
    cmake_native,
    compile_server,
    objects,
    programs,
    replay,
    rewriting,
    stand_ins,
    toolkit_root,
)
from wheelmatrix.shim.command import DRY_RUN_FLAGS, PREPROCESS_FLAGS, Command
from wheelmatrix.shim.config import Role, load
from wheelmatrix.shim.recording import Recording

# These lead projects to the shim, and would mislead the real hipcc.
_HIDDEN_VARIABLES = ("ROCM_PATH", "HIP_PATH")
# A shell reports a death by signal as this plus the signal's number.
_SIGNAL_BASE = 128


def main(config_file: str, role: Role) -> int:
    """Run the compiler of this role on this process's arguments, and return the exit code."""
    env = {name: value for name, value in os.environ.items() if name not in _HIDDEN_VARIABLES}
    command = Command(load(config_file), role, sys.argv[1:], env)
    rewriting.rewrite(command)
    if toolkit_root.is_asked(command):
        return toolkit_root.answer(command)
    if cmake_native.is_asked(command):
        return cmake_native.answer(command)
    if command.is_query or command.is_identification or command.has(DRY_RUN_FLAGS):
        os.execvpe(command.compiler[0], command.argv, command.env)

    scratch = f"{command.config.records}/scratch-{os.getpid()}"
    os.mkdir(scratch)
    try:
        recording = Recording(command)
        code = _run(command, recording, scratch)
        if code != 0:
            _explain_failure(command, code, recording, scratch)
        recording.finish(code)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return code if code >= 0 else _SIGNAL_BASE - code


def _run(command: Command, recording: Recording, scratch: str) -> int:
    if command.is_cacheable and stand_ins.is_left_to_others(command):
        recording.fields["is_placeholder"] = True
        return stand_ins.write_object(command, scratch)
    if command.is_link and (marks := stand_ins.marks_in_link(command)):
        recording.fields["is_placeholder"] = True
        return stand_ins.write_linked(command, marks, scratch)

    if command.is_cacheable and (compiled := compile_server.compile_object(command, scratch)):
        compiled.output.show()
        recording.fields["cache"] = "hit" if compiled.is_hit else "miss"
        recording.fields["seconds"] = compiled.seconds
        return compiled.output.code

    code = programs.run(command.argv, command.env)
    if code == 0 and not command.is_probe and os.path.isfile(command.output):
        if command.role == "nvcc":
            objects.erase_process_id(command.output)
        if command.is_link:
            recording.fields["fingerprint"] = objects.fingerprint(command.output)
    return code


def _explain_failure(command: Command, code: int, recording: Recording, scratch: str) -> None:
    if code < 0:
        program = os.path.basename(command.compiler[0])
        sys.stderr.write(f"{command.role} error: '{program}' died due to signal {-code}\n")
        return
    # A compile that was killed for its memory says nothing about archs, and would be killed again.
    was_killed = code == _SIGNAL_BASE + signal.SIGKILL
    is_trial = command.is_probe or command.has(PREPROCESS_FLAGS)
    if command.is_device and not was_killed and not is_trial:
        recording.fields["fails"] = replay.failures_by_arch(command, scratch)
