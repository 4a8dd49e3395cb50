"""``wheelmatrix cache``."""

import argparse

from wheelmatrix.cli import output
from wheelmatrix.engine import containers, images
from wheelmatrix.util import cache, store, text
from wheelmatrix.util.errors import InputError

_IMAGES = "images"
"""They lie in docker or podman, and are pruned only when named."""


def configure(parser: argparse.ArgumentParser) -> None:
    parts = ", ".join(cache.PARTS)
    parser.add_argument("action", nargs="?", choices=("show", "prune"), default="show", help="default: show")
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"what to prune: {parts} (the default), or images"
    )
    parser.add_argument("--older-than", type=float, metavar="DAYS", help="prune only what was idle for DAYS")
    output.add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    for part in args.parts:
        if part not in (*cache.PARTS, _IMAGES):
            raise InputError(f"the cache has no part {part}", f"name {', '.join(cache.PARTS)} or {_IMAGES}")

    usage = cache.usage()
    if args.action == "prune":
        size_before = sum(part.size for part in usage)
        _prune(args.parts or list(cache.PARTS), args.older_than)
        usage = cache.usage()
        size_after = sum(part.size for part in usage)
        output.note(f"freed {text.size(size_before - size_after)}")

    if args.json:
        output.json({"path": store.cache_dir(), "budget": cache.limit(), "parts": usage})
    else:
        _show(usage)
    return 0


def _prune(parts: list[str], days: float | None) -> None:
    cache.prune([part for part in parts if part != _IMAGES], days)
    if _IMAGES in parts:
        removed = images.remove_built(containers.connect("auto"), days)
        output.note(f"removed {text.plural(removed, 'image')}")


def _show(usage: list[cache.Usage]) -> None:
    output.result(str(store.cache_dir()))
    rows = [(row.part, str(row.entries), text.size(row.size), cache.PARTS[row.part]) for row in usage]
    output.table(("part", "entries", "size", "holds"), rows)
    total = sum(row.size for row in usage)
    output.result(f"{text.size(total)} of a budget of {text.size(cache.limit())}")
