"""The entry point: picks the command, and turns errors and signals into exit codes."""

import argparse
import errno
import importlib
import os
import signal
import sys
from collections.abc import Iterable, Sequence

from wheelmatrix.cli import output, signals
from wheelmatrix.util.errors import EXIT_BUG, EXIT_INTERRUPTED, InputError, UnavailableError, WheelmatrixError
from wheelmatrix.version import __version__

# Each is a module here with configure(parser) and run(args), imported only when it is asked for.
COMMANDS = {
    "init": "write a matrix.yaml for a project",
    "plan": "expand and check the matrix, offline",
    "build": "build the wheels and their manifest",
    "smoke": "test wheels at the levels that this machine can run",
    "merge": "join shards and evidence",
    "add": "take wheels built elsewhere, for any OS, into a release",
    "inspect": "list the GPU code in a wheel or library",
    "check": "say whether a wheel runs on a machine, and why not",
    "diff": "show the GPUs, drivers, Pythons and glibc gained and lost",
    "table": "write a Markdown support table from a manifest",
    "slice": "cut a wheel down to some archs",
    "diagnose": "find the cause and the fix in a build or run log",
    "publish": "put a release in a static index, or upload it",
    "yank": "withdraw a release from a static index",
    "select": "choose the best wheel of an index for a machine",
    "install": "install the best wheel of an index",
    "lock": "pin toolchains, images and build requirements",
    "times": "record how long each file took to compile, to divide work evenly",
    "doctor": "say what this machine can build and test",
    "cache": "show and prune the cache",
    "schema": "print the JSON Schema of matrix.yaml or manifest.json",
    "completion": "print a shell completion script",
}
_BAD_PATH = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.ELOOP}


def make_parser(commands: Iterable[str] = COMMANDS) -> argparse.ArgumentParser:
    """The parser, with the options of these commands."""
    parser = argparse.ArgumentParser(
        prog="wheelmatrix",
        description="Build, verify and publish CUDA, ROCm and CPU wheels.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"wheelmatrix {__version__}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in commands:
            module = importlib.import_module(f"wheelmatrix.cli.{name}")
            module.configure(subparser)
            subparser.set_defaults(handler=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        with signals.interruptible():
            args = make_parser(words[:1]).parse_args(words)
            code: int = args.handler(args)
            sys.stdout.flush()
        return code
    except WheelmatrixError as error:
        return _report(error)
    except KeyboardInterrupt:
        output.note("interrupted")
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        return _report(_explain(error))
    except Exception as error:
        if os.environ.get("WHEELMATRIX_DEBUG"):
            raise
        output.error(
            f"a bug in wheelmatrix: {type(error).__name__}: {error}\n"
            "  fix: run again with WHEELMATRIX_DEBUG=1, and report the traceback"
        )
        return EXIT_BUG


def _report(error: WheelmatrixError) -> int:
    output.error(str(error))
    return error.exit_code


def _explain(error: OSError) -> WheelmatrixError:
    cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if error.errno in _BAD_PATH:
        return InputError(cause, "check the path")
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return UnavailableError(cause, f"free some space{_where_to_free(error.filename)}, and run again")
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return UnavailableError(cause, "check its owner and permissions, or choose another place")
    return UnavailableError(cause)


def _where_to_free(file: str | None) -> str:
    from wheelmatrix.util import store

    if file and not os.path.abspath(file).startswith(str(store.cache_dir())):  # noqa: PTH100
        return " on that disk"
    return " (`wheelmatrix cache prune` may help)"
