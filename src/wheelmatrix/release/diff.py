"""Comparing two releases: the GPUs, drivers, Pythons, platforms and torches that only one of them serves."""

import itertools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from wheelmatrix import machine_facts
from wheelmatrix.release import contents, files, records, releases
from wheelmatrix.release.model import Manifest, WheelRecord
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import archs, devices, drivers, gpu_rule
from wheelmatrix.vendors.code import Verdict
from wheelmatrix.wheel import inventory

Kind = Literal["gpu", "driver", "rocm", "python", "platform", "glibc", "torch", "cpu-level"]
Wheels = Sequence[WheelRecord]
Pair = tuple[WheelRecord, WheelRecord]

_WORTH: dict[Verdict, int] = {"native": 2, "jit": 2, "partial": 1, "unknown": 1, "no": 0}
_NO_GPU = ""
_TITLES: dict[Kind, str] = {"cpu-level": "CPU level", "rocm": "ROCm"}


class Change(msgspec.Struct, frozen=True):
    """One thing that a release gained or lost."""

    kind: Kind
    name: str
    """What ``--accept-loss`` takes: ``sm_50``, ``driver-525``, ``python-3.9``."""
    detail: str
    only: tuple[str, ...] = ()
    """The Pythons, platforms or torch versions that it is limited to."""

    def __str__(self) -> str:
        limits = f" (with {', '.join(self.only)})" if self.only else ""
        return f"{self.name}: {self.detail}{limits}"


class Diff(msgspec.Struct, frozen=True):
    """The changes from one release to the next."""

    lost: tuple[Change, ...]
    gained: tuple[Change, ...]
    accepted: tuple[Change, ...]
    changed: tuple[Change, ...]
    """GPUs that still run everything, but went from machine code to PTX, or back."""
    unused: tuple[str, ...]
    """The accepted names that match no loss."""
    wheels: tuple[contents.WheelChange, ...] = ()
    """Each wheel that has a counterpart in the older release."""
    has_earlier: bool = True
    """False if an index had no release to compare with."""
    is_partial: bool = False
    """Whether the newer one has only some cells, and was compared with those alone."""


class _Audience(NamedTuple):
    """The users who have one platform, Python or torch. An empty field stands for any."""

    platform: str = ""
    python: str = ""
    torch: str = ""

    def can_use(self, wheel: WheelRecord) -> bool:
        if self.platform and _platform_of(wheel) not in (self.platform, "any"):
            return False
        if self.python and not records.fits_tags(wheel, self.python):
            return False
        return not self.torch or _serves_torch(wheel, self.torch)

    def is_defined_by(self, kind: str) -> bool:
        """The users of Python 3.12 cannot lose Python 3.11, though a wheel of theirs may have served it."""
        return bool(self._asdict().get(kind))

    def title(self, *, with_platform: bool) -> str:
        parts = []
        if self.python:
            parts.append(f"Python {self.python}")
        if self.torch:
            parts.append(f"torch {self.torch}")
        if with_platform:
            parts.append(self.platform)
        return " on ".join(parts)


def load(path: Path) -> Manifest:
    """A manifest, or one made up for a wheel or for a folder of wheels."""
    if path.is_dir() and not files.locate(path).exists():
        wheels = sorted(path.glob("*.whl"))
        if not wheels:
            raise InputError(
                f"{path} holds no manifest and no wheel", "give a wheel, a manifest or its folder"
            )
        return Manifest(wheels=tuple(_describe(wheel) for wheel in wheels))
    if path.suffix.lower() == ".whl":
        return Manifest(wheels=(_describe(path),))
    return files.read(path)


def _describe(wheel: Path) -> WheelRecord:
    contents = inventory.read(wheel)
    return replace(records.describe(wheel, contents), file=records.proper_name(contents))


