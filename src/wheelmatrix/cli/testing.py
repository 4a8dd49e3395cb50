"""``smoke``: testing a folder of wheels at the levels that this machine can run."""

import argparse
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from wheelmatrix import api
from wheelmatrix.cli import options, output
from wheelmatrix.config.settings import CpuLevel
from wheelmatrix.release import files
from wheelmatrix.release.model import LEVELS, Evidence
from wheelmatrix.util import text
from wheelmatrix.util.errors import InputError
from wheelmatrix.util.versions import PythonVersion
from wheelmatrix.verify import smoke_run
from wheelmatrix.verify.smoke_run import Request


def configure_smoke(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "folder",
        nargs="?",
        type=Path,
        default=Path("wheelhouse"),
        metavar="DIR",
        help="the wheels' folder (default: wheelhouse), or one wheel",
    )
    add(
        "-f",
        "--file",
        type=Path,
        help="take the commands from this matrix (default: matrix.yaml, if it exists)",
    )
    add("--only", action="append", default=[], metavar="GLOB", help="only wheels whose file or cell matches")
    add("--level", action="append", choices=LEVELS, help="run only this level; may be repeated")
    add(
        "--require",
        action="append",
        default=[],
        choices=LEVELS,
        help="fail if this level cannot run; may be repeated",
    )
    add(
        "--forget",
        action="append",
        default=[],
        choices=LEVELS[1:],
        help="drop this level's earlier results, failures too; may be repeated",
    )
    add("--import", action="append", dest="imports", metavar="MODULE", help="replaces smoke.import")
    add("--optional", action="append", metavar="GLOB", help="replaces smoke.optional")
    add("--run", metavar="COMMAND", help="replaces smoke.run, the command that needs no GPU")
    add("--gpu-run", metavar="COMMAND", help="replaces smoke.gpu, the command for the GPU")
    add("--timeout", type=_seconds, metavar="SECONDS", help="the time limit of each test (default: 300)")
    add("--python", type=_python, metavar="VERSION", help="test with this Python, such as 3.12")
    add("--cpu-level", choices=get_args(CpuLevel), default="", help="for wheels that something else built")
    place = parser.add_mutually_exclusive_group()
    place.add_argument(
        "--system-site-packages",
        action="store_true",
        help="use the packages that are installed here, such as torch",
    )
    place.add_argument(
        "--image", help="test in a container of this image, which is given the GPU; replaces smoke.images"
    )
    add("--engine", choices=("auto", "docker", "podman"), default="auto", help="what runs the images")
    add("--junit", type=Path, metavar="FILE", help="also write the results as JUnit XML")
    add("-v", "--verbose", action="store_true", help="say what is run and why, and show the tests' output")
    options.add_json_flag(parser)


def run_smoke(args: argparse.Namespace) -> int:
    def log(lines: str) -> None:
        if args.verbose:
            output.note(lines.rstrip("\n"))

    request = _request(args)
    listener = smoke_run.Listener(output.note, output.warn, log)
    folder, report = api.smoke(
        args.folder,
        request,
        listener,
        matrix=args.file,
        image=args.image,
        engine=args.engine,
        junit=args.junit,
    )
    if args.json:
        output.json(files.read(folder))
    else:
        _show_table(report, request.levels)
    _explain(report)
    return 1 if report.failing else 0


def _request(args: argparse.Namespace) -> Request:
    levels = [level for level in LEVELS if level in (args.level or LEVELS)]
    left_out = sorted(set(args.require) - set(levels))
    if left_out:
        raise InputError(
            f"--require {left_out[0]} names a level that --level leaves out", "add it to --level"
        )

    return Request(
        only=args.only,
        levels=levels,
        required=args.require,
        forgotten=args.forget,
        smoke=_smoke_overrides(args),
        python=args.python,
        cpu_level=args.cpu_level,
        system_site=args.system_site_packages,
        engine=args.engine,
    )


def _smoke_overrides(args: argparse.Namespace) -> dict[str, Any]:
    """The keys of ``smoke:`` that flags replace."""
    flags = {
        "imports": args.imports and tuple(args.imports),
        "optional": args.optional and tuple(args.optional),
        "run": args.run,
        "gpu": args.gpu_run,
        "timeout": args.timeout,
        "images": () if args.system_site_packages or args.image == "" else None,
    }
    return {key: value for key, value in flags.items() if value is not None}


def _show_table(report: smoke_run.Report, levels: Sequence[str]) -> None:
    reported = {result.level for results in report.results.values() for result in results}
    levels = [level for level in levels if level in reported]
    rows = []
    for wheel, results in report.results.items():
        row = [wheel]
        for level in levels:
            row.append(", ".join(_status(result) for result in results if result.level == level))
        rows.append(row)
    output.table(["wheel", *levels], rows)


def _status(result: Evidence) -> str:
    place = ", ".join(filter(None, [result.gpu_arch, result.image]))
    return f"{result.status} ({place})" if place else result.status


def _explain(report: smoke_run.Report) -> None:
    """Give each reason once: first those for which a level did not run, and then the failures."""
    notes = defaultdict(list)
    errors = defaultdict(list)
    for wheel, results in report.results.items():
        for result in results:
            reason = result.reason.replace("\n", "\n  ")
            test = f"{result.level} in {result.image}" if result.image else result.level
            if result.status == "failed":
                errors[f"{test} failed: {reason}"].append(wheel)
            elif result in report.failing:
                errors[f"{test} is required but did not run: {reason}"].append(wheel)
            elif result.status == "not-run":
                notes[f"{test} did not run: {reason}"].append(wheel)

    for message, wheels in notes.items():
        output.note(f"{text.plural(len(wheels), 'wheel')}: {message}")
    for message, wheels in errors.items():
        output.error(f"{', '.join(wheels)}: {message}")


def _seconds(word: str) -> float:
    if not re.fullmatch(r"\d+(\.\d+)?", word) or float(word) == 0:
        raise argparse.ArgumentTypeError(f"{word!r} is not a number of seconds above 0")
    return float(word)


def _python(word: str) -> PythonVersion:
    if not re.fullmatch(r"3\.\d{1,2}t?", word):
        raise argparse.ArgumentTypeError(f"{word!r} is not a version such as 3.12 or 3.14t")
    return PythonVersion.parse(word)
