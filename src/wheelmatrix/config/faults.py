"""The faults and warnings of one matrix file, gathered so that all are reported together."""

import difflib
import functools
import itertools
from collections.abc import Iterable

from wheelmatrix.util.errors import InputError
from wheelmatrix.util.text import plural

_MAX_REPORTED = 50
_MAX_MESSAGE_LENGTH = 600
# Comparing words is slow, and both the word and the choices can be the user's.
_MAX_COMPARED_CHOICES = 200
_MAX_COMPARED_LENGTH = 60


class Faults:
    """What is wrong in a file, by line. A fault that is found twice is reported once."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._fixes: dict[tuple[int, str], str] = {}
        self._warnings: set[tuple[int, str]] = set()

    def __len__(self) -> int:
        return len(self._fixes)

    def add(self, line: int, cause: str, fix: str) -> None:
        """Note a fault. Once there are more than anybody would read, they are raised at once."""
        self._fixes.setdefault((line, cause), fix)
        if len(self._fixes) > _MAX_REPORTED:
            raise self.error()

    def fatal(self, line: int, cause: str, fix: str) -> InputError:
        """Note a fault after which the rest of the file cannot be read, and return the error to raise."""
        self.add(line, cause, fix)
        return self.error()

    def warn(self, line: int, message: str) -> None:
        self._warnings.add((line, message))

    def warnings(self) -> tuple[str, ...]:
        """The warnings in the order of the file, each with its file and line."""
        reported = sorted(self._warnings)[:_MAX_REPORTED]
        return tuple(self._with_location(line, message) for line, message in reported)

    def error(self) -> InputError:
        """One error that holds every fault, in the order of the file."""
        errors = []
        for (line, cause), fix in sorted(self._fixes.items()):
            errors.append(InputError(self._with_location(line, cause), _one_short_line(fix)))
        if len(errors) == 1:
            return errors[0]

        heading = f"{self._file} has {plural(len(errors), 'fault')}"
        if len(errors) > _MAX_REPORTED:
            heading += " or more"
        return InputError("\n".join([heading, *map(str, errors)]))

    def _with_location(self, line: int, message: str) -> str:
        return f"{self._file}:{line}: {_one_short_line(message)}"


def closest(word: str, choices: Iterable[str]) -> str:
    """The choice that ``word`` is likely a misspelling of; empty if there is none."""
    compared = tuple(itertools.islice(choices, _MAX_COMPARED_CHOICES))
    return _closest(word[:_MAX_COMPARED_LENGTH], compared)


def choose_from(word: str, choices: Iterable[str]) -> str:
    """The fix for a word that is not among the choices."""
    names = list(itertools.islice(choices, _MAX_COMPARED_CHOICES))
    suggestion = closest(word, names)
    if suggestion:
        return f"did you mean {suggestion}?"
    return f"use one of: {', '.join(names)}"


@functools.lru_cache(maxsize=_MAX_REPORTED)  # A YAML alias can repeat one misspelling many times.
def _closest(word: str, choices: tuple[str, ...]) -> str:
    matches = difflib.get_close_matches(word, choices, n=1, cutoff=0.7)
    return matches[0] if matches else ""


def _one_short_line(message: str) -> str:
    """Messages quote the user's values, which can have any length and any number of lines."""
    line = message.replace("\n", "\\n")
    if len(line) <= _MAX_MESSAGE_LENGTH:
        return line
    half = _MAX_MESSAGE_LENGTH // 2
    return f"{line[:half]} ... {line[-half:]}"