def compare(old: Manifest, new: Manifest, accept: Sequence[str] = ()) -> Diff:
    """The changes from ``old`` to ``new``. The losses that ``accept`` names are set apart.

    A build of some cells can lose only what the same cells had.
    """
    counterparts, is_partial = _matched(old, new)
    before = _same_cells(old, new, counterparts) if is_partial else old.wheels
    losses = _only_in_each_project(before, new.wheels, is_gain=False)
    if is_partial:
        not_tried = {f"python-{python}" for python in _pythons_left_out(new)}
        losses = [loss for loss in losses if loss.name not in not_tried]

    accepted_names = split_names(accept)
    lost, accepted = [], []
    used_names = set()
    for loss in losses:
        matching = {name for name in accepted_names if means(name, loss)}
        used_names |= matching
        if matching:
            accepted.append(loss)
        else:
            lost.append(loss)

    return Diff(
        lost=tuple(lost),
        gained=tuple(_only_in_each_project(new.wheels, old.wheels, is_gain=True)),
        accepted=tuple(accepted),
        changed=tuple(_between_native_and_jit(before, new.wheels)),
        unused=tuple(name for name in accepted_names if name not in used_names),
        wheels=tuple(contents.compare(*pair) for pair in _closest(counterparts)),
        is_partial=is_partial,
    )


def closest_counterparts(old: Manifest, new: Manifest) -> list[Pair]:
    """Each new wheel that has a counterpart in the older release, after that counterpart."""
    counterparts, _ = _matched(old, new)
    return _closest(counterparts)


def _closest(counterparts: Iterable[Pair]) -> list[Pair]:
    return list({wheel.file: (older, wheel) for older, wheel in counterparts}.values())


def _matched(old: Manifest, new: Manifest) -> tuple[list[Pair], bool]:
    """The counterparts, and whether ``new`` is partial."""
    counterparts = _counterparts(old.wheels, new.wheels)
    is_partial = _is_partial(old, new, has_counterparts=bool(counterparts))
    if len(old.wheels) == len(new.wheels) == 1 and not is_partial:
        counterparts = [(old.wheels[0], new.wheels[0])]  # Whatever their labels.
    return counterparts, is_partial


def _is_partial(old: Manifest, new: Manifest, *, has_counterparts: bool) -> bool:
    """Whether ``new`` stands for only some of the cells that ``old`` does."""
    if old.pending and old.plan == new.plan and not has_counterparts:
        return False  # Whoever names two shards of one build asks how those differ.
    is_lone_wheel = not new.plan and len(new.wheels) == 1 and len(old.wheels) > 1
    return (is_lone_wheel and has_counterparts) or bool(new.pending or new.skipped or new.published)


def _pythons_left_out(build: Manifest) -> set[str]:
    """The Pythons of which no cell was tried. An abi3 wheel that is built without them may lack them."""
    left_out = {each.cell for each in (*build.pending, *build.skipped)}
    left_out |= {each.cell for each in build.published}
    tried = {cell.python for cell in build.cells if cell.id not in left_out}
    return {cell.python for cell in build.cells} - tried


def _counterparts(old: Wheels, new: Wheels) -> list[Pair]:
    """Each older wheel with each new one that its users get instead. A new one's closest comes last."""
    by_variant = defaultdict(list)
    for wheel in old:
        for key in _variant_keys(wheel):
            by_variant[key].append(wheel)

    pythons = records.pythons([*old, *new])
    pairs = []
    for wheel in new:
        own = [python for python in pythons if records.fits_tags(wheel, python)]
        candidates = next(filter(None, map(by_variant.get, _variant_keys(wheel))), [])
        sharing = [other for other in candidates if any(records.fits_tags(other, python) for python in own)]
        sharing.sort(key=lambda other: records.name_of(other.file).tags == records.name_of(wheel.file).tags)
        pairs += [(other, wheel) for other in sharing]
    return pairs


def _variant_keys(wheel: WheelRecord) -> list[Hashable]:
    """What a wheel shares with the same variant in another release: its label, or else its file's name."""
    name = records.name_of(wheel.file)
    known = releases.identified(wheel)
    system = (name.platform, name.is_for_musl)
    by_label = (known.project, known.label.lower(), system)
    by_file = (name.name, name.version.partition("+")[2], name.variant, system)
    return [by_label, by_file]


def _same_cells(old: Manifest, new: Manifest, counterparts: Iterable[Pair]) -> Wheels:
    """The older wheels of the cells that a build made, or failed to make."""
    same = {wheel.file for wheel, _ in counterparts}
    failed = {failure.cell for failure in new.failed}
    for cell in (cell for cell in new.cells if cell.id in failed):
        same |= {
            wheel.file
            for wheel in old.wheels
            if records.serves(wheel, cell.label, cell.python, cell.platform)
        }
    return [wheel for wheel in old.wheels if wheel.file in same]


