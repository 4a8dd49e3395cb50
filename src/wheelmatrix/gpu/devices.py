"""GPUs, by the names that people use and tools print.

The compatibility page repeats ``matches`` in JavaScript over ``lookup_tables``, and a test compares the two.
"""

import functools
import re
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from wheelmatrix.errors import InputError
from wheelmatrix.gpu import archs, product_names

_LONGEST_NAME = 200
_MOST_SUGGESTIONS = 4
# The groups are the prefix, the major number, the dot if there is one, and the minor number.
_CAPABILITY = re.compile(
    r"(sm|compute capability|compute cap|compute|cc|cuda)?[ _=-]*(\d{1,2})(\.?)(\d)[af]?", re.ASCII
)
_AMD_TARGET = re.compile(
    r"(?:amdgcn-amd-amdhsa--)?(gfx[1-9]\d?\d[0-9a-f])((?::(?:sramecc|xnack)[+-])*)", re.ASCII
)
# Mesa names the processor in brackets: "AMD Radeon Graphics (RADV GFX1151)".
_PROCESSOR_IN_BRACKETS = re.compile(r"\(.*\b(gfx[1-9]\d?\d[0-9a-f])\b", re.ASCII)
# The groups are the whole words, and the word that was cut.
_CUT_SHORT = re.compile(r"(.*?)([a-z0-9]*)(?:\.\.\.|\u2026)", re.ASCII)
_SEPARATORS = re.compile(r"[\[\]/]|\((?:radv|radeonsi,) ", re.ASCII)
_LAPTOP = re.compile(r"laptop|mobile|notebook")
_NAMES_A_GPU = re.compile(r"\b(?:nvidia|geforce|quadro|tesla|grid|radeon|instinct|[gr]tx|rx)", re.ASCII)


class Gpu(msgspec.Struct, frozen=True):
    """A device. An AMD ``arch`` holds the device's modes where they are known: ``gfx90a:xnack-``."""

    name: str
    arch: str

    def __str__(self) -> str:
        if self.name == self.arch:
            return self.arch
        return f"{self.name} ({self.arch})"

    @property
    def is_nvidia(self) -> bool:
        return self.arch.startswith("sm_")


