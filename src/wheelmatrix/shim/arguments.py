"""Finding, removing and expanding the options in a compiler's list of arguments."""

import os
import shlex
from collections.abc import Collection, Iterator

# The options whose value may be the next argument. That value is neither an input nor an option itself.
_TAKES_VALUE = {
    *("-o", "--output-file", "-odir", "--output-directory", "-x", "--x"),
    *("-MF", "-MT", "-MQ", "--dependency-output", "--dependency-target-name"),
    *("-D", "-U", "--define-macro", "--undefine-macro"),
    *("-I", "-isystem", "-iquote", "-idirafter", "-isysroot", "--include-path", "--system-include"),
    *("-include", "-imacros", "-include-pch", "--pre-include"),
    *("-L", "-l", "--library-path", "--library", "-B", "-T", "-u", "-z", "--sysroot"),
    *("-Xcompiler", "--compiler-options", "-Xlinker", "--linker-options", "-Xptxas", "--ptxas-options"),
    *("-Xfatbin", "-Xcudafe", "-Xcicc", "-Xnvlink", "-Xclang", "-Xassembler", "-Xpreprocessor", "-mllvm"),
    *("-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code"),
    *("-ccbin", "--compiler-bindir", "-std", "--std", "-rdc", "--relocatable-device-code"),
    *("-maxrregcount", "--maxrregcount", "-cudart", "--cudart", "--threads", "--default-stream"),
    *("-diag-suppress", "--diag-suppress", "-target", "--param"),
    *("--diag-warn", "-diag-warn", "--diag-error", "-diag-error", "--Werror", "--keep-dir", "-keep-dir"),
    *("--fmad", "-fmad", "--ftz", "-ftz", "--prec-div", "-prec-div", "--prec-sqrt", "-prec-sqrt"),
    *("--split-compile", "-split-compile", "--compress-mode", "-compress-mode", "-default-stream"),
}
_PATH_OPTIONS = ("-I", "-L", "-isystem=", "-isystem", "-idirafter", "-Wl,-rpath,", "-Wl,-rpath-link,")
# A larger response file stays where it is, since its contents might not fit on a command line.
_LARGEST_RESPONSE_FILE = 500_000
_DEEPEST_RESPONSE_FILE = 16


def scan(args: list[str]) -> Iterator[tuple[str, bool]]:
    """Each argument, and whether it is the value of the one before."""
    is_value = False
    for arg in args:
        yield arg, is_value
        is_value = not is_value and arg in _TAKES_VALUE


def is_input(arg: str, is_value: bool) -> bool:
    """Whether an argument from ``scan`` names a file to compile or link. ``-`` is the standard input."""
    return not is_value and (arg == "-" or not arg.startswith("-"))


def take(args: list[str], names: Collection[str]) -> tuple[list[str], list[str]]:
    """Split off the options with these names. Returns the other arguments, and those options' values."""
    rest = []
    values = []
    remaining = scan(args)
    for arg, is_value in remaining:
        name, equals, value = arg.partition("=")
        if is_value or name not in names:
            rest.append(arg)
        elif equals:
            values.append(value)
        else:
            value, _ = next(remaining, ("", False))
            values.append(value)
    return rest, values


def values_of(args: list[str], names: Collection[str]) -> list[str]:
    """The values of the options with these names."""
    _, values = take(args, names)
    return values


def without_options(args: list[str], names: Collection[str]) -> list[str]:
    """The arguments without the options with these names, and without their values."""
    rest, _ = take(args, names)
    return rest


def without_flags(args: list[str], flags: Collection[str]) -> list[str]:
    """The arguments without these flags, which take no value."""
    return [arg for arg, is_value in scan(args) if is_value or arg not in flags]


def expand_response_files(args: list[str], depth: int = 0) -> list[str]:
    """Put the contents of ``@FILE`` and nvcc's ``--options-file`` in place."""
    expanded = []
    remaining = iter(args)
    for arg in remaining:
        name, equals, value = arg.partition("=")
        if name in ("--options-file", "-optf"):
            files = (value if equals else next(remaining, "")).split(",")
            prefix = "--options-file="
        elif arg.startswith("@"):
            files = [arg[1:]]
            prefix = "@"
        else:
            expanded.append(arg)
            continue
        for path in files:
            is_readable = os.path.isfile(path) and os.path.getsize(path) < _LARGEST_RESPONSE_FILE
            if is_readable and depth < _DEEPEST_RESPONSE_FILE:
                with open(path, "rb") as file:
                    contents = words(os.fsdecode(file.read()))
                expanded += expand_response_files(contents, depth + 1)
            else:
                expanded.append(prefix + path)
    return expanded


def words(text: str) -> list[str]:
    """Split text as a shell would. A compiler forgives an unclosed quote, and so does this."""
    if not any(mark in text for mark in "\"'\\"):
        return text.split()  # The same result, and much sooner.
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def split(text: str, separators: str) -> list[str]:
    """Split text at white space and at each of these characters."""
    for separator in separators:
        text = text.replace(separator, " ")
    return text.split()


def path_in(arg: str) -> str:
    """The path in an argument such as ``-I/usr/include``. Any other argument comes back as it is."""
    for option in _PATH_OPTIONS:
        if arg.startswith(option):
            return arg.removeprefix(option)
    return arg