def _only_in_each_project(richer: Wheels, poorer: Wheels, *, is_gain: bool) -> list[Change]:
    """In a release of several projects, one's wheels do not make up for what another has lost."""
    richer_projects = releases.group_by(richer, lambda wheel: canonicalize_name(wheel.project))
    poorer_projects = releases.group_by(poorer, lambda wheel: canonicalize_name(wheel.project))
    changes = {change.name: change for change in _only_in(richer, poorer, is_gain=is_gain)}

    # Of wheels that something else built, demo-cu126 and demo-cu128 only look like two projects.
    is_built = all(wheel.cell or wheel.added for wheel in (*richer, *poorer))
    if not is_built or len(richer_projects) == len(poorer_projects) == 1:
        return list(changes.values())

    for project in sorted(richer_projects.keys() & poorer_projects.keys()):
        for change in _only_in(richer_projects[project], poorer_projects[project], is_gain=is_gain):
            changes.setdefault(change.name, replace(change, only=(project, *change.only)))
    return list(changes.values())


def _only_in(richer: Wheels, poorer: Wheels, *, is_gain: bool) -> list[Change]:
    """What ``richer`` has and ``poorer`` lacks: for everybody, or on one platform, Python or torch.

    A release can keep a GPU and still lose it for Python 3.11. Each change is told once, for the widest
    audiences that it touches.
    """
    pythons = records.pythons([*richer, *poorer])
    platforms = sorted({_platform_of(wheel) for wheel in richer})
    changes = {change.name: change for change in only_in(richer, poorer, pythons, is_gain=is_gain)}

    for audiences in _narrowing_audiences(richer, platforms, pythons):
        already_told = set(changes)
        for audience in audiences:
            theirs_in_richer = [wheel for wheel in richer if audience.can_use(wheel)]
            theirs_in_poorer = [wheel for wheel in poorer if audience.can_use(wheel)]
            if not theirs_in_poorer:
                continue  # A wider audience has lost this whole platform, Python or torch.
            title = audience.title(with_platform=len(platforms) > 1)
            for change in only_in(theirs_in_richer, theirs_in_poorer, pythons, is_gain=is_gain):
                if change.name in already_told or audience.is_defined_by(change.kind):
                    continue
                earlier_titles = changes[change.name].only if change.name in changes else ()
                changes[change.name] = replace(change, only=(*earlier_titles, title))
    return list(changes.values())


def _platform_of(wheel: WheelRecord) -> str:
    return records.name_of(wheel.file).platform


def _narrowing_audiences(
    wheels: Wheels, platforms: Sequence[str], pythons: Sequence[str]
) -> Iterator[list[_Audience]]:
    """Groups of audiences of one breadth, from the widest to the narrowest."""
    torches = sorted({wheel.torch for wheel in wheels if wheel.torch})
    any_one = [""]
    if len(platforms) > 1:
        yield [_Audience(platform) for platform in platforms]
    for chosen_pythons, chosen_torches in ((any_one, torches), (pythons, any_one), (pythons, torches)):
        yield [_Audience(*fields) for fields in itertools.product(platforms, chosen_pythons, chosen_torches)]


def _serves_torch(wheel: WheelRecord, torch: str) -> bool:
    """Whether a wheel works with a minor version of torch. One that was built for none works with any."""
    if wheel.torch_abi == "stable":
        return machine_facts.numbers(torch) >= machine_facts.numbers(wheel.torch)
    return wheel.torch in (torch, "")


def _between_native_and_jit(old: Wheels, new: Wheels) -> Iterator[Change]:
    before, after = _best_verdicts(old), _best_verdicts(new)
    for gpu_arch in before:
        if {before[gpu_arch], after[gpu_arch]} == set(gpu_rule.FULL):
            yield _gpu_change(gpu_arch, before[gpu_arch], after[gpu_arch])


def _best_verdicts(wheels: Wheels) -> dict[str, Verdict]:
    """The best verdict of any of the wheels on each GPU arch."""
    distinct = _distinct(wheels)
    best: dict[str, Verdict] = {}
    for gpu_arch in gpu_rule.gpu_archs():
        verdicts = [records.support(wheel, gpu_arch).verdict for wheel in distinct]
        best[gpu_arch] = min(verdicts, key=gpu_rule.VERDICTS.index) if verdicts else "no"
    return best


