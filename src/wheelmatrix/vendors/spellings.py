"""The ways in which people and build systems spell archs and toolkit versions."""

import re
from collections.abc import Callable, Iterable
from typing import Literal, assert_never

from wheelmatrix import machine_facts
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import toolkit_facts
from wheelmatrix.vendors.archs import AmdArch, NvidiaArch, ordered, parse
from wheelmatrix.vendors.toolkit import Kind, Toolkit, vendor_of, vendors

Style = Literal["cmake", "torch", "numbers"]

_LONGEST_LIST = 4000
_LONGEST_VERSION = 200
_HOW = "write archs such as sm_80, 8.6, 9.0+PTX, compute_90 or gfx90a"
# NVIDIA adds no chips below this number, so an unknown one there is a mistake.
_FIRST_OPEN_NUMBER = 100

_FROM_THE_HOST = "depends on the GPUs of the machine that builds"
_REFUSED = {
    "native": _FROM_THE_HOST,
    "auto": _FROM_THE_HOST,
    "common": "is another list in each build system",
    "manual": "is a build system's switch, and names no arch",
    "off": "is a build system's switch, and names no arch",
    "cdna": "may mean its first generation or all of them (cdna1 to cdna4)",
    "rdna": "may mean its first generation or all of them (rdna1 to rdna4)",
    "gfx000": "is what ROCm's tools print for the CPU",
}

_NVIDIA = re.compile(
    r"(?P<prefix>sm[_-]?|cc|compute_?)?(?P<major>[1-9]\d?)\.?(?P<minor>\d)(?P<suffix>[af]?)"
    r"(?P<form>-real|-virtual|\+ptx)?"
)
_AMD = re.compile(r"(gfx(?:\d{2,3}[0-9a-f](?:-strict)?|\d{1,2}(?:-\d)?-generic))((?::[a-z]+[+-])*)")
# AMD's families, as in gfx110X-dgpu.
_AMD_FAMILY = re.compile(r"(gfx\d{2,3}[0-9a-fx])(?:-(all|dcgpu|dgpu|igpu))?")
_AMD_INTEGRATED = re.compile(r"gfx(902|909|90c|1013|103[356]|1103|115\d)")
_XNACK_SPELLINGS = {"_noxnack": ":xnack-", "_xnack": ":xnack+", "+xnack": ":xnack+"}

# The names of generations and chips. Each stands for those of its archs that the toolkit has.
GENERATIONS = {
    "kepler": "3.5",
    "kepler+tesla": "3.7",
    "maxwell": "5.0 5.2",
    "maxwell+tegra": "5.3",
    "pascal": "6.0 6.1",
    "pascal+tegra": "6.2",
    "volta": "7.0",
    "volta+tegra": "7.2",
    "turing": "7.5",
    "ampere": "8.0 8.6",
    "ampere+tegra": "8.7",
    "ada": "8.9",
    "hopper": "9.0",
    "blackwell": "10.0 10.3 12.0 12.1",
    "cdna1": "gfx908",
    "cdna2": "gfx90a",
    "cdna3": "gfx942",
    "cdna4": "gfx950",
    "rdna1": "gfx1010 gfx1011 gfx1012",
    "rdna2": "gfx103x",
    "rdna3": "gfx110x",
    "rdna3.5": "gfx115x",
    "rdna4": "gfx120x",
    "navi10": "gfx1010",
    "navi12": "gfx1011",
    "navi14": "gfx1012",
    "navi21": "gfx1030",
    "navi22": "gfx1031",
    "navi23": "gfx1032",
    "navi24": "gfx1034",
    "navi31": "gfx1100",
    "navi32": "gfx1101",
    "navi33": "gfx1102",
    "navi44": "gfx1200",
    "navi48": "gfx1201",
    "vega10": "gfx900",
    "vega20": "gfx906",
}


def _processor_of_override(version: re.Match[str]) -> str:
    major, minor, stepping = version.groups()
    return f"gfx{major}{minor}{int(stepping):x}"


def _as_ptx(setting: re.Match[str]) -> str:
    return re.sub(r"[\d.]+", r"\g<0>-virtual", setting[1])


def _archs_of_file_name(name: re.Match[str]) -> str:
    return " ".join(part for part in name[0].split(".") if part not in GENERATIONS)