class Family(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The GPUs of one arch. ``devices.toml`` explains the fields."""

    generation: str
    cuda: str = ""
    generic: str = ""
    names: tuple[str, ...] = ()
    chips: tuple[str, ...] = ()


@functools.cache
def families() -> dict[str, Family]:
    """Every known GPU arch, NVIDIA's and then AMD's, from old to new."""
    return msgspec.convert(_read_table("devices.toml"), dict[str, Family])


def examples(arch: str) -> tuple[str, ...]:
    """The best known GPUs of an arch, by their short names."""
    family = families().get(arch)
    if family is None:
        return ()
    brand = re.compile(r"^(GeForce|Tesla|Instinct|Radeon(?= RX)) ")
    return tuple(brand.sub("", name) for name in family.names[:2])


def short(arch: str) -> str:
    """``8.6`` for ``sm_86``; an AMD arch as it is."""
    parsed = archs.parse(arch)
    if isinstance(parsed, archs.NvidiaArch):
        return parsed.capability
    return arch


def find(name: str) -> Gpu:
    """The GPU of a product name, code name, cloud instance type, compute capability or arch."""
    found = matches(name)
    by_arch: dict[str, Gpu] = {}
    for gpu in found:
        by_arch.setdefault(gpu.arch, gpu)
    if len(by_arch) == 1:
        return found[0]

    name = name[:_LONGEST_NAME]
    if found and _CUT_SHORT.fullmatch(name.strip()):
        raise InputError(
            f"the GPU name {name!r} is ambiguous: it is cut too short",
            "give the full name, which `nvidia-smi -L` prints",
        )
    if found:
        choices = ", ".join(str(gpu) for gpu in by_arch.values())
        raise InputError(f"the GPU name {name!r} is ambiguous: {choices}", "give the full name, or the arch")

    cause = f"unknown GPU {name!r}"
    suggestions = _suggestions(name)
    if suggestions:
        cause += f"; did you mean {', '.join(suggestions)}?"
    raise InputError(
        cause,
        "give a name such as T4 or MI300X, or an arch such as 8.6, sm_86 or gfx90a; "
        "`nvidia-smi --query-gpu=compute_cap --format=csv` and `rocminfo` print it",
    )


def matches(name: str) -> tuple[Gpu, ...]:
    """Every GPU that a name may mean. The name is ambiguous if their archs differ."""
    text = " ".join(name[:_LONGEST_NAME].lower().split())
    arch = _nvidia_arch(text) or _amd_arch(text)
    if arch:
        return (Gpu(arch, arch),)

    for pattern, gpu_name in _instance_types().items():
        instance = re.fullmatch(pattern, text, re.ASCII)
        if instance:
            return _by_name(gpu_name.lower() or instance[1])

    cut = _CUT_SHORT.fullmatch(text)
    if cut:
        return _by_start(product_names.words(cut[1]), cut[2])
    if _SEPARATORS.search(text):
        return _by_parts(_SEPARATORS.split(text))
    return _by_name(text)


def lookup_tables() -> dict[str, object]:
    """All the data that ``matches`` uses, ready for JSON."""
    patterns = {
        "capability": _CAPABILITY,
        "amdTarget": _AMD_TARGET,
        "processorInBrackets": _PROCESSOR_IN_BRACKETS,
        "cutShort": _CUT_SHORT,
        "separators": _SEPARATORS,
        "laptop": _LAPTOP,
        "namesAGpu": _NAMES_A_GPU,
        "noise": product_names.NOISE,
        "word": product_names.WORD,
    }
    return {
        "patterns": {name: pattern.pattern for name, pattern in patterns.items()},
        "archs": list(families()),
        "brands": sorted(product_names.BRANDS),
        "instanceTypes": list(_instance_types().items()),
        "index": {key: [(gpu.name, gpu.arch) for gpu in gpus] for key, gpus in _index().items()},
        "shortForms": [(form, gpu.name, gpu.arch) for form, gpu in _short_forms()],
    }


def _nvidia_arch(text: str) -> str:
    capability = _CAPABILITY.fullmatch(text)
    if capability is None:
        return ""
    prefix, major, dot, minor = capability.groups()
    arch = f"sm_{int(major)}{minor}"
    if arch in families():
        return arch
    # A GPU newer than the table is taken at its word, unless it reads like a CUDA version or a model number.
    if prefix == "sm" and int(major) >= 10:
        return arch
    if prefix != "cuda" and dot and int(major) > 12:
        return arch
    return ""


def _amd_arch(text: str) -> str:
    in_brackets = _PROCESSOR_IN_BRACKETS.search(text)
    if in_brackets:
        return in_brackets[1]
    target = _AMD_TARGET.fullmatch(text)
    if target is None:
        return ""
    processor, features = target.groups()
    if features.count("xnack") > 1 or features.count("sramecc") > 1:
        return ""
    return str(archs.parse(processor + features))


def _by_name(text: str) -> tuple[Gpu, ...]:
    words = product_names.words(text)
    if _LAPTOP.search(text):
        # An older laptop GPU ends in M, and has another chip than its namesake.
        laptop = _index().get("".join(words) + "m")
        if laptop:
            return tuple(laptop)

    found = _by_words(words)
    # Words that we do not know may follow a model, as in "RTX 4090 Gaming Trio". Only where something says
    # that it is a GPU's name, for "M4 Max" is no Tesla M4.
    while not found and _NAMES_A_GPU.search(text) and len(words) > 1 and _is_trimming(words[-1]):
        words = words[:-1]
        if any(character.isdigit() for character in "".join(words)):
            found = _by_words(words)
    return found


def _is_trimming(word: str) -> bool:
    """Whether a last word can be left out: it is no number, and no generation such as Ada."""
    return word.isalpha() and word not in _index()


def _by_words(words: list[str]) -> tuple[Gpu, ...]:
    for form in (words, product_names.without_brand(words)):
        found = _index().get("".join(form))
        if found:
            return tuple(found)
    return ()


def _by_parts(parts: list[str]) -> tuple[Gpu, ...]:
    """A name of several parts: lspci's "GA102 [GeForce RTX 3090]", or AMD's "MI250X/MI250"."""
    named = []
    for part in parts:
        # A bare number continues the part before it, as in "RX 5600/5700".
        if "".join(product_names.words(part))[:1].isalpha():
            gpus = _by_name(part)
            if gpus:
                named.append(gpus)

    everything = tuple(gpu for gpus in named for gpu in gpus)
    # A chip's name settles which of two cards of one name this is.
    common_archs = {gpu.arch for gpu in everything}
    for gpus in named:
        common_archs &= {gpu.arch for gpu in gpus}
    agreed = tuple(gpu for gpu in everything if gpu.arch in common_archs)
    return agreed or everything


def _by_start(whole_words: list[str], cut_word: str) -> tuple[Gpu, ...]:
    """The GPUs whose names start so. The word that was cut may be one that the table leaves out."""
    for last in (cut_word, ""):
        for form in (whole_words, product_names.without_brand(whole_words)):
            if whole_words and not form:
                continue
            start = " ".join([*form, last])
            found = [gpu for spelling, gpu in _short_forms() if f"{spelling} ".startswith(start)]
            if found:
                return tuple(dict.fromkeys(found))
    return ()


def _suggestions(name: str) -> list[str]:
    # Importing it takes longer than finding a GPU.
    import difflib

    key = "".join(word for word in product_names.words(name) if word not in product_names.BRANDS)
    longer = [known for known in _index() if len(key) > 2 and known.startswith(key)]
    similar = difflib.get_close_matches(key, _index(), n=2 * _MOST_SUGGESTIONS, cutoff=0.7)
    names = dict.fromkeys(_index()[known][0].name for known in (*longer, *similar))
    return list(names)[:_MOST_SUGGESTIONS]


@functools.cache
def _index() -> dict[str, list[Gpu]]:
    """The GPUs that each key may mean."""
    index: dict[str, list[Gpu]] = {}
    for arch, family in families().items():
        for name in family.names:
            for key in dict.fromkeys(product_names.keys(name)):
                index.setdefault(key, []).append(Gpu(name, arch))

    for arch, family in families().items():
        for chip in family.chips:
            # "Vega 10" is the chip, whatever product borrowed its name.
            index["".join(product_names.words(chip))] = [Gpu(chip, arch)]
        generation = "".join(product_names.words(family.generation))
        index.setdefault(generation, []).append(Gpu(family.generation, arch))
    return index


@functools.cache
def _short_forms() -> list[tuple[str, Gpu]]:
    """Each product's name, with and without its brand and series, with single spaces between the words."""
    forms = []
    for arch, family in families().items():
        for name in family.names:
            for words in product_names.short_forms(name):
                forms.append((" ".join(words), Gpu(name, arch)))
    return forms


@functools.cache
def _instance_types() -> dict[str, str]:
    return _read_table("instances.toml")


def _read_table(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))