def _distinct(wheels: Wheels) -> Wheels:
    """One of each group of wheels that ask the same of a machine."""
    by_needs = {}
    for wheel in wheels:
        cpu_level = wheel.cpu_level if wheel.cell else ""
        glibc = records.glibc(wheel)
        by_needs[wheel.libraries, wheel.archs, wheel.needs_rocm, glibc, cpu_level] = wheel
    return list(by_needs.values())


def _gpu_change(gpu_arch: str, before: Verdict, after: Verdict) -> Change:
    """As in ``sm_75: compute capability 7.5 (T4, RTX 2080): native -> no``."""
    if gpu_arch.startswith("sm_"):
        title = f"compute capability {devices.short(gpu_arch)}"
    else:
        title = devices.families()[gpu_arch].generation
    if examples := devices.examples(gpu_arch):
        title += f" ({', '.join(examples)})"
    return Change("gpu", gpu_arch, f"{title}: {before} -> {after}")


def only_in(richer: Wheels, poorer: Wheels, pythons: Sequence[str], *, is_gain: bool) -> Iterator[Change]:
    """What ``richer`` covers and ``poorer`` does not. For a gain, ``richer`` is the newer release."""
    richer_verdicts, poorer_verdicts = _best_verdicts(richer), _best_verdicts(poorer)
    still_served = []
    for gpu_arch, verdict in richer_verdicts.items():
        other = poorer_verdicts[gpu_arch]
        if _WORTH[other] >= _WORTH[verdict]:
            still_served.append(gpu_arch)
        elif verdict != "unknown":
            before, after = (other, verdict) if is_gain else (verdict, other)
            yield _gpu_change(gpu_arch, before, after)

    yield from _lower_floors(richer, poorer, still_served, is_gain=is_gain)
    yield from _more_pythons(richer, poorer, pythons)
    yield from _more_platforms(richer, poorer)
    yield from _more_torches(richer, poorer)

    # A wheel of no known toolkit may be the one for machines without a GPU.
    has_cpu_build = any(wheel.toolkit == "cpu" for wheel in richer)
    if has_cpu_build and not any(wheel.toolkit in ("cpu", "") for wheel in poorer):
        yield Change("gpu", "cpu", "the build for machines without a GPU")


def _lower_floors(
    richer: Wheels, poorer: Wheels, gpu_archs: Sequence[str], *, is_gain: bool
) -> Iterator[Change]:
    """The drivers, ROCms, glibcs and CPUs that are new enough only for ``richer``, on some GPU or on none.

    A floor is the oldest version that some wheel accepts.
    """
    richer, poorer = _distinct(richer), _distinct(poorer)
    # For each higher floor of `poorer`: the GPUs on which it is higher, with the floor of `richer` there.
    raised: dict[tuple[Kind, str], dict[str, str]] = defaultdict(dict)
    all_poorer_floors: dict[Kind, list[str]] = defaultdict(list)
    for gpu_arch in (_NO_GPU, *gpu_archs):
        low_floors, high_floors = _floors(richer, gpu_arch), _floors(poorer, gpu_arch)
        for kind in low_floors.keys() & high_floors.keys():
            low, high = low_floors[kind], high_floors[kind]
            all_poorer_floors[kind].append(high)
            if machine_facts.numbers(high) > machine_facts.numbers(low):
                raised[kind, high][gpu_arch] = low

    for (kind, high), low_by_gpu in sorted(raised.items()):
        low = _oldest(list(low_by_gpu.values()))
        before, after = (high, low) if is_gain else (low, high)
        is_lower_elsewhere = machine_facts.numbers(_oldest(all_poorer_floors[kind])) < machine_facts.numbers(
            high
        )
        where = f" on {', '.join(filter(None, low_by_gpu))}" if is_lower_elsewhere else ""
        detail = f"needs {_TITLES.get(kind, kind)} {after} or newer{where}"
        if kind == "driver" and not is_gain:
            detail += _for_function(poorer, low_by_gpu, high)
        yield Change(kind, f"{kind}-{after}", f"{detail}; it was {before}")


