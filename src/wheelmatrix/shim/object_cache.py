"""Compiling one source through ccache, and making sure that what it hands out is not stale.

ccache runs in its depend mode, where an object's key covers the headers that the compiler listed. Its other
mode looks at preprocessed text, which shows only one of nvcc's passes. But no list shows a file that has
appeared since, and hides a header. So ``cache_miss`` stores a stamp with each object, which holds a digest
of such files, and an object from the cache is used only if that digest is still the same.
"""

import json
import os
import re
from typing import NamedTuple

from wheelmatrix.shim import arguments, file_io, gpu_targets, header_search, places, preprocessor, programs
from wheelmatrix.shim.command import DEPFILE_FLAGS, DEPFILE_OPTIONS, THREADS_OPTIONS, Command
from wheelmatrix.shim.config import Config

SCRATCH_VARIABLE = "WHEELMATRIX_SHIM_SCRATCH"
STAMP_PREFIX = b"wheelmatrix stamp: "
# The beginnings of the variables that change what a compiler does, and that ccache does not know.
_COMPILER_VARIABLES = ("HIP", "CCC_", "PTXAS_", "CUDAFE_", "NVVM_", "INCLUDES", "SYSTEM_INCLUDES")
_HIP_DEVICE_PASS = b"__CLANG_OFFLOAD_BUNDLE____START__ hip"


class Order(NamedTuple):
    """What ``cache_miss`` needs to know, beyond the command line that ccache gives it."""

    role: str
    is_hip: bool
    source: str
    output: str
    depfile: str
    search: header_search.Search
    threads: str
    """The project's own value for nvcc's ``--threads``, or an empty string."""


class Stamp(NamedTuple):
    """What is stored with an object. ccache keeps it as the compiler's standard output."""

    surroundings: str = ""
    """The digest of what ``header_search`` found."""
    seconds: float = 0
    """The processor time that the compile took."""


class Compiled(NamedTuple):
    """How a compile through the cache ended."""

    output: programs.Output
    is_hit: bool
    seconds: float
    findings: list[header_search.Findings]
    """If they were asked for: where it may have looked for headers."""


class _Attempt(NamedTuple):
    output: programs.Output
    stamp: Stamp
    was_compiled: bool
    surroundings: str
    """The digest of what ``header_search`` finds now."""
    findings: header_search.Findings | None = None

    def is_usable(self) -> bool:
        if self.was_compiled or self.output.code != 0:
            return True
        return self.stamp.surroundings == self.surroundings


def search_of(command: Command, source: str) -> header_search.Search | None:
    """Where the command looks for headers, or None if the compiler does not say."""
    folders = preprocessor.search_folders(command, source)
    if folders is None:
        return None
    forced = arguments.values_of(command.args, preprocessor.FORCED_INCLUDE_OPTIONS)
    defines = [arg for arg in command.args if arg.startswith("-D")]
    return header_search.Search(folders, forced, defines + arguments.values_of(command.args, ["-D"]))


def compile_object(command: Command, scratch: str, *, with_findings: bool = False) -> Compiled | None:
    """Fetch the object, or compile it. Returns None if it is uncacheable."""
    (source,) = command.sources
    search = search_of(command, source)
    if search is None:
        return None
    variables = sorted(item for item in command.env.items() if item[0].startswith(_COMPILER_VARIABLES))
    key = [command.config.cache_salt, repr(variables), _host_compiler_report(command)]
    if _names_its_folder(command):
        key.append(file_io.digest(command.config.root))
    findings = []
    if command.is_hip:
        # clang lists only the headers of the host pass, so the text of all passes joins the key.
        preprocessed = preprocessor.preprocess(command, source)
        if not preprocessed.succeeded or _HIP_DEVICE_PASS not in preprocessed.text:
            return None
        key.append(os.fsdecode(preprocessed.text))
        if with_findings:
            findings.append(header_search.examine(command.config, search, preprocessed.files_read))

    depfile = project_depfile(command) or f"{scratch}/compile.d"
    threads = arguments.values_of(command.args, THREADS_OPTIONS) if command.role == "nvcc" else []
    own_threads = threads[-1] if threads else ""
    order = Order(command.role, command.is_hip, source, command.output, depfile, search, own_threads)
    file_io.write_json(f"{scratch}/order.json", order)

    attempt = _run_ccache(command, order, key, scratch)
    if not attempt.is_usable():
        # The objects for these surroundings get a key of their own, so that both kinds stay in the cache.
        key.append(attempt.surroundings)
        attempt = _run_ccache(command, order, key, scratch)
    if not attempt.is_usable():
        attempt = _run_ccache(command, order, key, scratch, recompile=True)

    if with_findings and attempt.output.code == 0:
        findings.append(attempt.findings or _examine(command.config, order))
    return Compiled(attempt.output, not attempt.was_compiled, attempt.stamp.seconds, findings)


