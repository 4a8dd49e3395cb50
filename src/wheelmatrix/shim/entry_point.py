"""The program that stands in front of every compiler.

It gives a command the job's GPU archs and CPU level, sends it through the object cache, and records
it. When a device command fails, it finds out for which archs.
"""

import os
import re
import shutil
import signal
import sys

from wheelmatrix.shim import arguments, compile_server, files, object_cache, placeholders, programs, rewriting
from wheelmatrix.shim.command import DRY_RUN_FLAGS, OUTPUT_OPTIONS, PREPROCESS_FLAGS, Command
from wheelmatrix.shim.config import Role, load
from wheelmatrix.shim.recording import Recording

# These lead projects to the shim, and would mislead the real hipcc.
_HIDDEN_VARIABLES = ("ROCM_PATH", "HIP_PATH")
# A shell reports a death by signal as this plus the signal's number.
_SIGNAL_BASE = 128

_CMAKE_TOOLKIT_PROBE = "__cmake_determine_cuda"


def main(config_file: str, role: Role) -> int:
    """Run the compiler of this role on this process's arguments, and return the exit code."""
    env = {name: value for name, value in os.environ.items() if name not in _HIDDEN_VARIABLES}
    command = Command(load(config_file), role, sys.argv[1:], env)
    rewriting.rewrite(command)
    if _asks_for_toolkit_root(command):
        return _answer_toolkit_root(command)
    if _asks_for_native_archs(command):
        return _answer_native_archs(command)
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
    if command.is_cacheable and placeholders.is_left_to_others(command):
        recording.fields["is_placeholder"] = True
        return placeholders.write_object(command, scratch)
    if command.is_link and (marks := placeholders.marks_in_link(command)):
        recording.fields["is_placeholder"] = True
        return placeholders.write_linked(command, marks, scratch)

    if command.is_cacheable and (outcome := compile_server.compile_object(command, scratch)):
        compiled = outcome.compiled
        compiled.output.show()
        recording.fields["is_python_free"] = outcome.is_python_free
        recording.fields["needs_python"] = outcome.needs_python
        recording.fields["cache"] = "hit" if compiled.is_hit else "miss"
        recording.fields["seconds"] = compiled.seconds
        if not compiled.is_hit:
            recording.add_use_of_torch(object_cache.depfile_of(command, scratch))
            recording.fields["arch_steps"] = compiled.steps.total
            recording.fields["reused_arch_steps"] = compiled.steps.reused
        return compiled.output.code

    link_map = f"{scratch}/map"
    # It comes first, so that a project that asks for a map still gets its own.
    ask_for_map = ["-Xlinker", f"-Map={link_map}"] if command.is_link and not command.is_probe else []
    code = programs.run([*command.compiler, *ask_for_map, *command.args], command.env)
    if code == 0 and not command.is_probe and os.path.isfile(command.output):
        if command.role == "nvcc":
            files.erase_process_id(command.output)
        if command.is_link:
            recording.add_link(link_map)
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
        recording.fields["fails"] = _failures_by_arch(command, scratch)


def _asks_for_toolkit_root(command: Command) -> bool:
    return command.role == "nvcc" and _CMAKE_TOOLKIT_PROBE in command.args


def _answer_toolkit_root(command: Command) -> int:
    """Name the job's made-up toolkit folder as the root. Returns the command's exit code.

    CMake runs ``nvcc -v`` on a file that does not exist, and reads the toolkit's root from the line ``TOP=``.
    It then calls the nvcc below that root. With the real answer that would bypass the shim, and in
    conda-forge's layout it is a link from which nvcc cannot find its own parts.
    """
    output = programs.capture(command.argv, command.env)
    line = f"#$ TOP={command.config.home}/cuda".encode()
    stderr = re.sub(rb"(?m)^#\$ TOP=.*$", line, output.stderr)
    output._replace(stderr=stderr).show()
    return output.code


def _asks_for_native_archs(command: Command) -> bool:
    builds_probe = any("CMakeCUDACompilerABI" in path for path in command.inputs)
    return builds_probe and command.is_link and bool(command.output and command.config.archs)


def _answer_native_archs(command: Command) -> int:
    """Answer ``CUDA_ARCHITECTURES native``. Returns the exit code of the link.

    CMake builds a small program, reads facts about the compiler from its bytes, and runs it to list the
    machine's GPUs. A few lines of shell in front of those bytes list the job's archs, also in a cross build.
    """
    code = programs.run(command.argv, command.env)
    if code == 0:
        numbers = dict.fromkeys(arch.partition("_")[2] for arch in command.config.archs)
        script = f"#!/bin/sh\necho '{';'.join(numbers)}'\nexit\n"
        files.write(command.output, script.encode() + files.read(command.output))
        os.chmod(command.output, 0o755)
    return code


def _failures_by_arch(command: Command, scratch: str) -> dict[str, bool]:
    """Run a failed command again for each arch alone, while its files exist. Returns which archs fail."""
    # sm_80 and compute_80 come from one pass of the compiler, and so are tried together.
    groups: dict[str, list[rewriting.DeviceTarget]] = {}
    for target in rewriting.targets_asked_for(command):
        groups.setdefault(rewriting.virtual_arch(target.arch), []).append(target)

    failures = {}
    for group in groups.values():
        failed = len(groups) == 1 or _fails(command, group, scratch)
        names = [target.arch for target in group]
        sys.stderr.write(f"wheelmatrix: {' '.join(names)} alone: {'fails' if failed else 'builds'}\n")
        failures.update(dict.fromkeys(names, failed))
    return failures


def _fails(command: Command, targets: list[rewriting.DeviceTarget], scratch: str) -> bool:
    args = arguments.without_options(rewriting.with_targets(command, targets), OUTPUT_OPTIONS)
    argv = [*command.compiler, *args, "-o", f"{scratch}/replay"]
    return programs.ask(argv, command.env).code != 0
