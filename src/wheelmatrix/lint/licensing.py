"""Warnings about the licences of the libraries that a wheel bundles."""

import re
from collections.abc import Iterator, Sequence

from wheelmatrix.binary import limits
from wheelmatrix.release.model import ContentWarning
from wheelmatrix.util import text
from wheelmatrix.vendors import sonames
from wheelmatrix.wheel import licences, sbom
from wheelmatrix.wheel.archive import Archive
from wheelmatrix.wheel.model import Inventory
from wheelmatrix.wheel.sbom import Component

_LICENCE_FILE = re.compile(r"licen[cs]e|copying|notice|third.?party", re.IGNORECASE)
_WORDS_IN_A_HEADING = 6
# A licence names the product, which these libraries' files do not.
_PRODUCTS = {
    "gcc runtime": ("gomp", "gfortran", "quadmath", "stdc++", "gcc_s", "atomic"),
    "nvidia corporation": (*sonames.CUDA, *sonames.OTHER_NVIDIA),
    "advanced micro devices": sonames.ROCM,
}


def check(wheel: Archive, inventory: Inventory, components: Sequence[Component]) -> Iterator[ContentWarning]:
    """``components`` are those of our SBOM."""
    for component in components:
        if licences.is_copyleft(component.licence):
            yield ContentWarning(
                "copyleft-licence",
                f"it bundles {component.title}, whose licence {component.licence} is copyleft",
                "meet that licence's terms for the whole wheel, or do without the library",
            )

    if f"{inventory.dist_info}/{sbom.NAME}" in wheel.members:
        lacking = [each for each in components if _lacks_licence(each)]
        candidates = sorted(library for component in lacking for library in component.libraries)
    else:
        candidates = _surely_of_others(wheel, inventory)
    notices = _own_notices(wheel, components) if candidates else ""
    unknown = [name for name in candidates if not _is_named(name, notices)]
    if unknown:
        yield ContentWarning(
            "unknown-licence",
            f"it bundles {text.first_few(unknown)}, whose licence is not known",
            "add a file with each library's name and licence to the project's `license-files`",
        )


def _lacks_licence(component: Component) -> bool:
    """A compiler's static runtime may be passed on without a text, and a slim image often has none."""
    is_linked = all(library.endswith(".a") for library in component.libraries)
    needs_text = not (is_linked and re.search("WITH (GCC|LLVM)-exception", component.licence))
    return not component.licence or (needs_text and not component.licence_files)


def _surely_of_others(wheel: Archive, inventory: Inventory) -> list[str]:
    """What a wheel without our SBOM bundles. Its own libraries may lie in auditwheel's folder too."""
    vendored = [file.path for file in inventory.native if sonames.is_vendored(file.path)]
    files = [sonames.original_name(path) for path in vendored if _products_of(path)]
    packages = [component.name for component in sbom.found_by_auditwheel(wheel)]
    return sorted({_first_word(name): name for name in (*packages, *files)}.values())


def _own_notices(wheel: Archive, components: Sequence[Component]) -> str:
    """The names and the texts of the licence files that the project itself brings, in lower case."""
    added = tuple(f"/{licences.FOLDER}/{name}" for each in components for name in each.licence_files)
    found = []
    room = limits.METADATA
    for name, member in wheel.members.items():
        if _LICENCE_FILE.search(name) and not name.endswith(added) and member.file_size <= room:
            room -= member.file_size
            found += [name, b"".join(wheel.chunks(member)).decode("latin-1")]
    return "\n".join(found).lower()


def _is_named(library: str, notices: str) -> bool:
    """Whether some notices name a library, as ``libfftw`` or a heading with ``fftw`` names ``libfftw3.so``.

    In running text the bare word may be an ordinary one: a licence that says "in no event" names no libevent.
    """
    word = _first_word(library)
    if any(name in notices for name in _products_of(library)):
        return True
    headings = "\n".join(line for line in notices.splitlines() if len(line.split()) <= _WORDS_IN_A_HEADING)
    with_prefix = re.search(rf"\blib{word}(?![a-z])", notices)
    return bool(word and (with_prefix or re.search(rf"(?<![a-z]){word}(?![a-z])", headings)))


def _products_of(library: str) -> list[str]:
    return [product for product, libraries in _PRODUCTS.items() if sonames.find(library, libraries)]


def _first_word(library: str) -> str:
    return re.split("[^a-z]", library.lower().removeprefix("lib"))[0]
