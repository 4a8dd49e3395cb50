"""Compiling one source through ccache, and making sure that what it hands out is not stale.

ccache runs in its depend mode, where an object's key covers the headers that the compiler listed. Its other
mode looks at preprocessed text, which shows only one of nvcc's passes. But no list shows a file that has
appeared since, and hides a header. So ``main`` stores a stamp with each object, which holds a digest
of such files, and an object from the cache is used only if that digest is still the same.
"""

import fcntl
import json
import os
import pickle
import re
import sys
import time
from typing import NamedTuple

from wheelmatrix.shim import arguments, files, headers, nvcc_steps, programs, recording, rewriting
from wheelmatrix.shim.command import DEPFILE_FLAGS, DEPFILE_OPTIONS, OUTPUT_OPTIONS, THREADS_OPTIONS, Command
from wheelmatrix.shim.config import Config, load

_SCRATCH_VARIABLE = "WHEELMATRIX_SHIM_SCRATCH"
_STAMP_PREFIX = b"wheelmatrix stamp: "
# The beginnings of the variables that change what a compiler does, and that ccache does not know.
_COMPILER_VARIABLES = (
    *("HIP", "CCC_", "PTXAS_", "OCG_", "CUDAFE_", "INCLUDES", "SYSTEM_INCLUDES"),
    *nvcc_steps.VARIABLES,
)
_HIP_DEVICE_PASS = b"__CLANG_OFFLOAD_BUNDLE____START__ hip"

THREADS_VARIABLE = "WHEELMATRIX_NVCC_THREADS"
"""For how many archs at once each nvcc of this job may compile."""

_POLL_SECONDS = 0.02


class _Request(NamedTuple):
    """What ``main`` needs to know, beyond the command line that ccache gives it."""

    role: str
    is_hip: bool
    source: str
    output: str
    depfile: str
    search: headers.Search
    threads: str
    """The project's own value for nvcc's ``--threads``, or an empty string."""
    note: str | None


class _Stamp(NamedTuple):
    """What is stored with an object. ccache keeps it as the compiler's standard output."""

    header_digest: str = ""
    """The digest of what ``headers`` found."""
    seconds: float = 0
    """The processor time that the compile takes with an empty cache."""
    note: str = ""


class Compiled(NamedTuple):
    """How a compile through the cache ended."""

    output: programs.Output
    is_hit: bool
    seconds: float
    scans: list[headers.Scan]
    """If they were asked for: where it may have looked for headers."""
    steps: nvcc_steps.Summary
    note: str
    """What the caller that had it compiled stored with it."""


class _Attempt(NamedTuple):
    output: programs.Output
    stamp: _Stamp
    was_compiled: bool
    header_digest: str
    """The digest of what ``headers`` finds now."""
    scan: headers.Scan | None = None
    """None after a compile, whose scan ``main`` has left in the scratch folder."""

    def is_usable(self) -> bool:
        if self.was_compiled or self.output.code != 0:
            return True
        return self.stamp.header_digest == self.header_digest


