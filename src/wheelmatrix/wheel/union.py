"""Making one wheel that holds the files of several builds of the same package."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wheelmatrix import machine_facts
from wheelmatrix.util import text
from wheelmatrix.util.errors import FailedError
from wheelmatrix.wheel import archive, metadata, names, rewrite, writer
from wheelmatrix.wheel.archive import Archive
from wheelmatrix.wheel.writer import Content


class Part(NamedTuple):
    """One of the wheels to join."""

    name: str
    wheel: Path
    rank: int | None = None
    """Where parts have different files under one name, the lowest rank wins. A part with none never does."""


class Union(NamedTuple):
    """The joined wheel."""

    wheel: Path
    members: dict[str, set[str]]
    """For each part, by its name: its files that are in the wheel, byte for byte."""


def join(parts: Sequence[Part], folder: Path) -> Union:
    """Write the union of some wheels into ``folder``. It requires all that any of them does."""
    _check_same_release(parts)
    # The wheel installs only where all of its parts would.
    strictest = max(parts, key=lambda part: _glibc_needed(part.wheel)).wheel
    path = folder / strictest.name
    with contextlib.ExitStack() as stack:
        archives = {part: stack.enter_context(archive.opened(part.wheel)) for part in parts}
        first = archives[parts[0]]
        dist_info = metadata.dist_info(first)
        regenerated = {
            f"{dist_info}/METADATA": _joined_metadata(archives, f"{dist_info}/METADATA"),
            f"{dist_info}/WHEEL": rewrite.with_tags(
                metadata.Headers.of(first, f"{dist_info}/WHEEL"), _tags(strictest)
            ),
        }
        record = f"{dist_info}/RECORD"
        versions = _versions_by_name(archives, without={record, *regenerated})
        winners = _winners(versions, dist_info)

        target = stack.enter_context(writer.created(path))
        # Installers expect the dist-info folder last.
        for name in sorted(winners, key=lambda name: (name.startswith(dist_info), name)):
            part = winners[name]
            target.add(name, archives[part].members[name], versions[name][part])
        template = first.members[f"{dist_info}/METADATA"]
        for name, data in regenerated.items():
            target.add(name, template, writer.deflated(data))
        target.add_record(record, template)

    members: dict[str, set[str]] = {part.name: set() for part in parts}
    for name, by_part in versions.items():
        for part, content in by_part.items():
            if content.sha256 == by_part[winners[name]].sha256:
                members[part.name].add(name)
    return Union(path, members)


def _check_same_release(parts: Sequence[Part]) -> None:
    """Refuse parts that differ in name, version, Python tag or ABI tag."""
    first = parts[0].wheel
    for part in parts:
        if part.wheel.stem.rpartition("-")[0] != first.stem.rpartition("-")[0]:
            raise FailedError(
                f"{first.name} ({parts[0].name}) and {part.wheel.name} ({part.name}) cannot become one wheel",
                "give every part the same name, version and Python tag, with `version:` and `python-tag:`",
            )


def _glibc_needed(wheel: Path) -> tuple[bool, tuple[int, ...]]:
    """A sort key for the glibc that a wheel needs. A plain ``linux`` tag promises nothing, and is last."""
    glibc = names.parse(wheel.name).glibc
    return not glibc, tuple(machine_facts.numbers(glibc))


def _tags(wheel: Path) -> str:
    return "-".join(wheel.stem.split("-")[-3:])


def _joined_metadata(archives: Mapping[Part, Archive], name: str) -> bytes:
    """The parts' METADATA, which may differ in its requirements and in nothing else."""
    requirements: list[str] = []
    rest: dict[bytes, Part] = {}
    for part, members in archives.items():
        headers = metadata.Headers.of(members, name)
        requirements += headers.all("Requires-Dist")
        headers.remove("Requires-Dist")
        rest[bytes(headers)] = part
    winner = _winner(list(rest.values())) if len(rest) > 1 else next(iter(archives))
    if winner is None:
        raise _conflict([name], list(rest.values()))
    joined = metadata.Headers.of(archives[winner], name)
    joined.add("Requires-Dist", requirements)
    return bytes(joined)


def _versions_by_name(archives: Mapping[Part, Archive], without: set[str]) -> dict[str, dict[Part, Content]]:
    versions: dict[str, dict[Part, Content]] = {}
    for part, members in archives.items():
        for name, member in members.members.items():
            if name not in without:
                content = writer.measure(
                    [members.stored(member)], member.compress_type, members.chunks(member)
                )
                versions.setdefault(name, {})[part] = content
    return versions


def _winners(versions: Mapping[str, Mapping[Part, Content]], dist_info: str) -> dict[str, Part]:
    """For each name, the part whose file the wheel gets."""
    winners = {}
    conflicting = []
    for name, by_part in versions.items():
        all_agree = len({content.sha256 for content in by_part.values()}) == 1
        # A bill of materials differs for every build. Ours, for the whole, is added afterwards.
        is_a_report = name.startswith(f"{dist_info}/sboms/")
        winner = next(iter(by_part)) if all_agree or is_a_report else _winner(list(by_part))
        if winner is None:
            conflicting.append(name)
        else:
            winners[name] = winner
    if conflicting:
        raise _conflict(conflicting, list(versions[conflicting[0]]))
    return winners


def _winner(candidates: Sequence[Part]) -> Part | None:
    """The one part with the lowest rank."""
    ranks = [part.rank for part in candidates if part.rank is not None]
    best = [part for part in candidates if ranks and part.rank == min(ranks)]
    return best[0] if len(best) == 1 else None


def _conflict(files: Sequence[str], candidates: Sequence[Part]) -> FailedError:
    named = text.first_few(files)
    return FailedError(
        f"{' and '.join(part.name for part in candidates)} have different files under one name: {named}",
        "have the project put the toolkit in the file's name, or say whose file wins with `combine-prefer`",
    )
