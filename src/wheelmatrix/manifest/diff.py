"""What one release runs on that another does not."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from wheelmatrix.errors import InputError
from wheelmatrix.gpu import compat, devices, drivers
from wheelmatrix.gpu.code import Verdict
from wheelmatrix.manifest import files, records, tags
from wheelmatrix.manifest.model import Manifest, WheelRecord
from wheelmatrix.wheel import inventory

Kind = Literal["gpu", "driver", "python", "platform", "glibc", "torch", "cpu-level"]
_Wheels = Sequence[WheelRecord]
_WORTH: dict[Verdict, int] = {"native": 2, "jit": 2, "partial": 1, "unknown": 1, "no": 0}


class Change(msgspec.Struct, frozen=True):
    kind: Kind
    name: str
    """What ``--accept-loss`` takes: ``sm_50``, ``driver-525``, ``python-3.9``."""
    detail: str
    only: tuple[str, ...] = ()
    """The Pythons, platforms or torch versions that it is limited to."""

    def __str__(self) -> str:
        return f"{self.name}: {self.detail}" + (f" (with {', '.join(self.only)})" if self.only else "")


class Diff(msgspec.Struct, frozen=True):
    lost: tuple[Change, ...]
    gained: tuple[Change, ...]
    accepted: tuple[Change, ...]
    changed: tuple[Change, ...]
    """GPUs that still run everything, but went from machine code to PTX, or back."""
    unused: tuple[str, ...]
    """The accepted names that match no loss."""


class _Scope(NamedTuple):
    """The wheels that one kind of user can choose from."""

    title: str
    holds: Callable[[WheelRecord], bool]
    fixes: tuple[Kind, ...] = ()


def load(path: Path) -> Manifest:
    """A manifest, or one made up for a wheel or for a folder of wheels."""
    if path.is_dir() and not files.locate(path).exists():
        wheels = sorted(path.glob("*.whl"))
        if not wheels:
            raise InputError(
                f"{path} holds no manifest and no wheel", "give a wheel, a manifest or its folder"
            )
    elif path.suffix.lower() == ".whl":
        wheels = [path]
    else:
        return files.read(path)
    return Manifest(wheels=tuple(map(_describe, wheels)))


def compare(old: Manifest, new: Manifest, accept: Sequence[str] = ()) -> Diff:
    """The changes from ``old`` to ``new``. The losses that ``accept`` names are set apart."""
    names = [name.strip() for listed in accept for name in listed.split(",") if name.strip()]
    lost = _everywhere(old.wheels, new.wheels, gains=False)
    before, after = _verdicts(old.wheels), _verdicts(new.wheels)
    return Diff(
        lost=tuple(change for change in lost if not any(_names(name, change) for name in names)),
        gained=_everywhere(new.wheels, old.wheels, gains=True),
        accepted=tuple(change for change in lost if any(_names(name, change) for name in names)),
        changed=tuple(
            _gpu_change(arch, before[arch], after[arch])
            for arch in before
            if {before[arch], after[arch]} == set(compat.FULL)
        ),
        unused=tuple(name for name in names if not any(_names(name, change) for change in lost)),
    )


def _describe(wheel: Path) -> WheelRecord:
    held = inventory.read(wheel)
    return msgspec.structs.replace(records.describe(wheel, held), file=tags.proper_name(held))


def _everywhere(more: _Wheels, less: _Wheels, *, gains: bool) -> tuple[Change, ...]:
    """What ``more`` has and ``less`` lacks: for everybody, or on one platform, Python or torch."""
    pythons = tags.pythons([*more, *less])
    found: dict[str, Change] = {}
    for scopes in _scopes(more, pythons):
        wider = set(found)
        for scope in scopes:
            a, b = (list(filter(scope.holds, wheels)) for wheels in (more, less))
            for change in _lacks(a, b, pythons, gains=gains) if b or not scope.title else ():
                if change.name not in wider and change.kind not in scope.fixes:
                    only = (*found.get(change.name, change).only, *filter(None, [scope.title]))
                    found[change.name] = msgspec.structs.replace(change, only=only)
    return tuple(found.values())


def _scopes(wheels: _Wheels, pythons: Sequence[str]) -> Iterator[list[_Scope]]:
    """From the widest to the narrowest."""
    platforms = sorted({_platform(wheel) for wheel in wheels})
    torches = sorted({wheel.torch for wheel in wheels if wheel.torch})

    def scope(platform: str = "", python: str = "", torch: str = "") -> _Scope:
        def holds(wheel: WheelRecord) -> bool:
            return (
                (not platform or _platform(wheel) in (platform, "any"))
                and (not python or tags.fits(wheel, python))
                and (not torch or wheel.torch in (torch, ""))
            )

        words = [python and f"Python {python}", torch and f"torch {torch}", platform * (len(platforms) > 1)]
        fixed: dict[Kind, str] = {"platform": platform, "python": python, "torch": torch}
        return _Scope(" on ".join(filter(None, words)), holds, tuple(kind for kind in fixed if fixed[kind]))

    yield [scope()]
    yield [scope(platform) for platform in platforms if len(platforms) > 1]
    yield [scope(platform, torch=torch) for platform in platforms for torch in torches]
    yield [scope(platform, python) for platform in platforms for python in pythons]
    yield [
        scope(platform, python, torch) for platform in platforms for python in pythons for torch in torches
    ]


def _lacks(more: _Wheels, less: _Wheels, pythons: Sequence[str], *, gains: bool) -> Iterator[Change]:
    has, left = _verdicts(more), _verdicts(less)
    for arch, verdict in has.items():
        if verdict != "unknown" and _WORTH[left[arch]] < _WORTH[verdict]:
            yield _gpu_change(arch, *((left[arch], verdict) if gains else (verdict, left[arch])))
    yield from _floors(
        more, less, [arch for arch in has if _WORTH[has[arch]] <= _WORTH[left[arch]]], gains=gains
    )
    for python in pythons:
        if any(tags.fits(w, python) for w in more) and not any(tags.fits(w, python) for w in less):
            yield Change("python", f"python-{python}", f"Python {python}")
    if "any" not in (platforms := {_platform(wheel) for wheel in less}):
        for platform in sorted({_platform(wheel) for wheel in more} - platforms):
            yield Change("platform", platform, f"the {platform} platform")
    if all(wheel.torch for wheel in less):
        for torch in sorted({wheel.torch for wheel in more} - {wheel.torch for wheel in less} - {""}):
            yield Change("torch", f"torch-{torch}", f"torch {torch}")
    if any(w.toolkit == "cpu" for w in more) and all(w.toolkit not in ("cpu", "") for w in less):
        yield Change("gpu", "cpu", "the build for machines without a GPU")


def _floors(more: _Wheels, less: _Wheels, gpu_archs: Sequence[str], *, gains: bool) -> Iterator[Change]:
    """The drivers, glibcs and CPUs that are new enough only for ``more``, on some GPU or on none."""
    raised: dict[tuple[Kind, str], dict[str, str]] = {}
    lowest: dict[Kind, list[str]] = {}
    more, less = _distinct(more), _distinct(less)
    for arch in ("", *gpu_archs):
        low, high = _oldest(more, arch), _oldest(less, arch)
        for kind in low.keys() & high.keys():
            lowest.setdefault(kind, []).append(high[kind])
            if drivers.numbers(high[kind]) > drivers.numbers(low[kind]):
                raised.setdefault((kind, high[kind]), {})[arch] = low[kind]
    for (kind, floor), was in sorted(raised.items()):
        oldest = min(was.values(), key=drivers.numbers)
        before, after = (floor, oldest) if gains else (oldest, floor)
        some = min(map(drivers.numbers, lowest[kind])) < drivers.numbers(floor)
        where = f" on {', '.join(filter(None, was))}" if some else ""
        what = kind.replace("cpu-level", "CPU level")
        yield Change(kind, f"{kind}-{after}", f"needs {what} {after} or newer{where}; it was {before}")


def _oldest(wheels: _Wheels, gpu_arch: str) -> dict[Kind, str]:
    """The lowest floors among the wheels that serve a GPU best, or among all. Unknown ones are left out."""
    values: dict[Kind, list[str]] = {}
    if gpu_arch:
        judged = [(wheel, records.support(wheel, gpu_arch)) for wheel in wheels]
        running = [(w, support) for w, support in judged if support.verdict in compat.FULL]
        running = running or [(w, support) for w, support in judged if support.verdict == "partial"]
        values["driver"] = [support.driver for _, support in running]
        wheels = [wheel for wheel, _ in running]
    values["glibc"] = [tags.name_of(wheel.file).glibc for wheel in wheels]
    values["cpu-level"] = [wheel.cpu_level for wheel in wheels if wheel.cell]
    return {
        kind: min(filter(None, found), key=drivers.numbers) for kind, found in values.items() if any(found)
    }


def _verdicts(wheels: _Wheels) -> dict[str, Verdict]:
    """The best verdict on each GPU arch."""
    distinct = _distinct(wheels)
    return {
        arch: _best(records.support(wheel, arch).verdict for wheel in distinct) for arch in compat.gpu_archs()
    }


def _distinct(wheels: _Wheels) -> _Wheels:
    """One of each group of wheels that ask the same of a machine."""
    kinds = {(w.libraries, w.archs, tags.name_of(w.file).glibc, w.cell and w.cpu_level): w for w in wheels}
    return list(kinds.values())


def _best(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=compat.VERDICTS.index, default="no")


def _platform(wheel: WheelRecord) -> str:
    return tags.name_of(wheel.file).platform


def _gpu_change(arch: str, before: Verdict, after: Verdict) -> Change:
    title = (
        f"compute capability {devices.short(arch)}"
        if arch.startswith("sm_")
        else devices.families()[arch].generation
    )
    examples = f" ({', '.join(devices.examples(arch))})" if devices.examples(arch) else ""
    return Change("gpu", arch, f"{title}{examples}: {before} -> {after}")


def _names(name: str, change: Change) -> bool:
    """Whether a user's name means this loss: its own name, its kind, or any name of its GPU."""
    if change.kind == "gpu" and any(gpu.arch == change.name for gpu in devices.matches(name)):
        return True
    spelt = re.sub(r"^(?:cp|py)3\.?", "python3.", re.sub(r"[ _=:-]", "", name.lower()))
    own, kind = re.sub(r"[_-]", "", change.name), change.kind.replace("-", "")
    return spelt in (own, kind, own.removeprefix(kind))