def project_depfile(command: Command) -> str | None:
    """The file in which the project wants the list of headers, if it wants one."""
    if named := arguments.values_of(command.args, DEPFILE_OPTIONS):
        return named[-1]
    if command.has(DEPFILE_FLAGS):
        stem, _ = os.path.splitext(command.output)
        return f"{stem}.d"
    return None


def _run_ccache(
    command: Command, order: Order, key: list[str], scratch: str, *, recompile: bool = False
) -> _Attempt:
    config = command.config
    env = {name: value for name, value in command.env.items() if not name.startswith("CCACHE_")}
    env.update(config.ccache_env)
    env[SCRATCH_VARIABLE] = scratch
    env["CCACHE_NAMESPACE"] = file_io.digest(config.without_root("\0".join(key)))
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
    output = programs.capture([config.ccache, *command.compiler, *args, "-MD", "-MF", order.depfile], env)
    printed, _, stamp_text = output.stdout.partition(STAMP_PREFIX)
    stamp = Stamp(*json.loads(stamp_text.splitlines()[0])) if stamp_text else Stamp()
    output = output._replace(stdout=printed)

    if report := file_io.read_json(f"{scratch}/compiled.json"):
        os.unlink(f"{scratch}/compiled.json")  # It says nothing of a later attempt.
        # ccache gives 255 for any signal, and the builder must know which it was.
        output = output._replace(code=report["code"] or output.code)
        return _Attempt(output, stamp, True, stamp.surroundings)
    findings = _examine(config, order)
    return _Attempt(output, stamp, False, findings.digest(config), findings)


def _examine(config: Config, order: Order) -> header_search.Findings:
    files_read = preprocessor.prerequisites(file_io.read(order.depfile))
    return header_search.examine(config, order.search, files_read)


def _host_compiler_report(command: Command) -> str:
    """What a host compiler that is not ours says that it runs, with which flags and versions.

    ccache looks only at the program that it starts, which may be a wrapper, and never at the assembler.
    """
    config = command.config
    if command.role not in ("cc", "c++", "nvcc"):
        return ""
    compiler = command.real_compiler("cc" if command.role == "cc" else "c++")
    if places.is_installed(config, compiler[0]):
        return ""
    kept_answer = (
        f"{config.records}/compiler-{file_io.digest(repr([compiler, command.env.get('PATH')]))}.json"
    )
    report: str | None = file_io.read_json(kept_answer)
    if report is None:
        argv = [*compiler, "-v", "-c", "-x", "c", os.devnull, "-o", os.devnull]
        printed = os.fsdecode(programs.ask(argv, command.env).stderr)
        # The working folder, the temporary file and the machine's memory change no object.
        report = re.sub(r"\S+\.s\b|GGC heuristics.*", "", printed.replace(os.getcwd(), ""))
        file_io.write_json(kept_answer, report)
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
    """Whether the object will hold the path of the job's folder, whatever ``cache_miss`` does about it."""
    if not command.config.maps_file_prefix:
        return True
    has_device_line_table = command.has({"-G", "--device-debug", "-lineinfo", "--generate-line-info"})
    return command.role == "nvcc" and (has_device_line_table or gpu_targets.makes_lto_ir(command))
