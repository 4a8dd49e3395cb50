"""The compile itself. ccache starts this in a new process, in front of the compiler, when it has no object.

What is added to the command here is no part of the object's key. So it may differ between jobs, but it must
not make their objects differ.
"""

import json
import os
import sys
import time

from wheelmatrix.shim import (
    arguments,
    cores,
    device_tools,
    file_io,
    header_search,
    objects,
    preprocessor,
    programs,
)
from wheelmatrix.shim.command import DEPFILE_OPTIONS, OUTPUT_OPTIONS
from wheelmatrix.shim.config import Config, load
from wheelmatrix.shim.object_cache import SCRATCH_VARIABLE, STAMP_PREFIX, Order, Stamp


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
    cores.take(config.records)

    started = time.time_ns()
    code = _compile(config, order, argv, env, scratch)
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


def _compile(config: Config, order: Order, argv: list[str], env: dict[str, str], scratch: str) -> int:
    """Compile, with idle cores if there are any. Returns the exit code."""
    if order.threads not in ("", "1"):
        argv = [*argv, f"--threads={order.threads}"]
    elif order.role == "nvcc" and config.nvcc_takes_threads:
        threads = min(order.archs, cores.total())
        # After a failure with our tools in place, plain nvcc says whose fault it is.
        if threads > 1 and device_tools.compile_in_steps(config, argv, env, scratch, threads):
            return 0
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