# Each pattern and its replacement, applied in this order.
_REWRITES: tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...] = (
    # HSA_OVERRIDE_GFX_VERSION=10.3.0
    (r"hsa_override_gfx_version=(\d{1,2})\.(\d)\.(\d{1,2})", _processor_of_override),
    # An extra of AMD's wheels: torch[device-gfx1100]
    (r"(?<![\w.-])[\w.-]+\[device-(gfx\w+)\]", r"\1"),
    # Quotes and brackets
    (r"[\"'\\\[\]]", ""),
    # OpenCV's -DCUDA_ARCH_PTX=8.6
    (r"(?:-d|\b)cuda_arch_ptx=([\d.,; ]+)", _as_ptx),
    # In arch=compute_80,code=sm_80, only the code counts.
    (r"(?<!\w)-{0,2}(?:gpu-architecture|arch)[= ]compute_\w+[, ]+-{0,2}(?:gpu-)?code[= ]", " "),
    # The compilers' flags
    (r"(?<![\w+-])--?(?:gencode|generate-code)\b=?", " "),
    (r"(?<![\w+-])--?(?:arch|gpu-architecture|offload-arch|cuda-gpu-arch|amdgpu-target|gpu)[= ]", " "),
    # The names of variables: TORCH_CUDA_ARCH_LIST=, -DGPU_TARGETS:STRING=
    (
        r"(?<![\w+-])(?:-d|export )?\w*(?:archs?|architectures?|targets?|sm|cap|list|bin|name)(?::string)?=",
        " ",
    ),
    (r"\b\w*(?:generation|families|capability)=", " "),
    # AMD's target triple
    (r"amdgcn-amd-amdhsa--?", ""),
    # One arch in several words: "compute capability 8.6", "navi 21", "8.6 + PTX", "Ada Lovelace"
    (r"\bcompute capability\b:? ?", "cc"),
    (r"\b(sm|cc|navi|vega|rdna|cdna) (?=\d)", r"\1"),
    (r" ?\+ ?ptx\b", "+ptx"),
    (r"\bada lovelace\b", "ada"),
    # A part of a wheel's name: sm80.sm86.ampere
    (r"\bsm\d+[af]?(?:\.sm\d+[af]?)*\.(?=[a-z])(?:sm\d+[af]?|[a-z]+)", _archs_of_file_name),
)


def parse_archs(text: str, toolkit: Toolkit | None = None) -> tuple[str, ...]:
    """The canonical archs of a list in any spelling. ``toolkit`` decides ``all`` and family names.

    Whether that toolkit has each arch is a question for ``toolkit_facts.why_not``.
    """
    if len(text) > _LONGEST_LIST:
        raise InputError(f"an arch list of {len(text):,} characters is too long", _HOW)
    plain = " ".join(text.lower().split())
    if not plain.isascii():
        raise InputError(f"{text!r} is not an arch list: it holds more than ASCII", _HOW)
    cuda_version = re.search(r"\bcuda ?(\d+\.\d)\b", plain)
    if cuda_version:
        raise InputError(
            f"CUDA {cuda_version[1]} may mean a toolkit or a compute capability",
            f"for the compute capability, write {cuda_version[1]} alone",
        )

    words = _split_arch_list(plain)
    if not words:
        raise InputError("the arch list is empty", _HOW)
    return ordered(arch for word in words for arch in _archs_of_word(word, toolkit))


def _split_arch_list(text: str) -> list[str]:
    """The words of an arch list that is in lower case, with single spaces."""
    # Most lists are one plain arch, and a matrix can have thousands.
    if re.search(r"[= ,;+-]|\.[a-z]", text):
        for pattern, replacement in _REWRITES:
            text = re.sub(pattern, replacement, text)
    return re.findall(r"[^\s,;]+", text)


def _archs_of_word(word: str, toolkit: Toolkit | None) -> list[str]:
    if word in _REFUSED:
        raise InputError(f"{word} {_REFUSED[word]}", f"name the archs: {_HOW}")
    if word in ("all", "all-major"):
        return _all(word, toolkit)
    if word.removesuffix("+ptx") in GENERATIONS:
        return _generation(word, toolkit)

    names = _amd(word, toolkit) if word.startswith("gfx") else _nvidia(word)
    for name in names:
        _check_exists(name, toolkit)
    return names


