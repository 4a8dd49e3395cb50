"""GPUs, by the names that people use and tools print."""

import functools
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from wheelmatrix.errors import InputError
from wheelmatrix.gpu import archs

_CAPABILITY = re.compile(
    r"(sm|compute capability|compute cap|compute|cc|cuda)?[ _=-]*(\d{1,2})(\.?)(\d)[af]?"
)
_PROCESSOR = re.compile(r"(?:amdgcn-amd-amdhsa--)?(gfx[1-9]\d?\d[0-9a-f])((?::(?:sramecc|xnack)[+-])*)")
_LONGEST_NAME = 200
# What tools add to a name without changing the chip: maker, memory, board, partition.
_NOISE = re.compile(
    r"^gpu \d+:|\((?:r|tm|rev \w+|nvgpu|uuid: .*)\)|(?<=\d)-\d+[abcq]\b|\bmig\b.*|\bmax.?q\b"
    r"|\b(?:nvidia|corporation|amd|ati|advanced micro devices|inc|gpu|graphics|series|generation|edition"
    r"|founders|with|design|laptop|mobile|notebook|embedded|server|workstation|tensor core|developer kit"
    r"|lhr|oem|oam|vf|hf|sff|ac|hgx|pcie?|dgxs|fhhl|nvl\d*|sxm\d?|hbm\de?|\d+ ?g[ib]?b|\d{2,3}g)\b"
)
_BRANDS = {"geforce", "quadro", "tesla", "grid", "radeon", "instinct", "jetson"}
_SERIES = {"gt", "gtx", "rtx", "rx"}
_PREFIXES = _BRANDS | _SERIES | {"pro", "ai", "agx"}
_SUFFIXES = {"ada", "blackwell", "pascal"}


class Gpu(msgspec.Struct, frozen=True):
    """A device. An AMD ``arch`` holds the device's modes where they are known: ``gfx90a:xnack-``."""

    name: str
    arch: str

    def __str__(self) -> str:
        return self.arch if self.name == self.arch else f"{self.name} ({self.arch})"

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
    table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return msgspec.convert(table, dict[str, Family])


def examples(arch: str) -> tuple[str, ...]:
    """The best known GPUs of an arch, by their short names."""
    names = family.names[:2] if (family := families().get(arch)) else ()
    return tuple(re.sub(r"^(GeForce|Tesla|Instinct|Radeon(?= RX)) ", "", name) for name in names)


def short(arch: str) -> str:
    """``8.6`` for ``sm_86``; an AMD arch as it is."""
    parsed = archs.parse(arch)
    return parsed.capability if isinstance(parsed, archs.NvidiaArch) else arch


def find(name: str) -> Gpu:
    """The GPU of a product name, code name, compute capability or arch."""
    found = matches(name)
    if len({gpu.arch for gpu in found}) == 1:
        return found[0]
    if found:
        choices = ", ".join({gpu.arch: str(gpu) for gpu in found}.values())
        raise InputError(f"the GPU name {name!r} is ambiguous: {choices}", "give the full name, or the arch")
    close = _suggestions(name[:_LONGEST_NAME])
    raise InputError(
        f"unknown GPU {name[:_LONGEST_NAME]!r}" + (f"; did you mean {', '.join(close)}?" if close else ""),
        "give a name such as T4 or MI300X, or an arch such as 8.6, sm_86 or gfx90a; "
        "`nvidia-smi --query-gpu=compute_cap --format=csv` and `rocminfo` print it",
    )


def matches(name: str) -> tuple[Gpu, ...]:
    """Every GPU that a name may mean."""
    text = " ".join(name[:_LONGEST_NAME].lower().split())
    if arch := _arch(text):
        return (Gpu(arch, arch),)
    if "[" in text or "/" in text:  # lspci's "GA102 [GeForce RTX 3090]", AMD's "MI250X/MI250"
        return tuple(
            gpu for part in re.split(r"[][/]", text) if re.search(r"[a-z]\s?\d", part) for gpu in _named(part)
        )
    return _named(text)


def _arch(text: str) -> str:
    if found := _PROCESSOR.fullmatch(text):
        features = found[2].split(":")[1:]
        return (
            str(archs.parse(found[1] + found[2])) if len({f[:-1] for f in features}) == len(features) else ""
        )
    if not (found := _CAPABILITY.fullmatch(text)):
        return ""
    prefix, major, dot, minor = found.groups()
    arch = f"sm_{int(major)}{minor}"
    # A GPU newer than the table is taken at its word, unless it reads like a CUDA version or a model number.
    newer = int(major) >= 10 if prefix == "sm" else bool(dot) and int(major) > 12 and prefix != "cuda"
    return arch if arch in families() or newer else ""


def _named(text: str) -> tuple[Gpu, ...]:
    words = _words(text)
    keys = ["".join(words)]
    if re.search("laptop|mobile|notebook", text):
        keys.insert(0, keys[0] + "m")
    unbranded = "".join(word for word in words if word not in _BRANDS)
    if unbranded[:1].isalpha():  # "Tesla A100" is an A100, but a "Quadro 4000" is no RTX 4000
        keys.append(unbranded)
    return next((tuple(_index()[key]) for key in keys if key in _index()), ())


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+(?:\.\d)?", _NOISE.sub(" ", name.lower().replace("_", " ")))


def _keys(name: str) -> Iterator[str]:
    """A name, and what is left of it without its brand, its series or its generation."""
    words = _words(name)
    while words:
        yield "".join(words)
        if len(words) > 1 and words[-1] in _SUFFIXES:
            yield "".join(words[:-1])
        if words[0] in ("geforce", "radeon") and words[1] in _SERIES:
            yield "".join([words[0], *words[2:]])
        if words[:2] == ["rtx", "pro"]:
            yield f"rtx{words[2]}"
        words = words[1:] if words[0] in _PREFIXES else []


@functools.cache
def _index() -> dict[str, list[Gpu]]:
    index: dict[str, list[Gpu]] = {}
    for arch, family in families().items():
        for name in family.names:
            for key in _keys(name):
                index.setdefault(key, []).append(Gpu(name, arch))
    for arch, family in families().items():
        for name in (*family.chips, family.generation):
            key = "".join(_words(name))
            if name in family.chips:  # "Vega 10" is the chip, whatever product borrowed its name
                index.pop(key, None)
            index.setdefault(key, []).append(Gpu(name, arch))
    return index


def _suggestions(name: str) -> list[str]:
    import difflib

    key = "".join(word for word in _words(name) if word not in _BRANDS)
    longer = [known for known in _index() if len(key) > 2 and known.startswith(key)]
    close = (*longer, *difflib.get_close_matches(key, _index(), n=8, cutoff=0.7))
    return list(dict.fromkeys(_index()[known][0].name for known in close))[:4]
