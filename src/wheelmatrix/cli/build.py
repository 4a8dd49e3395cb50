"""``wheelmatrix build``."""

import argparse
import os
from pathlib import Path

from wheelmatrix import api
from wheelmatrix.builder import run as builder
from wheelmatrix.builder.promises import ReleaseChecks
from wheelmatrix.builder.request import ENGINES, Request
from wheelmatrix.cli import diff as diff_command
from wheelmatrix.cli import github, options, output, report
from wheelmatrix.cli.progress import Display
from wheelmatrix.planning import planner, shards
from wheelmatrix.planning.model import Plan
from wheelmatrix.release import table
from wheelmatrix.util.errors import InputError

_WHEELHOUSE = "wheelhouse"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.add_matrix_flag(parser)
    add("-o", "--output", type=Path, metavar="DIR", help=f"default: {_WHEELHOUSE}")
    add(
        "--engine", choices=ENGINES, help="overrides the matrix's; auto takes docker, then podman, then local"
    )
    add(
        "--only",
        action="append",
        default=[],
        metavar="GLOB",
        help="a cell, label or job to build (repeatable)",
    )
    add("--shard", metavar="I/N", help="build shard I of N; auto asks GitLab, Slurm or Kubernetes")
    add(
        "--precompile",
        metavar="I/N",
        help="compile share I of N of each job's files into DIR, and make no wheel; auto as for --shard",
    )
    add(
        "--precompiled",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="DIR",
        help="use the objects in these shares",
    )
    add(
        "--save-precompiled",
        type=Path,
        metavar="DIR",
        help="also keep the objects here, for an attempt on another machine",
    )
    add("--skip-unavailable", action="store_true", help="skip the cells that this machine cannot build")
    add("--fail-fast", action="store_true", help="stop at the first failed cell")
    add("--baseline", type=Path, metavar="OLD", help="fail on any loss against this manifest or wheel")
    diff_command.add_accept_flag(parser)
    add("--locked", action="store_true", help="fail if the lock file does not pin everything")
    add("--offline", action="store_true", help="use nothing but the cache")
    add("--shell", metavar="CELL", help="open a shell in this cell's environment, and build nothing")
    output.add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    plan = api.plan(args.file)
    for warning in plan.warnings:
        output.warn(warning)
    _check_precompile_flags(args)
    args.output = args.output or Path(_WHEELHOUSE)
    request = _request(args)
    if args.precompile:
        return _precompile(plan, request, args)
    if args.shell:
        return builder.shell(plan, request, Display())
    with Display() as display:
        manifest, promises = api.build_plan(plan, request, display)

    if args.json:
        output.json(manifest)
    else:
        report.wheels(manifest)
    report.remarks(manifest)
    report.failed(plan, manifest, args.output, display.contexts, _rerun_command(args))
    _report_promises(promises)
    report.total(manifest, args.output)
    if manifest.wheels and github.summary_file():
        github.summarize(table.render(manifest))
    return 1 if manifest.failed or promises.broken else 0


def _check_precompile_flags(args: argparse.Namespace) -> None:
    if args.precompile is None:
        return
    if not args.precompile.strip():
        raise InputError("--precompile is empty", "write I/N, such as 2/4, or auto")
    if not args.output:
        raise InputError("--precompile needs a folder for the share", "pass -o DIR, such as -o shares/1")
    if (args.output / "manifest.json").exists():
        raise InputError(f"{args.output} is a wheelhouse", "give the share a folder of its own with -o")
    for flag in ("shell", "baseline", "save_precompiled"):
        if getattr(args, flag):
            name = flag.replace("_", "-")
            raise InputError(f"--precompile makes no wheel, and does not go with --{name}", "leave one out")


def _precompile(plan: Plan, request: Request, args: argparse.Namespace) -> int:
    with Display() as display:
        precompiled = builder.precompile(plan, request, display)
    if args.json:
        output.json(precompiled)
    for job, sentence in precompiled.failed.items():
        output.error(f"{job}: {sentence}")
        github.annotate(job, sentence)
    output.note(f"share {precompiled.share} is in {args.output}; build with --precompiled and every share")
    return 1 if precompiled.failed else 0


def _request(args: argparse.Namespace) -> Request:
    return Request(
        output=args.output.resolve(),
        engine=args.engine,
        only=(args.shell,) if args.shell else tuple(args.only),
        shard=shards.parse(args.shard, os.environ) if args.shard else None,
        precompile=shards.parse(args.precompile, os.environ, "--precompile") if args.precompile else None,
        precompiled=tuple(args.precompiled),
        save_precompiled=args.save_precompiled,
        skip_unavailable=args.skip_unavailable,
        fail_fast=args.fail_fast,
        locked=args.locked,
        offline=args.offline,
        baseline=args.baseline,
        accepted_losses=tuple(args.accept_loss),
    )


def _report_promises(promises: ReleaseChecks) -> None:
    for sentence in promises.warnings:
        output.warn(sentence)
    if promises.against_baseline:
        diff_command.advise(promises.against_baseline)
    for sentence in promises.broken:
        output.error(sentence)
        github.annotate("wheelmatrix", sentence)


def _rerun_command(args: argparse.Namespace) -> list[str]:
    """This command without its choice of cells, and without the options that have their default."""
    words = ["wheelmatrix", "build"]
    if str(args.file) != planner.DEFAULT_FILE:
        words += ["-f", str(args.file)]
    if str(args.output) != _WHEELHOUSE:
        words += ["-o", str(args.output)]
    if args.engine:
        words += ["--engine", args.engine]
    if args.locked:
        words.append("--locked")
    if args.offline:
        words.append("--offline")
    return words
