"""``plan`` and ``times``: the commands that read a matrix and build nothing."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import msgspec
import yaml

from wheelmatrix import api
from wheelmatrix.advice import build_time
from wheelmatrix.ci import pipelines
from wheelmatrix.cli import options, output
from wheelmatrix.planning import shards, toolchain_rules
from wheelmatrix.planning.model import Cell, Compile, Plan
from wheelmatrix.util.errors import InputError
from wheelmatrix.util.text import duration, hide_logins, plural

_SLOWEST_FILES = 10


def configure_plan(parser: argparse.ArgumentParser) -> None:
    options.add_matrix_flag(parser)
    options.add_choice_flags(parser)
    options.add_json_flag(parser)
    ci = parser.add_argument_group("pipelines")
    ci.add_argument(
        "--format",
        choices=("github", "gitlab", "slurm"),
        help="print a job matrix, a child pipeline or the tasks of an array",
    )
    ci.add_argument(
        "--shards",
        type=int,
        metavar="N",
        help="how many build runners there are; with more than jobs, they precompile "
        f"(default: one for each job, up to {pipelines.DEFAULT_SHARDS})",
    )
    ci.add_argument(
        "--runner",
        action="append",
        default=[],
        metavar="PLATFORM=LABELS",
        help="the runner that builds for a platform, as labels joined by commas",
    )
    ci.add_argument(
        "--gpu-runner", action="append", default=[], metavar="LABELS", help="a runner for smoke; repeatable"
    )


def run_plan(args: argparse.Namespace) -> int:
    plan = api.plan(args.file)
    for warning in plan.warnings:
        output.warn(warning)
    if args.only or args.missing_from is not None or args.release:
        plan = _chosen_part(plan, args)
    if args.format in ("github", "gitlab"):
        for warning in pipelines.warnings_about_runners(plan, args.format, _runners(args.runner)):
            output.warn(warning)
    if args.format == "github":
        output.data(json.dumps(pipelines.github(plan, args.shards, _runners(args.runner), args.gpu_runner)))
    elif args.format == "gitlab":
        pipeline = pipelines.gitlab(
            plan, str(args.file), args.shards, _runners(args.runner), args.gpu_runner, _choice(args)
        )
        output.data(json.dumps(pipeline) if args.json else yaml.safe_dump(pipeline, sort_keys=False).rstrip())
    elif args.format == "slurm":
        output.data(pipelines.slurm(plan, args.shards))
    elif args.json:
        output.json(_as_json(plan))
    else:
        _show_plan(plan)
    return 0


def _chosen_part(plan: Plan, args: argparse.Namespace) -> Plan:
    """The plan with only the cells and jobs that ``build`` would run with the same flags."""
    from wheelmatrix.builder import request as requests  # These are slow to import.
    from wheelmatrix.builder import siblings
    from wheelmatrix.cli.progress import Display

    request = requests.Request.from_options({**vars(args), "output": "wheelhouse"})
    with Display() as display:
        jobs = requests.select(plan, api.with_published(plan, request, display), siblings.graph_of(plan))
    chosen = {cell.id for job in jobs for cell in job.cells}
    return msgspec.structs.replace(
        plan, jobs=jobs, cells=tuple(cell for cell in plan.cells if cell.id in chosen)
    )


def _choice(args: argparse.Namespace) -> list[str]:
    flags = [f"--only={glob}" for glob in args.only]
    if args.missing_from:
        if hide_logins(args.missing_from) != args.missing_from:
            raise InputError("a pipeline would show the login of --missing-from", "put it in ~/.netrc")
        flags.append(f"--missing-from={args.missing_from}")
    if args.release:
        flags.append(f"--release={args.release}")
    return flags


def _runners(pairs: Sequence[str]) -> dict[str, str]:
    runners = {}
    for pair in pairs:
        platform, _, labels = pair.partition("=")
        if platform not in pipelines.GITHUB_RUNNERS or not labels:
            raise InputError(f"--runner {pair} is not PLATFORM=LABELS", "write x86_64=LABEL or aarch64=LABEL")
        runners[platform] = labels
    return runners


def _as_json(plan: Plan) -> dict[str, object]:
    return {
        "digest": plan.digest,
        "cells": [_cell(cell) for cell in plan.cells],
        "jobs": [_job(job) for job in plan.jobs],
        "compiles_saved": len(plan.cells) - len(plan.jobs),
        "supports": plan.supports,
        "warnings": plan.warnings,
    }


def _job(job: Compile) -> dict[str, object]:
    return {"id": job.id, "archs": job.archs, "cells": [cell.id for cell in job.cells], "reason": job.reason}


def _cell(cell: Cell) -> dict[str, object]:
    """Without its settings, which may hold secrets."""
    return {
        "id": cell.id,
        "label": cell.label,
        "python": cell.python,
        "platform": cell.platform,
        "toolkit": str(cell.toolkit),
        "toolchain": toolchain_rules.on_plain_machine(cell),
        "prefers_installed": cell.options.toolchain == "auto",
        "runtime": cell.options.runtime,
        "package": hide_logins(cell.options.package),
        "torch": cell.torch,
        "torch_build": cell.chosen_torch_build.name if cell.torch else "",
        "feature": cell.feature,
        "cpu_level": cell.cpu_level,
        "arch_set": cell.arch_set,
        "archs": cell.archs,
        "job": cell.job,
    }


def _toolchains(cell: Cell) -> str:
    """The toolchains that a build tries, in order."""
    toolchain = toolchain_rules.on_plain_machine(cell)
    if cell.options.toolchain == "auto" and toolchain != "system":
        return f"system, else {toolchain}"
    return toolchain


def _show_plan(plan: Plan) -> None:
    if not plan.cells:
        output.result("nothing is missing")
        return
    job_numbers = {job.id: str(number) for number, job in enumerate(plan.jobs, 1)}
    rows = []
    for cell in plan.cells:
        job_number = job_numbers[cell.job]
        archs = " ".join(cell.archs)
        rows.append((cell.id, str(cell.toolkit), _toolchains(cell), cell.python, job_number, archs))
    output.table(("cell", "toolkit", "toolchain", "python", "job", "archs"), rows)
    output.result()

    explanations = []
    for job in plan.jobs:
        if job.reason:
            arch_sets = " + ".join(cell.arch_set or cell.label for cell in job.cells)
            explanations.append(f"{arch_sets} is compiled apart: {job.reason}")
    # The same sets are apart for the same reason with every toolkit and Python.
    for explanation in dict.fromkeys(explanations):
        output.result(explanation)

    cells, jobs = len(plan.cells), len(plan.jobs)
    saved = plural(cells - jobs, "compile")
    output.result(f"{plural(cells, 'cell')} in {plural(jobs, 'job')}; slicing saves {saved}")


def configure_times(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="DIR", help="a wheelhouse, or a share of --precompile"
    )
    options.add_matrix_flag(parser)
    options.add_json_flag(parser)
    parser.add_argument(
        "-v", "--verbose", action="store_true", help=f"list every file, and not the {_SLOWEST_FILES} slowest"
    )


def run_times(args: argparse.Namespace) -> int:
    plan = api.plan(args.file)
    recorded = shards.times_in_logs(args.folders)
    path, count = shards.record_times(plan, recorded, args.folders)
    # A wheelhouse keeps the logs of jobs that the matrix no longer has.
    planned = {shards.timing_key(job) for job in plan.jobs}
    report = build_time.report([times for times in recorded if planned & times.seconds.keys()])
    if args.json:
        output.json({"written": path, **msgspec.structs.asdict(report)})
        return 0

    shown = report.files if args.verbose else report.files[:_SLOWEST_FILES]
    rows = []
    for file in shown:
        rows.append(
            (file.file, duration(file.longest), str(file.compiled), str(file.reused), duration(file.spent))
        )
    output.table(("file", "longest", "compiled", "reused", "spent"), rows)
    if len(shown) < len(report.files):
        output.result(f"and {len(report.files) - len(shown)} more, which -v lists")
    output.result()
    if report.summary:
        output.result(report.summary)
    for advice in report.advice:
        output.result(f"hint: {advice}")
    output.result(f"wrote the times of {plural(count, 'compile')} to {path}; commit it beside the matrix")
    return 0