def compile_object(
    command: Command, scratch: str, *, with_scans: bool = False, note: str | None = ""
) -> Compiled | None:
    """Fetch the object, or compile it and store a note with it. Returns None if it is uncacheable.

    With None for the note, it only fetches, and a miss ends like a failed compile.
    """
    (source,) = command.sources
    search = search_of(command, source)
    if search is None:
        return None
    variables = sorted(item for item in command.env.items() if item[0].startswith(_COMPILER_VARIABLES))
    key = [command.config.cache_salt, repr(variables), _host_compiler_report(command)]
    if _names_its_folder(command):
        key.append(files.digest(command.config.root))
    scans = []
    if command.is_hip:
        # clang lists only the headers of the host pass, so the text of all passes joins the key.
        preprocessed = headers.preprocess(command, source)
        if not preprocessed.succeeded or _HIP_DEVICE_PASS not in preprocessed.text:
            return None
        key.append(os.fsdecode(preprocessed.text))
        if with_scans:
            scans.append(headers.examine(command.config, search, preprocessed.files_read))

    depfile = depfile_of(command, scratch)
    threads = arguments.values_of(command.args, THREADS_OPTIONS) if command.role == "nvcc" else []
    own_threads = threads[-1] if threads else ""
    request = _Request(
        command.role, command.is_hip, source, command.output, depfile, search, own_threads, note
    )
    files.write_json(f"{scratch}/request.json", request)

    attempt = _run_ccache(command, request, key, scratch)
    if not attempt.is_usable():
        # The objects for this header digest get a key of their own, so that both kinds stay in the cache.
        key.append(attempt.header_digest)
        attempt = _run_ccache(command, request, key, scratch)
    if not attempt.is_usable():
        attempt = _run_ccache(command, request, key, scratch, recompile=True)

    if with_scans and attempt.output.code == 0:
        scans.append(attempt.scan or pickle.loads(files.read(f"{scratch}/scan.pickle")))
    steps = nvcc_steps.summary(scratch)
    stamp = attempt.stamp
    return Compiled(attempt.output, not attempt.was_compiled, stamp.seconds, scans, steps, stamp.note)


def main(config_file: str) -> int:
    """Compile, and print the object's stamp. ccache starts this in front of the compiler on a miss.

    What is added to the command here is no part of the object's key. So it may differ between jobs, but it
    must not make their objects differ.
    """
    config = load(config_file)
    env = dict(os.environ)
    scratch = env.pop(_SCRATCH_VARIABLE)
    request = _Request(*files.read_json(f"{scratch}/request.json"))
    if request.note is None:
        files.write_json(f"{scratch}/compiled.json", {"code": 1})
        return 1
    search = headers.Search(*request.search)
    argv = sys.argv[1:]
    argv += _flags_for_any_folder(config, request, argv)
    if request.role == "nvcc":
        argv += _flags_for_plain_temporary_names(config, argv, scratch)
    _wait_for_slot(config)
    if request.role == "nvcc":
        argv, env = nvcc_steps.intercept(config, argv, env, scratch)

    started = time.time_ns()
    code = _compile(config, request, argv, env)
    times = os.times()
    saved_seconds = nvcc_steps.summary(scratch).saved_seconds
    seconds = round(times.children_user + times.children_system + saved_seconds, 2)

    if code == 0:
        if request.role == "nvcc":
            files.erase_process_id(request.output)
        files_read = headers.prerequisites(files.read(request.depfile))
        scan = headers.examine(config, search, files_read)
        files.write(f"{scratch}/scan.pickle", pickle.dumps(scan))
        # No digest matches "unsure", so such an object is never taken from the cache.
        header_digest = "unsure" if scan.is_unsure(config, started) else scan.digest(config)
        stamp = _Stamp(header_digest, seconds, request.note)
        sys.stdout.buffer.write(_STAMP_PREFIX + json.dumps(stamp).encode() + b"\n")
    files.write_json(f"{scratch}/compiled.json", {"code": code})
    return 0 if code == 0 else 1


def search_of(command: Command, source: str) -> headers.Search | None:
    """Where the command looks for headers, or None if the compiler does not say."""
    folders = headers.search_folders(command, source)
    if folders is None:
        return None
    forced = arguments.values_of(command.args, headers.FORCED_INCLUDE_OPTIONS)
    defines = [arg for arg in command.args if arg.startswith("-D")]
    return headers.Search(folders, forced, defines + arguments.values_of(command.args, ["-D"]))


def depfile_of(command: Command, scratch: str) -> str:
    """The file that lists a compile's headers, once ``compile_object`` has run."""
    return project_depfile(command) or f"{scratch}/compile.d"


