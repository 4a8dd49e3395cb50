"""Which cells the ``exclude`` rules leave out."""

from collections.abc import Callable, Collection, Sequence

from wheelmatrix.gpu.toolkit import Toolkit
from wheelmatrix.matrix import torch
from wheelmatrix.matrix.faults import Faults, choose_from
from wheelmatrix.matrix.forms import Written
from wheelmatrix.matrix.model import Exclusion, Matrix

MAX_RULES = 1000


def _toolkit(rule: Exclusion, toolkit: Toolkit) -> bool:
    named = (*rule.cuda, *rule.rocm)
    if toolkit.kind == "cpu":
        return bool(rule.cpu) or (rule.cpu is None and not named)
    return toolkit in named if named else not rule.cpu


def _torch(rule: Exclusion, version: str) -> bool:
    spellings = {version, torch.minor(version), torch.newest(version)}
    return not rule.torch or not spellings.isdisjoint(rule.torch)


def _among(names: Sequence[Written], name: str) -> bool:
    return not names or any(name == written.value for written in names)


_TESTS: dict[str, Callable[..., bool]] = {
    "toolkit": _toolkit,
    "torch": _torch,
    "feature": lambda rule, name: _among(rule.feature + rule.features, name),
    "cpu_level": lambda rule, level: not rule.cpu_level or level in rule.cpu_level,
    "arch_set": lambda rule, name: _among(rule.arch_set + rule.arch_sets, name),
    "python": lambda rule, python: not rule.python or python in rule.python,
    "platform": lambda rule, platform: not rule.platform or platform in rule.platform,
}


class Exclusions:
    """Each value of an axis has a bit for each rule that it matches, so many rules cost a cell little."""

    def __init__(self, matrix: Matrix, arch_sets: Collection[str], features: Collection[str], faults: Faults):
        self._faults = faults
        self._masks: dict[tuple[str, object], int] = {}
        self._used = 0
        if len(matrix.exclude) > MAX_RULES:
            cause = f"exclude has more rules than the limit of {MAX_RULES:,}"
            raise faults.fatal(matrix.place.of("exclude"), cause, "a rule's values may be lists")
        self._rules = [rule for rule in matrix.exclude if self._is_sound(rule, arch_sets, features)]

    def leave_out(self, **cell: object) -> bool:
        """Whether a rule matches the cell that has these values on its axes."""
        rules = (1 << len(self._rules)) - 1
        for axis, value in cell.items():
            if not rules:
                return False
            if (axis, value) not in self._masks:
                matches = (_TESTS[axis](rule, value) for rule in self._rules)
                self._masks[axis, value] = sum(match << bit for bit, match in enumerate(matches))
            rules &= self._masks[axis, value]
        self._used |= rules
        return bool(rules)

    def warn_of_unused(self) -> None:
        for bit, rule in enumerate(self._rules):
            if not self._used >> bit & 1:
                self._faults.warn(rule.place.line, "this exclude rule matches no cell")

    def _is_sound(self, rule: Exclusion, arch_sets: Collection[str], features: Collection[str]) -> bool:
        for kind, names, known in (
            ("arch set", rule.arch_set + rule.arch_sets, arch_sets),
            ("feature", rule.feature + rule.features, features),
        ):
            for line, name in names:
                if name not in known:
                    fix = choose_from(name, known) if known else "remove it"
                    self._faults.add(line, f"exclude: there is no {kind} {name}", fix)
        if not rule.place.lines and not rule.place.misspelt:
            self._faults.add(
                rule.place.line, "this exclude rule would match every cell", "name an axis in it"
            )
        return bool(rule.place.lines) and all(
            getattr(rule, field) not in ((), None) for field in rule.place.lines
        )