def _all(word: str, toolkit: Toolkit | None) -> list[str]:
    """What nvcc takes ``all`` and ``all-major`` for. Both have PTX for the newest major version."""
    names = toolkit_facts.archs(toolkit) if toolkit and toolkit.kind == "cuda" else None
    if not names:
        where = f"for {toolkit.title}" if toolkit else "without a CUDA version"
        raise InputError(f"what {word} holds is not known {where}", f"name the archs: {_HOW}")

    numbers = sorted(int(name.removeprefix("sm_")) for name in names if re.fullmatch(r"sm_\d+", name))
    majors = [number for number in numbers if number % 10 == 0]
    chosen = numbers if word == "all" else [numbers[0], *majors]
    return [*(f"sm_{number}" for number in chosen), f"compute_{majors[-1]}"]


def _generation(word: str, toolkit: Toolkit | None) -> list[str]:
    """A generation's archs. With ``+PTX``, the newest of them gets PTX too."""
    members = []
    for member in GENERATIONS[word.removesuffix("+ptx")].split():
        members += _archs_of_word(member, toolkit)
    members = _those_available(members, toolkit)
    if word.endswith("+ptx"):
        members += _archs_of_word(f"{members[-1]}+ptx", toolkit)
    return members


def _those_available(archs: list[str], toolkit: Toolkit | None) -> list[str]:
    """Those that the toolkit has. If it has none, they all stay, so that the planner says why not."""
    if toolkit is None:
        return archs
    return [arch for arch in archs if not toolkit_facts.why_not(toolkit, arch)] or archs


def _amd(word: str, toolkit: Toolkit | None) -> list[str]:
    unsigned = re.fullmatch(r"(gfx\w+)-xnack", word)
    if unsigned:
        processor = unsigned[1]
        raise InputError(
            f"{word} may mean with or without xnack", f"write {processor}:xnack+ or {processor}:xnack-"
        )

    # File names cannot hold a colon everywhere, so features have other spellings.
    canonical = re.sub(r"-(?=(?:xnack|sramecc)[+-])", ":", word)
    for spelling, feature in _XNACK_SPELLINGS.items():
        canonical = canonical.replace(spelling, feature)
    target = _AMD.fullmatch(canonical)
    if target:
        features = sorted(set(target[2].split(":")[1:]))
        arch = AmdArch(target[1], tuple(features))
        _check_features(arch, word)
        return [str(arch)]

    family = _AMD_FAMILY.fullmatch(word)
    members = _amd_family(family[1], family[2]) if family else []
    if not members:
        raise InputError(f"{word!r} is not an AMD target", _HOW)
    return _those_available(members, toolkit)


def _check_features(arch: AmdArch, word: str) -> None:
    for name in arch.modes:
        if f"{name}+" in arch.features and f"{name}-" in arch.features:
            raise InputError(f"{word} turns {name} both on and off", f"leave {name} out for either")
        if not toolkit_facts.takes_feature(arch.processor, name):
            raise InputError(f"{arch.processor} has no feature {name}", f"leave {name} out")


def _amd_family(family: str, part: str | None) -> list[str]:
    """The processors of a family such as ``gfx110x``: all, or only the integrated or the discrete ones."""
    newest_rocm = toolkit_facts.known("rocm")[-1]
    pattern = "gfx" + family.removeprefix("gfx").replace("x", ".")
    members = [
        arch for arch in ordered(toolkit_facts.archs(newest_rocm) or ()) if re.fullmatch(pattern, arch)
    ]
    if part in (None, "all"):
        return members
    if part == "igpu":
        return [arch for arch in members if _AMD_INTEGRATED.fullmatch(arch)]
    return [arch for arch in members if not _AMD_INTEGRATED.fullmatch(arch)]


def _nvidia(word: str) -> list[str]:
    found = _NVIDIA.fullmatch(word)
    if not found:
        raise InputError(f"{word!r} is not an arch", _hint(word))
    chip = found["major"] + found["minor"] + found["suffix"]
    if word.startswith("compute") or found["form"] == "-virtual":
        return [f"compute_{chip}"]
    if found["form"] == "+ptx":
        return [f"sm_{chip}", f"compute_{chip}"]
    return [f"sm_{chip}"]


