"""Finding the files that a link may read before it runs, since a placeholder may be among them."""

import os

from wheelmatrix.shim import arguments, programs
from wheelmatrix.shim.command import Command


class Link:
    """A link, with the linker's own command line, in which the compiler has spelled out every option."""

    def __init__(self, command: Command) -> None:
        self._command = command
        report = programs.dry_run(command.argv, command.env, is_nvcc=command.role == "nvcc")
        words = []
        for line in report.splitlines():
            # Commands begin with a space, or from nvcc with "#$". Other lines describe the compiler.
            if line.startswith((" ", "#$ ")):
                words += _unwrapped(arguments.words(line))
        self._words = arguments.expand_response_files(words)

    def possible_inputs(self) -> set[str]:
        """The files that the command names, and every place where one of its libraries could lie."""
        paths: set[str] = set()
        for word in self._words:
            _, _, value = word.rpartition("=")
            paths.update(name for name in (word, value) if os.path.isfile(name))
        folders = self._values("-L", "--library-path")
        for name in self._library_file_names():
            paths.update(os.path.join(folder, name) for folder in folders)
        return paths - {self._command.output}

    def _library_file_names(self) -> set[str]:
        names = set()
        for library in self._values("-l", "--library"):
            if library.startswith(":"):
                names.add(library.removeprefix(":"))
            else:
                names.update([f"lib{library}.so", f"lib{library}.a"])
        return names

    def _values(self, short: str, long: str) -> list[str]:
        """The values of a linker's option, in any of its spellings: -Lx, -L x, --long=x and --long x."""
        values = []
        for word, following in zip(self._words, [*self._words[1:], ""], strict=False):
            if word and word in (short, long):
                values.append(following)
            elif word.startswith(f"{long}="):
                values.append(word.removeprefix(f"{long}="))
            elif short and word.startswith(short):
                values.append(word.removeprefix(short))
        return values


def _unwrapped(words: list[str]) -> list[str]:
    """nvcc's dry run ends at the host compiler, so the linker's options are still wrapped in it."""
    unwrapped = []
    for word in words:
        if word.startswith("-Wl,"):
            unwrapped += word.split(",")[1:]
        elif word != "-Xlinker":
            unwrapped.append(word)
    return unwrapped
