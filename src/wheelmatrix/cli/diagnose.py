"""``wheelmatrix diagnose``: the cause and the fix in any build or run log."""

import argparse
import re
import sys
from pathlib import Path

from wheelmatrix import text
from wheelmatrix.cli import output
from wheelmatrix.diagnose.findings import Finding, diagnose
from wheelmatrix.errors import InputError
from wheelmatrix.gpu.toolkit import Toolkit

_SHOWN = 5
_TOOLKIT = re.compile(r"(cuda|rocm)[-_ ]?(\d{1,2})\.(\d{1,2})(?:\.\d+)?|cu(\d{1,2})(\d)")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", metavar="LOG", nargs="?", help="a file; - or nothing reads standard input")
    parser.add_argument(
        "--toolkit", help="the one that was used, such as cuda-12.6 or rocm-6.4 (default: what the log says)"
    )
    output.add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    toolkit = _toolkit(args.toolkit) if args.toolkit else None
    if args.log is None and sys.stdin.isatty():
        raise InputError(
            "no log was given", "name its file, or pipe it in: `make 2>&1 | wheelmatrix diagnose`"
        )
    findings = diagnose(sys.stdin.buffer if args.log in (None, "-") else Path(args.log), toolkit)
    if args.json:
        output.json({"findings": findings})
    elif not findings:
        output.result("no error found in the log")
    else:
        parts = [describe(finding, in_context=finding is findings[0]) for finding in findings[:_SHOWN]]
        if rest := findings[_SHOWN:]:
            parts.append(f"and {text.plural(len(rest), 'more finding')}; --json lists them")
        output.result("\n\n".join(parts))
    return 0


def describe(finding: Finding, *, in_context: bool = True) -> str:
    """A finding for people. The log's lines stand behind a bar, where no CI takes them for commands."""
    heading = f"line {finding.line}: {finding.kind}"
    heading += f" ({', '.join(finding.archs)})" if finding.archs else ""
    heading += f", {finding.count} times" if finding.count > 1 else ""
    quoted = finding.context if in_context else [finding.text] * (finding.text != finding.cause)
    lines = [heading, *(f"  | {line}".rstrip() for line in quoted)]
    return "\n".join([*lines, f"  cause: {finding.cause}", f"  fix: {finding.fix}"])


def _toolkit(name: str) -> Toolkit:
    found = _TOOLKIT.fullmatch(name.strip().lower())
    if not found:
        raise InputError(f"--toolkit {name} is not a toolkit", "write it like cuda-12.6, cu126 or rocm-6.4")
    major, minor = (int(part) for part in found.groups()[1:] if part)
    return Toolkit("rocm" if found[1] == "rocm" else "cuda", major, minor)