def _hint(word: str) -> str:
    if re.fullmatch(r"\d", word):
        return f"give the minor number too, such as {word}.0"
    dot_before_suffix = re.fullmatch(r"(\d+\.\d)\.([af])", word)
    if dot_before_suffix:
        return f"write {dot_before_suffix[1]}{dot_before_suffix[2]}"
    if word.startswith("compute_"):
        return f"a script that looks for a GPU prints this when it finds none; {_HOW}"
    return _HOW


def _check_exists(name: str, toolkit: Toolkit | None) -> None:
    """Refuse an arch that no toolkit has, unless it may have come after the table."""
    if toolkit_facts.first_with(name):
        return
    arch = parse(name)
    may_be_new = isinstance(arch, AmdArch) or arch.number >= _FIRST_OPEN_NUMBER
    toolkit_may_be_new = toolkit is None or toolkit_facts.is_newer(toolkit)
    if may_be_new and toolkit_may_be_new:
        return
    newest = toolkit_facts.known(vendor_of(name).kind)[-1]
    raise InputError(f"no toolkit up to {newest.title} has {name}", _HOW)


def spell(archs: Iterable[str], style: Style) -> str:
    """The archs for CMake (``80-real;90-virtual``), torch (``8.0;9.0+PTX``) or a plain list (``80,90``)."""
    parsed = [parse(name) for name in ordered(archs)]
    amd = [str(arch) for arch in parsed if isinstance(arch, AmdArch)]
    nvidia = [arch for arch in parsed if isinstance(arch, NvidiaArch)]
    nvidia.sort(key=lambda arch: (arch.number, arch.suffix))

    match style:
        case "cmake":
            separator, words = ";", [_cmake_word(arch) for arch in nvidia]
        case "torch":
            separator, words = ";", _torch_words(nvidia)
        case "numbers":
            separator, words = ",", [f"{arch.number}{arch.suffix}" for arch in nvidia]
        case _:
            assert_never(style)
    return separator.join(dict.fromkeys([*words, *amd]))


def _cmake_word(arch: NvidiaArch) -> str:
    form = "real" if arch.kind == "sm" else "virtual"
    return f"{arch.number}{arch.suffix}-{form}"


def _torch_words(archs: list[NvidiaArch]) -> list[str]:
    """torch has no ``f`` suffix, and no way to ask for PTX alone."""
    names = [arch.capability + arch.suffix.replace("f", "") for arch in archs]
    with_ptx = {name for name, arch in zip(names, archs, strict=True) if arch.kind == "compute"}
    return [f"{name}+PTX" if name in with_ptx else name for name in names]


def check_archs(text: str) -> None:
    """Raise ``InputError`` if a text is an arch list for no toolkit."""
    try:
        parse_archs(text)
    except InputError:
        # `all` has no meaning without a toolkit. Any other mistake is raised again.
        parse_archs(text, toolkit_facts.known("cuda")[-1])


def parse_toolkit(text: str, kind: Kind = "") -> Toolkit:
    """The toolkit that a version, a label or an image's name stands for. A patch number is dropped.

    A bare version needs a ``kind``. Otherwise the text says whose toolkit it is.
    """
    word = text.strip().lower()[:_LONGEST_VERSION]
    names = {each: name for each, (name, _) in machine_facts.TOOLKIT_SPELLINGS.items()}
    named = [each for each, name in names.items() if re.search(name + r"[-_: =]*v?\d", word)]
    if not (kind or named):
        raise InputError(f"{text!r} is not a toolkit", "write it like cuda-12.6, cu126 or rocm-6.4")
    vendor = vendors()[kind or named[0]]

    # In torch's 2.9.1+cu128, the version at the start is not the toolkit's.
    if re.match(r"v?\d", word) and not named:
        word = f"{vendor.kind} {word}"
    rest = re.search(names[vendor.kind] + r"[-_: =]*v?(\d.*)", word)
    toolkit = Toolkit.named_in(rest[0]) if rest else None
    if toolkit and toolkit.kind == vendor.kind:
        return toolkit

    major = re.match(r"\d{1,2}(?!\d)", rest[1]) if rest else None
    if major:
        raise InputError(
            f"{text} names no minor version of {vendor.title}", f"write one, such as {major[0]}.0"
        )
    raise InputError(
        f"{text!r} is not a {vendor.title} version", f"write one such as {vendor.example_version}"
    )
