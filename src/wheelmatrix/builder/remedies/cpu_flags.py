"""Whether the shim broke a compile by replacing ``-march=native``, and which ``cpu-level`` mends it."""

import re
from collections.abc import Iterable

from wheelmatrix.builder.command_log import Record
from wheelmatrix.config.settings import CpuLevel
from wheelmatrix.planning.model import Target
from wheelmatrix.util.versions import Platform

_REPLACED_NATIVE = re.compile(r"replaced -m(?:arch|cpu)=native.*|(?:replaced|removed) target-.*")
# A compiler's error names the intrinsic, its header or the extension. The highest level is tried first.
_SIGNS: dict[CpuLevel, str] = {
    "v4": r"_mm512_|__m512|avx-?512|amx\w*intrin",
    "v3": r"_mm256_|__m256|avx|\bfma|f16c|\bbmi2?(?:intrin|\b)|lzcnt",
    "v2": r"[pstn]mmintrin|sse3|sse4|popcnt",
}


def replacement_in_failed(commands: Iterable[Record]) -> str:
    """The shim's note of having replaced ``-march=native`` in a command that then failed; or empty."""
    for command in commands:
        if command.code != 0 and not command.is_probe:
            for note in command.notes:
                if _REPLACED_NATIVE.fullmatch(note):
                    return note
    return ""


def level_needed(log: str, cell: Target) -> CpuLevel | None:
    """The x86-64 level above the cell's whose instructions the errors in a log speak of."""
    if cell.platform != Platform.X86_64:
        return None
    messages = []
    for line in log.splitlines():
        # The project's own file may have any name, so of the place only the compiler's header counts.
        if error := re.search(r"(\w*intrin\.h)?:[\d:]* (?:fatal )?error: (.*)", line):
            messages.append(f"{error[1] or ''} {error[2]}")
    for level, signs in _SIGNS.items():
        if level > cell.cpu_level and re.search(signs, "\n".join(messages), re.IGNORECASE):
            return level
    return None
