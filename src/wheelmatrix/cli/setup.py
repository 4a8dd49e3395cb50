"""``doctor``, ``cache``, ``schema`` and ``completion``: the commands about wheelmatrix itself."""

import argparse
import json
import sys
from pathlib import Path

import shtab

from wheelmatrix import api
from wheelmatrix.cli import options, output
from wheelmatrix.cli.main import make_parser
from wheelmatrix.util import cache, store, text
from wheelmatrix.util.errors import InputError


def configure_doctor(parser: argparse.ArgumentParser) -> None:
    options.add_json_flag(parser)


def run_doctor(args: argparse.Namespace) -> int:
    from wheelmatrix.builder import doctor  # Slow to import.

    checks = doctor.examine()
    if args.json:
        output.json({"checks": checks})
        return 0
    rows = []
    for check in checks:
        rows.append((check.name, "yes" if check.available else "no", check.detail))
    output.table(("what", "here", "detail"), rows)
    return 0


def configure_cache(parser: argparse.ArgumentParser) -> None:
    parts = ", ".join(cache.PARTS)
    parser.add_argument("action", nargs="?", choices=("show", "prune"), default="show", help="default: show")
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"what to prune: {parts} (the default), or images"
    )
    parser.add_argument("--older-than", type=float, metavar="DAYS", help="prune only what was idle for DAYS")
    options.add_json_flag(parser)


def run_cache(args: argparse.Namespace) -> int:
    for part in args.parts:
        if part not in (*cache.PARTS, "images"):
            raise InputError(f"the cache has no part {part}", f"name {', '.join(cache.PARTS)} or images")

    if args.action == "prune":
        freed, images = api.prune_cache(args.parts, args.older_than)
        if images is not None:
            output.note(f"removed {text.plural(images, 'image')}")
        output.note(f"freed {text.size(freed)}")

    usage = cache.usage()
    if args.json:
        output.json({"path": store.cache_dir(), "budget": cache.limit(), "parts": usage})
    else:
        _show_usage(usage)
    return 0


def _show_usage(usage: list[cache.Usage]) -> None:
    output.result(str(store.cache_dir()))
    rows = [(row.part, str(row.entries), text.size(row.size), cache.PARTS[row.part]) for row in usage]
    output.table(("part", "entries", "size", "holds"), rows)
    total = sum(row.size for row in usage)
    output.result(f"{text.size(total)} of a budget of {text.size(cache.limit())}")


def configure_schema(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", choices=("matrix", "manifest"), help="the file to describe")


def run_schema(args: argparse.Namespace) -> int:
    output.data(json.dumps(api.schema(args.file), indent=2))
    return 0


def configure_completion(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=shtab.SUPPORTED_SHELLS, help="the shell to print the script for")


def run_completion(args: argparse.Namespace) -> int:
    parser = make_parser()
    _complete_paths(parser)
    sys.stdout.write(shtab.complete(parser, args.shell))
    return 0


def _complete_paths(parser: argparse.ArgumentParser) -> None:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                _complete_paths(command)
        elif action.type is Path or not (action.option_strings or action.choices):
            action.complete = shtab.FILE  # type: ignore[attr-defined]
