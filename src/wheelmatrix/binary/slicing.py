"""Cuts a file's GPU code down to some archs.

Each linked container is rewritten where it lies: the kept images go to its front, and zeros fill the rest.
No address changes in that step, so it works on any file. Where it can, ``compaction`` then takes the
zeros out.
"""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from typing import IO

from wheelmatrix.binary import compaction, finder, limits, windows
from wheelmatrix.binary.device_code import Container, Entry
from wheelmatrix.binary.span import DamagedError, Span
from wheelmatrix.util.errors import FailedError
from wheelmatrix.vendors import archs, gpu_rule
from wheelmatrix.vendors.archs import AmdArch, NvidiaArch


def matches_arch(image: str, wanted: str) -> bool:
    """Whether an image is the wanted arch, or ties with it, as ``sm_90a`` does with ``sm_90``."""
    held = archs.parse(image)
    asked = archs.parse(wanted)
    if isinstance(held, NvidiaArch) and isinstance(asked, NvidiaArch):
        return held.kind == asked.kind and held.number == asked.number
    if isinstance(held, AmdArch) and isinstance(asked, AmdArch):
        return held.processor == asked.processor and not held.contradicts(asked)
    return False


@functools.lru_cache(maxsize=limits.SHAPES)
def kept_archs(held: frozenset[str], wanted: frozenset[str]) -> frozenset[str]:
    """The archs to keep: the wanted ones and, for each that is not held, those that serve its GPUs."""
    kept = {image for image in held if any(matches_arch(image, arch) for arch in wanted)}
    gpus_of_absent_archs = archs.ordered(gpu for arch in wanted - held for gpu in gpu_rule.reach(arch))
    for gpu in gpus_of_absent_archs:
        if gpu_rule.serves(kept, gpu) != gpu_rule.serves(held, gpu):
            kept.update(gpu_rule.candidates(held, gpu))
    return frozenset(kept)


def cut(source: Span, wanted: frozenset[str], target: IO[bytes], budget: limits.Budget) -> bool:
    """Write the sliced file to an empty ``target``, and read it again as a check.

    If nothing would change, write nothing and return False.
    """
    if source.peek(0, len(windows.MAGIC)) == windows.MAGIC:
        # A DLL may be signed, and no sliced one has been tried on Windows.
        return False

    expected = hashlib.sha256()
    copied_up_to = 0
    is_lone_container = False
    for container in _linked_containers(source, budget):
        is_lone_container = container.span.size == source.size
        kept = _kept_entries(container, wanted)
        if len(kept) < len(container.entries):
            # Seeking past the end of the last container that was cut leaves zeros behind it.
            target.seek(copied_up_to)
            unchanged = source.part(copied_up_to, container.span.start - copied_up_to, "host code")
            target.writelines(unchanged.chunks())
            if container.write(kept, target):
                copied_up_to = container.span.end
            else:
                kept = container.entries
        for piece in _fingerprint(kept):
            expected.update(piece)
    if not copied_up_to:
        return False

    # In a file of its own, a container needs no padding, and may not have any.
    if not is_lone_container:
        target.seek(copied_up_to)
        target.writelines(source.after(copied_up_to).chunks())
        target.truncate(source.size)
        compaction.compact(target)

    if _digest_of_images(Span.of_file(target), limits.Budget(budget.size)) != expected.digest():
        raise FailedError(
            "once sliced, it does not hold the images that were to be kept",
            "report this, with the wheel; meanwhile `slice: never` builds each arch set by itself",
        )
    return True


def _linked_containers(file: Span, budget: limits.Budget) -> Iterator[Container]:
    for found in finder.scan(file, budget, data=False):
        if isinstance(found, finder.Found) and found.place == "linked":
            yield found.container


def _kept_entries(container: Container, wanted: frozenset[str]) -> Sequence[Entry]:
    """The entries that stay. Those that are no image, such as LTO IR, always do."""
    images = [entry for entry in container.entries if entry.image]
    kept = kept_archs(frozenset(entry.arch for entry in images), wanted)
    kept_images = [entry for entry in images if entry.arch in kept]
    if images and not kept_images:
        # An empty container would pass for one that never had kernels, and hide that they are missing.
        kept_images = [_smallest_with_kernels(container, images)]
    return [entry for entry in container.entries if entry in kept_images or not entry.image]


def _smallest_with_kernels(container: Container, images: Sequence[Entry]) -> Entry:
    by_size = sorted(images, key=lambda entry: entry.span.size)
    for entry in by_size:
        if container.examine(entry).kernels:
            return entry
    return by_size[0]


def _fingerprint(entries: Sequence[Entry]) -> Iterator[bytes]:
    """The bytes that tell one container's entries from any others."""
    yield f"{len(entries)} entries".encode()
    for entry in entries:
        yield f"{entry.arch}:{entry.span.size}".encode()
        yield from entry.span.chunks()


def _digest_of_images(file: Span, budget: limits.Budget) -> bytes:
    """The digest of the entries of a file's linked containers; empty if the file cannot be read."""
    digest = hashlib.sha256()
    try:
        for container in _linked_containers(file, budget):
            for piece in _fingerprint(container.entries):
                digest.update(piece)
    except DamagedError:
        return b""
    return digest.digest()
