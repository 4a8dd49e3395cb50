"""The operating systems and CPUs among which the page's visitor chooses."""

import re

from wheelmatrix.gpu import devices
from wheelmatrix.wheel.names import WheelName

ANY = "any"
TITLES = {
    "x86_64": "Linux x86-64",
    "aarch64": "Linux Arm64",
    "win_amd64": "Windows x86-64",
    "win_arm64": "Windows Arm64",
    "macos_arm64": "macOS Apple silicon",
    "macos_x86_64": "macOS Intel",
    ANY: "any platform",
}
ALWAYS_OFFERED = ("x86_64", "aarch64", "win_amd64", "macos_arm64")
"""A visitor can choose these even if no wheel is for them, and is then told so."""

_MACOS_TAG = re.compile(r"macosx_(?P<major>\d+)_(?P<minor>\d+)_(?P<cpu>.+)")
# Besides the Jetsons, these GPUs come only with an Arm CPU.
_WITH_ARM_CPU = ("GH200", "GB200", "GB300", "GB10", "DGX Spark", "T4G")


def of_wheel(name: WheelName) -> list[str]:
    """Return the systems that a wheel's tags are for. On Linux with glibc, that is the CPU's name alone."""
    if name.is_for_musl:
        return [f"musl_{name.platform}"]
    macos = _MACOS_TAG.fullmatch(name.platform)
    if macos is None:
        return [name.platform]
    if macos["cpu"] == "universal2":
        return ["macos_arm64", "macos_x86_64"]
    return [f"macos_{macos['cpu']}"]


def title(system: str) -> str:
    if system.startswith("musl_"):
        return f"{title(system.removeprefix('musl_'))} with musl"
    return TITLES.get(system, system)


def describe(name: WheelName) -> str:
    """Return a wheel's systems in words."""
    return " and ".join(title(system) for system in of_wheel(name))


def oldest_release(name: WheelName) -> str:
    """Return ``glibc 2.28`` or ``macOS 11.0``, or an empty string if the tags ask for no version."""
    if name.glibc:
        return f"glibc {name.glibc}"
    macos = _MACOS_TAG.fullmatch(name.platform)
    if macos:
        return f"macOS {macos['major']}.{macos['minor']}"
    return ""


def gpus_with_arm_cpu() -> list[str]:
    """Return the names and archs that imply an Arm machine."""
    found = list(_WITH_ARM_CPU)
    for arch, family in devices.families().items():
        if devices.is_jetson(arch):
            found += [arch, *family.names]
    return found
