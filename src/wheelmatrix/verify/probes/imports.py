"""Import modules and open libraries: ``imports.py REPORT [import|dlopen NAME]...``.

The report gets one line before and one after each step, so that it names the step that crashed.
"""

from __future__ import annotations

import os
import sys


def mapped() -> set[str]:
    with open("/proc/self/maps", errors="surrogateescape") as maps:  # noqa: PTH123 (pathlib is slow to import)
        return {line[line.index("/") :].rstrip("\n") for line in maps if "/" in line}


def take(action: str, name: str) -> None:
    if action == "import":
        __import__(name)
    else:
        import ctypes

        ctypes.CDLL(name)


def main(report: str, *steps: str) -> None:
    descriptor = os.open(report, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)

    def tell(kind: str, words: str = "") -> None:
        os.write(descriptor, f"{kind} {' | '.join(words.splitlines())}\n".encode(errors="backslashreplace"))

    tell("glibc", str(os.confstr("CS_GNU_LIBC_VERSION")).split()[-1])
    seen = mapped()
    for index in range(0, len(steps), 2):
        tell("step", " ".join(steps[index : index + 2]))
        try:
            take(*steps[index : index + 2])
        except BaseException as error:
            import traceback

            traceback.print_exc()
            cause = error.__cause__ or error.__context__
            tell("error", f"{type(error).__name__}: {error}" + (f" (after: {cause})" if cause else ""))
        for path in sorted(mapped() - seen):
            tell("mapped", path)
            seen.add(path)
    tell("step", "leaving Python")
    tell("done")


if __name__ == "__main__":
    main(*sys.argv[1:])
