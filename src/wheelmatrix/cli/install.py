"""``wheelmatrix install``."""

import argparse
import posixpath
import shlex

import msgspec

from wheelmatrix.cli import output, select
from wheelmatrix.publish.client import installer, selection
from wheelmatrix.publish.client.selection import Index
from wheelmatrix.util.errors import InputError
from wheelmatrix.wheel import names


def configure(parser: argparse.ArgumentParser) -> None:
    select.configure(parser)
    parser.add_argument(
        "--installer",
        choices=("pip", "uv"),
        default="",
        help="default: pip if the environment has it, else uv",
    )
    parser.add_argument("--dry-run", action="store_true", help="print the command, and install nothing")


def run(args: argparse.Namespace) -> int:
    index = Index(args.index)
    python = select.interpreter(args)
    chosen = select.select(args, index, python)
    if not names.parse(chosen.file).supports(python.version):
        raise InputError(
            f"{chosen.file} is not for {python.program}, which is Python {python.version}",
            "give --python the path of the interpreter to install for",
        )
    output.note(select.summary(chosen))

    wanted = selection.requirement(args.name)
    shown_commands = installer.commands(python, args.installer, wanted, chosen, chosen.url)
    if not args.dry_run:
        with installer.installable_url(chosen, index.with_login(chosen.url)) as url:
            for command in installer.commands(python, args.installer, wanted, chosen, url):
                installer.install(command, lambda lines: output.note(lines.rstrip("\n")))
    elif names.variant_label(posixpath.basename(chosen.url)):
        output.note(f"installers refuse this file name, so it is first copied to {names.plain(chosen.file)}")

    if args.json:
        *before, last = shown_commands
        output.json({**msgspec.structs.asdict(chosen), "commands_before": before, "command": last})
    elif args.dry_run:
        output.result(" && ".join(map(shlex.join, shown_commands)))
    else:
        output.result(f"installed {chosen.file} for {python.program}")
    return 0