def project_depfile(command: Command) -> str | None:
    """The file in which the project wants the list of headers, if it wants one."""
    if named := arguments.values_of(command.args, DEPFILE_OPTIONS):
        return named[-1]
    if command.has(DEPFILE_FLAGS):
        stem, _ = os.path.splitext(command.output)
        return f"{stem}.d"
    return None


def _run_ccache(
    command: Command, request: _Request, key: list[str], scratch: str, *, recompile: bool = False
) -> _Attempt:
    config = command.config
    env = {name: value for name, value in command.env.items() if not name.startswith("CCACHE_")}
    env.update(config.ccache_env)
    env[_SCRATCH_VARIABLE] = scratch
    env["CCACHE_NAMESPACE"] = files.digest(config.without_root("\0".join(key)))
    env["CCACHE_COMPILERTYPE"] = {"nvcc": "nvcc", "hipcc": "clang"}.get(command.role, "auto")
    # If a header's ctime moves during a compile, ccache fears a new header: it compiles again, uncached.
    # Ours are hard links, and theirs moves whenever their package is installed somewhere else.
    env["CCACHE_SLOPPINESS"] = "include_file_ctime" if is_self_contained(command) else ""
    if recompile:
        env["CCACHE_RECACHE"] = "1"

    # The list must name the system's headers too, which the project's -MMD would leave out.
    args = arguments.without_flags(arguments.without_options(command.args, DEPFILE_OPTIONS), DEPFILE_FLAGS)
    if command.role == "nvcc":
        # Projects set it by the machine's cores, and it does not change the object.
        args = arguments.without_options(args, THREADS_OPTIONS)
        # Nor do the linker's options, whose paths ccache cannot make relative to the job's folder.
        args = arguments.without_options(args, ["-Xlinker", "--linker-options"])
        args = [_with_relative_folder(arg, config) for arg in args]
    output = programs.capture([config.ccache, *command.compiler, *args, "-MD", "-MF", request.depfile], env)
    printed, _, stamp_text = output.stdout.partition(_STAMP_PREFIX)
    stamp = _Stamp(*json.loads(stamp_text.splitlines()[0])) if stamp_text else _Stamp()
    output = output._replace(stdout=printed)

    if report := files.read_json(f"{scratch}/compiled.json"):
        os.unlink(f"{scratch}/compiled.json")  # It says nothing of a later attempt.
        # ccache gives 255 for any signal, and the builder must know which it was.
        output = output._replace(code=report["code"] or output.code)
        return _Attempt(output, stamp, True, stamp.header_digest)
    scan = headers.examine(config, request.search, headers.prerequisites(files.read(request.depfile)))
    return _Attempt(output, stamp, False, scan.digest(config), scan)


def _host_compiler_report(command: Command) -> str:
    """What a host compiler that is not ours says that it runs, with which flags and versions.

    ccache looks only at the program that it starts, which may be a wrapper, and never at the assembler.
    """
    config = command.config
    if command.role not in ("cc", "c++", "nvcc"):
        return ""
    compiler = command.real_compiler("cc" if command.role == "cc" else "c++")
    if config.is_installed(compiler[0]):
        return ""
    kept_answer = f"{config.records}/compiler-{files.digest(repr([compiler, command.env.get('PATH')]))}.json"
    report: str | None = files.read_json(kept_answer)
    if report is None:
        argv = [*compiler, "-v", "-c", "-x", "c", os.devnull, "-o", os.devnull]
        printed = os.fsdecode(programs.ask(argv, command.env).stderr)
        # The working folder, the temporary file and the machine's memory change no object.
        report = re.sub(r"\S+\.s\b|GGC heuristics.*", "", printed.replace(os.getcwd(), ""))
        files.write_json(kept_answer, report)
    return report


def _with_relative_folder(arg: str, config: Config) -> str:
    """ccache makes include folders relative, but not those that nvcc only forwards to the host compiler."""
    if arg.startswith(f"-idirafter{config.home}/"):
        return "-idirafter" + os.path.relpath(arg.removeprefix("-idirafter"))
    return arg


