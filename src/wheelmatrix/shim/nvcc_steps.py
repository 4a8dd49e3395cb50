"""Caching the two steps that nvcc runs for each arch, so that one more arch does not compile the others.

cicc turns preprocessed text into PTX, and ptxas turns PTX into machine code. nvcc still drives the compile,
but finds ``main`` under both names. A step's key holds its program, arguments and variables, and the bytes
of its input files. It leaves out the files' names, which change with the list of archs.
"""

import glob
import json
import marshal
import os
import re
import shutil
import signal
import sys
from typing import NamedTuple

from wheelmatrix.shim import arguments, blobs, files, programs
from wheelmatrix.shim.config import Config, load

PROGRAMS = ("cicc", "ptxas")
LAUNCHERS = "shim/nvcc-steps"
"""In the job's home: the folder in which nvcc finds ``main``."""
VARIABLES = ("EDG_", "LIBNVVM_", "LLVM_OVERRIDE", "NVVM", "NV_NVVM", "USR_INCLUDE")
"""The beginnings of the variables that change what those programs make."""

_SCRATCH_VARIABLE = "WHEELMATRIX_NVCC_SCRATCH"
_PROFILE_VARIABLE = re.compile(r"^#\$ (\w+)=(.*)\n", re.MULTILINE)

# cicc writes these two files, and no later step reads them.
_UNUSED_OUTPUT_OPTIONS = ("--gen_c_file_name", "--gen_device_file_name")
# cicc puts these names into its output, and opens no such file.
_NAME_OPTIONS = ("--orig_src_file_name", "--orig_src_path_name", "--include_file_name")
_PLAIN_ARGUMENT = re.compile(r"[\w+=,-]+")
# With these, a step looks at the original sources, or writes the paths of its own files into its output.
_DEBUG_ARGUMENT = re.compile(r"^-g$|debug|\bline-?info|show-src")


class Summary(NamedTuple):
    """What became of a compile's steps."""

    total: int
    reused: int
    saved_seconds: float
    """The processor time that the reused steps took when they ran."""


class _Step(NamedTuple):
    """The files of one call of cicc or ptxas, and its other arguments."""

    options: list[str]
    inputs: list[str]
    """The first is the source."""
    outputs: list[str]
    """The first is the PTX or the machine code."""


def intercept(
    config: Config, argv: list[str], env: dict[str, str], scratch: str
) -> tuple[list[str], dict[str, str]]:
    """An nvcc command and its variables, changed so that its steps are cached. If in doubt, unchanged.

    nvcc's profile puts the toolkit first on its search path. So nvcc gets the profile's variables from us.
    """
    if scratch not in argv:
        return argv, env  # The project keeps nvcc's files, and so wants them all.
    listing = programs.dry_run(argv, env, is_nvcc=True)
    profile = dict(_PROFILE_VARIABLE.findall(listing))
    search_path = profile.get("PATH", "")
    cicc = shutil.which("cicc", path=profile.get("CICC_PATH", search_path))
    ptxas = shutil.which("ptxas", path=search_path)
    if not cicc or not ptxas:
        return argv, env

    launchers = f"{config.home}/{LAUNCHERS}"
    new_argv = [*argv, "--dont-use-profile"]
    new_env = env | profile | {"PATH": f"{launchers}:{search_path}", "CICC_PATH": launchers}
    new_env[_SCRATCH_VARIABLE] = scratch
    new_listing = programs.dry_run(new_argv, new_env, is_nvcc=True)
    if _PROFILE_VARIABLE.sub("", new_listing) != _PROFILE_VARIABLE.sub("", listing):
        return argv, env

    libdevice = sorted(glob.glob(glob.escape(profile.get("NVVMIR_LIBRARY_DIR", os.devnull)) + "/*"))
    toolkit = [_digest_once(config, path) for path in (cicc, ptxas, *libdevice)]
    files.write_json(f"{scratch}/toolkit.json", {"cicc": cicc, "ptxas": ptxas, "digests": toolkit})
    return new_argv, new_env


def summary(scratch: str) -> Summary:
    # After a failure with threads, nvcc runs again. What counts is the first run of each step.
    first_runs = dict(map(json.loads, reversed(files.read(f"{scratch}/steps.log").splitlines())))
    saved = [seconds for seconds in first_runs.values() if seconds is not None]
    return Summary(len(first_runs), len(saved), sum(saved))


