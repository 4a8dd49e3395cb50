"""The compile itself. ccache starts this in a new process, in front of the compiler, when it has no object.

What is added to the command here is no part of the object's key. So it may differ between jobs, but it must
not make their objects differ.
"""

import fcntl
import json
import os
import sys
import time

from wheelmatrix.shim import arguments, file_io, header_search, objects, preprocessor, programs
from wheelmatrix.shim.command import DEPFILE_OPTIONS, OUTPUT_OPTIONS
from wheelmatrix.shim.config import Config, load
from wheelmatrix.shim.object_cache import SCRATCH_VARIABLE, STAMP_PREFIX, Order, Stamp

THREADS_VARIABLE = "WHEELMATRIX_NVCC_THREADS"
"""For how many archs at once each nvcc of this job may compile."""

_POLL_SECONDS = 0.02


def main(config_file: str) -> int:
    """Run the command in this process's arguments, and print the object's stamp."""
    config = load(config_file)
    env = dict(os.environ)
    scratch = env.pop(SCRATCH_VARIABLE)
    order = Order(*file_io.read_json(f"{scratch}/order.json"))
    search = header_search.Search(*order.search)
    argv = sys.argv[1:]
    argv += _flags_for_any_folder(config, order, argv)
    if order.role == "nvcc":
        argv += _flags_for_plain_temporary_names(config, argv, scratch)
    _wait_for_slot(config)

    started = time.time_ns()
    code = _compile(config, order, argv, env)
    times = os.times()
    seconds = round(times.children_user + times.children_system, 2)

    if code == 0:
        if order.role == "nvcc":
            objects.erase_process_id(order.output)
        files_read = preprocessor.prerequisites(file_io.read(order.depfile))
        findings = header_search.examine(config, search, files_read)
        # No digest matches "unsure", so such an object is never taken from the cache.
        surroundings = "unsure" if findings.is_unsure(config, started) else findings.digest(config)
        sys.stdout.buffer.write(STAMP_PREFIX + json.dumps(Stamp(surroundings, seconds)).encode() + b"\n")
    file_io.write_json(f"{scratch}/compiled.json", {"code": code})
    return 0 if code == 0 else 1


def _wait_for_slot(config: Config) -> None:
    """Keep the job to the ``MAX_JOBS`` compiles that fit its memory, however many its build starts.

    Each slot is a lock file. The lock is held until this process ends, however it ends.
    """
    max_jobs = os.environ.get("MAX_JOBS", "")
    count = int(max_jobs) if max_jobs.isdecimal() else 0
    while count:
        for number in range(count):
            slot = os.open(f"{config.records}/slot-{number}.lock", os.O_RDWR | os.O_CREAT, 0o644)
            try:
                fcntl.flock(slot, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except BlockingIOError:
                os.close(slot)
        time.sleep(_POLL_SECONDS)


def _compile(config: Config, order: Order, argv: list[str], env: dict[str, str]) -> int:
    """Run the compiler, and return its exit code. A project's own ``--threads`` stays, if it is above 1."""
    if order.threads not in ("", "1"):
        return programs.run([*argv, f"--threads={order.threads}"], env)

    threads = env.get(THREADS_VARIABLE, "1")
    if order.role == "nvcc" and config.nvcc_takes_threads and threads != "1":
        output = programs.capture([*argv, f"--threads={threads}"], env)
        if output.code == 0:
            output.show()
            return 0
        # With threads, nvcc ends with 255 after any failure. A run without them needs less memory, and its
        # exit code tells a compile that was killed from one that is wrong.
    return programs.run(argv, env)


def _flags_for_any_folder(config: Config, order: Order, argv: list[str]) -> list[str]:
    """Keep the job's folder out of the object, since jobs in other folders will take it from the cache."""
    flags = []
    source = config.without_root(os.path.abspath(order.source))
    if config.root and config.maps_file_prefix:
        # This covers __FILE__ and debug information.
        prefix_map = f"-ffile-prefix-map={config.root}/=/"
        flags += ["-Xcompiler", prefix_map] if order.role == "nvcc" else [prefix_map]
    # Both GPU compilers digest the source's path into the names of internal symbols.
    if order.role == "nvcc":
        # nvcc splits this option at commas and gives it to a shell, so it gets a digest of the path.
        flags += ["-Xcudafe", f"--orig_src_path_name=/{file_io.digest(source)}"]
    elif order.is_hip and not any("cuid" in arg for arg in argv):
        options = arguments.without_options(argv[1:], (*OUTPUT_OPTIONS, *DEPFILE_OPTIONS, "-MT", "-MQ"))
        flags.append("-cuid=" + file_io.digest(config.without_root(" ".join([source, *options])))[:16])
    return flags


def _flags_for_plain_temporary_names(config: Config, argv: list[str], scratch: str) -> list[str]:
    """nvcc's temporary files hold its process id in their names, which debug information repeats."""
    if any(arg.lstrip("-").startswith(("keep", "save-temps")) for arg in argv):
        return []
    flags = ["--keep", "--keep-dir", scratch]
    if config.maps_file_prefix:
        flags += ["-Xcompiler", f"-ffile-prefix-map={scratch}=/tmp"]
    return flags