def is_self_contained(command: Command) -> bool:
    """Whether the compiler and the folders that it is told to search are all the job's own, or shared."""
    config = command.config
    searched = [value for name, value in command.env.items() if name.endswith(("CPATH", "_INCLUDE_PATH"))]
    words = arguments.split(" ".join([*command.args, *searched]), ",=:")
    named_paths = [path for path in map(arguments.path_in, words) if path.startswith("/")]
    compilers = [command.compiler[0], command.real_compiler("c++")[0]]
    prefixes = tuple(f"{folder}/" for folder in (config.root, *config.shared_folders))
    return all(f"{path}/".startswith(prefixes) for path in compilers + named_paths)


def _names_its_folder(command: Command) -> bool:
    """Whether the object will hold the path of the job's folder, whatever ``main`` does about it."""
    if not command.config.maps_file_prefix:
        return True
    has_device_line_table = command.has({"-G", "--device-debug", "-lineinfo", "--generate-line-info"})
    return command.role == "nvcc" and (has_device_line_table or rewriting.makes_lto_ir(command))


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


def _compile(config: Config, request: _Request, argv: list[str], env: dict[str, str]) -> int:
    """Run the compiler, and return its exit code. A project's own ``--threads`` stays, if it is above 1."""
    if request.threads not in ("", "1"):
        return programs.run([*argv, f"--threads={request.threads}"], env)

    threads = env.get(THREADS_VARIABLE, "1")
    if request.role == "nvcc" and config.nvcc_takes_threads and threads != "1":
        output = programs.capture([*argv, f"--threads={threads}"], env)
        if output.code == 0:
            output.show()
            return 0
        # With threads, nvcc ends with 255 after any failure. A run without them needs less memory, and its
        # exit code tells a compile that was killed from one that is wrong.
    return programs.run(argv, env)


def _flags_for_any_folder(config: Config, request: _Request, argv: list[str]) -> list[str]:
    """Keep the job's folder out of the object, since jobs in other folders will take it from the cache."""
    flags = []
    source = config.without_root(os.path.abspath(request.source))
    # This covers __FILE__ and debug information.
    prefix_maps = [f"-ffile-prefix-map={config.root}/=/"] if config.root else []
    # The name of the working folder may hold the Python's. nvcc gives its options to a shell.
    folder = os.getcwd()
    steady_folder = recording.CHANGING_PARTS.sub("_", config.without_root(folder))
    if steady_folder != config.without_root(folder) and re.fullmatch(r"[\w./+-]+", folder):
        prefix_maps.append(f"-fdebug-prefix-map={folder}={steady_folder}")
    if config.maps_file_prefix:
        for prefix_map in prefix_maps:
            flags += ["-Xcompiler", prefix_map] if request.role == "nvcc" else [prefix_map]
    # Both GPU compilers digest the source's path into the names of internal symbols.
    if request.role == "nvcc":
        # nvcc splits this option at commas and gives it to a shell, so it gets a digest of the path.
        flags += ["-Xcudafe", f"--orig_src_path_name=/{files.digest(source)}"]
    elif request.is_hip and not any("cuid" in arg for arg in argv):
        options = arguments.without_options(argv[1:], (*OUTPUT_OPTIONS, *DEPFILE_OPTIONS, "-MT", "-MQ"))
        flags.append("-cuid=" + files.digest(config.without_root(" ".join([source, *options])))[:16])
    return flags


def _flags_for_plain_temporary_names(config: Config, argv: list[str], scratch: str) -> list[str]:
    """nvcc's temporary files hold its process id in their names, which debug information repeats."""
    if any(arg.lstrip("-").startswith(("keep", "save-temps")) for arg in argv):
        return []
    flags = ["--keep", "--keep-dir", scratch]
    if config.maps_file_prefix:
        flags += ["-Xcompiler", f"-ffile-prefix-map={scratch}=/tmp"]
    return flags