def _floors(wheels: Wheels, gpu_arch: str) -> dict[Kind, str]:
    """The floors of the wheels that serve a GPU best, or of all wheels. Unknown ones are left out."""
    needs: dict[Kind, list[str]] = {}
    if gpu_arch != _NO_GPU:
        wheels = _serving_best(wheels, gpu_arch)
        needs["driver"] = [records.support(wheel, gpu_arch).driver for wheel in wheels]
        if archs.is_amd(gpu_arch):
            needs["rocm"] = [_oldest_rocm(wheel, gpu_arch) for wheel in wheels]
    needs["glibc"] = [records.glibc(wheel) for wheel in wheels]
    # Only a build knows its CPU level. Other wheels have the default.
    needs["cpu-level"] = [wheel.cpu_level for wheel in wheels if wheel.cell]
    return {kind: _oldest(versions) for kind, versions in needs.items() if any(versions)}


def _serving_best(wheels: Wheels, gpu_arch: str) -> Wheels:
    """Those that fully run on the GPU or, failing those, in part."""
    fully = [wheel for wheel in wheels if records.support(wheel, gpu_arch).verdict in gpu_rule.FULL]
    return fully or [wheel for wheel in wheels if records.support(wheel, gpu_arch).verdict == "partial"]


def _oldest_rocm(wheel: WheelRecord, gpu_arch: str) -> str:
    """Empty for a wheel that does not use the machine's ROCm."""
    if not wheel.needs_rocm:
        return ""
    return drivers.newest([f"{wheel.needs_rocm}.0", records.support(wheel, gpu_arch).rocm or ""])


def _oldest(versions: Sequence[str]) -> str:
    return min(filter(None, versions), key=machine_facts.numbers)


def _for_function(wheels: Wheels, gpu_archs: Iterable[str], driver: str) -> str:
    """As in ``, for cuMemcpyBatchAsync``; empty if no imported function sets this floor."""
    for gpu_arch in gpu_archs:
        for wheel in wheels:
            support = records.support(wheel, gpu_arch)
            if support.driver == driver and support.driver_function:
                return f", for {support.driver_function}"
    return ""


def _more_pythons(richer: Wheels, poorer: Wheels, pythons: Sequence[str]) -> Iterator[Change]:
    for python in pythons:
        in_richer = any(records.fits_tags(wheel, python) for wheel in richer)
        if in_richer and not any(records.fits_tags(wheel, python) for wheel in poorer):
            yield Change("python", f"python-{python}", f"Python {python}")


def _more_platforms(richer: Wheels, poorer: Wheels) -> Iterator[Change]:
    poorer_platforms = {_platform_of(wheel) for wheel in poorer}
    if "any" in poorer_platforms:
        return
    for platform in sorted({_platform_of(wheel) for wheel in richer} - poorer_platforms):
        yield Change("platform", platform, f"the {platform} platform")


def _more_torches(richer: Wheels, poorer: Wheels) -> Iterator[Change]:
    for torch in sorted({wheel.torch for wheel in richer if wheel.torch and not _is_for_a_nightly(wheel)}):
        if not any(_serves_torch(wheel, torch) for wheel in poorer):
            yield Change("torch", f"torch-{torch}", f"torch {torch}")


def _is_for_a_nightly(wheel: WheelRecord) -> bool:
    """Such a wheel serves one night's torch, and the next release has to leave that behind."""
    return any(re.match(r"torch==[\d.]+dev", line) for line in wheel.requires or ())


def split_names(accept: Sequence[str]) -> list[str]:
    """The names in some ``--accept-loss`` options, each of which may list several."""
    return [name.strip() for listed in accept for name in listed.split(",") if name.strip()]


def means(name: str, loss: Change) -> bool:
    """Whether a user's name means this loss: its own name, its kind, its number, or any name of its GPU."""
    if loss.kind == "gpu" and any(gpu.arch == loss.name for gpu in devices.matches(name)):
        return True
    typed = re.sub(r"[ _=:-]", "", name.lower())
    typed = re.sub(r"^(?:cp|py)3\.?", "python3.", typed)
    own_name = re.sub(r"[_-]", "", loss.name)
    kind = loss.kind.replace("-", "")
    return typed in (own_name, kind, own_name.removeprefix(kind))