def main(config_file: str, program: str) -> int:
    """Stand in for cicc or ptxas, and end as it does."""
    config = load(config_file)
    scratch = os.environ[_SCRATCH_VARIABLE]
    toolkit = files.read_json(f"{scratch}/toolkit.json")
    args = sys.argv[1:]
    step = _parse(args, scratch)
    if step is None:
        _log(scratch, args)
        os.execv(toolkit[program], [toolkit[program], *args])

    # The key leaves the job's folder out, and so must all that the program is given.
    args = [arg if arg.startswith(scratch) else config.without_root(arg) for arg in args]
    if program == "cicc":
        _remove_root_from_line_markers(config, step.inputs[0])
    variables = sorted(item for item in os.environ.items() if item[0].startswith(VARIABLES))
    contents = [files.digest(files.read(path)) for path in step.inputs]
    key = config.without_root(repr([program, toolkit["digests"], step.options, variables, contents]))

    if entry := blobs.get(config, key):
        _log(scratch, args, saved_seconds=_restore(step, entry))
        return 0

    _log(scratch, args)
    output = programs.capture([toolkit[program], *args], dict(os.environ))
    output.show()
    if output.code < 0:
        # nvcc must see the signal, since that tells a step that was killed from one that is wrong.
        if -output.code != signal.SIGKILL:
            signal.signal(-output.code, signal.SIG_DFL)
        signal.raise_signal(-output.code)
    # If an argument has come to name a file, the step has an output that we do not know.
    if output.code == 0 and _parse(args, scratch) and (entry := _entry(step, output, scratch)):
        blobs.put(config, key, entry)
    return output.code


def _parse(args: list[str], scratch: str) -> _Step | None:
    """Returns None if the step may read or write any other files than the usual ones."""
    rest, outputs = arguments.take(args, ["-o"])
    rest, stub = arguments.take(rest, ["--stub_file_name"])
    rest, module_id = arguments.take(rest, ["--module_id_file_name"])
    rest = arguments.without_options(rest, _UNUSED_OUTPUT_OPTIONS)
    sources = [arg for arg in rest if arg.startswith(f"{scratch}/")]
    options = [arg for arg in rest if arg not in sources]
    if len(sources) != 1 or len(outputs) != 1 or not sources[0].endswith((".ii", ".ptx")):
        return None

    for arg in arguments.without_options(options, _NAME_OPTIONS):
        names_a_file = any(os.path.isfile(word) for word in arguments.split(arg, "=,"))
        if names_a_file or not _PLAIN_ARGUMENT.fullmatch(arg) or _DEBUG_ARGUMENT.search(arg):
            return None
    if "--gen_module_id_file" in options:
        return _Step(options, sources, outputs + stub + module_id)
    return _Step(options, sources + module_id, outputs + stub)


def _remove_root_from_line_markers(config: Config, source: str) -> None:
    """Make the text the same for jobs in any folder, as ``-ffile-prefix-map`` does for the host's code."""
    if config.root and config.maps_file_prefix:
        marker = rb'(\n# \d+ ")' + re.escape(os.fsencode(config.root)) + b"/"
        files.write(source, re.sub(marker, rb"\1/", b"\n" + files.read(source))[1:])


def _entry(step: _Step, output: programs.Output, scratch: str) -> bytes | None:
    """What to keep of a step that has just run. None if it would not fit files of other names."""
    code, *texts = map(files.read, step.outputs)
    texts = [output.stdout, output.stderr, *texts]
    for spelled, mark in _marks(step):
        texts = [text.replace(spelled, mark) for text in texts]
    for path in (scratch, *step.inputs, *step.outputs):
        name = os.fsencode(os.path.basename(path))
        if any(name in part for part in (code, *texts)):
            return None
    times = os.times()
    return marshal.dumps([times.children_user + times.children_system, code, *texts])


def _restore(step: _Step, entry: bytes) -> float:
    """Write a step's files and show its warnings. Returns the seconds that it took when it ran."""
    seconds, code, *texts = marshal.loads(entry)
    for spelled, mark in _marks(step):
        texts = [text.replace(mark, spelled) for text in texts]
    stdout, stderr, *others = texts
    for output, contents in zip(step.outputs, [code, *others], strict=True):
        files.write(output, contents)
    programs.Output(0, stdout, stderr).show()
    return float(seconds)


def _marks(step: _Step) -> list[tuple[bytes, bytes]]:
    """Each file's path, and what stands for it in the cache. Warnings and cicc's host stub name them."""
    paths = [*step.inputs, *step.outputs]
    return [(os.fsencode(path), b"\0%d\0" % number) for number, path in enumerate(paths)]


def _log(scratch: str, args: list[str], saved_seconds: float | None = None) -> None:
    files.append_json(f"{scratch}/steps.log", [files.digest(repr(args)), saved_seconds])


def _digest_once(config: Config, path: str) -> str:
    """A file's digest, which the job keeps while the file is unchanged. cicc has about 100 MB."""
    status = os.stat(path)
    identity = files.digest(repr([path, status.st_ino, status.st_size, status.st_ctime_ns]))
    kept_answer = f"{config.records}/digest-{identity}.json"
    digest: str | None = files.read_json(kept_answer)
    if digest is None:
        digest = files.digest(files.read(path))
        files.write_json(kept_answer, digest)
    return digest
