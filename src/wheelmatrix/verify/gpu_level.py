"""The gpu level: ``smoke.gpu`` passes on a GPU, and does so thanks to the wheel's own kernels.

A command that passes proves little: ``true`` does, and so does one that uses the GPU through torch alone.
So the command first has a control run, in which the installed wheel's kernels fit no GPU. If it passes
then too, it has not tested them. Kernels that are compiled at run time cannot be disabled, so there the
real run is watched for a launch by the wheel's own code.
"""

import contextlib
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wheelmatrix.binary import disabling
from wheelmatrix.util import process
from wheelmatrix.util.errors import FailedError, UnavailableError
from wheelmatrix.vendors import sonames
from wheelmatrix.vendors.toolkit import vendor_of
from wheelmatrix.vendors.vendor import Vendor
from wheelmatrix.verify import attempt, shell_command
from wheelmatrix.verify.gpu_driver import Device
from wheelmatrix.verify.installation import Installed

_NO_DEVICE = "-1"
_USE_THE_WHEEL = "make it launch one of the wheel's kernels and check the result"

# Linked to nothing, the library takes whichever glibc it is loaded with, also in a container.
_LAUNCH_WATCH_FLAGS = (
    "-O2",
    "-shared",
    "-fPIC",
    "-nostdlib",
    "-fno-stack-protector",
    "-U_FORTIFY_SOURCE",
    "-Wl,-z,lazy",
)


class LaunchWatch(NamedTuple):
    """Shows whether a wheel's own code launches a kernel, through probes/launches.c."""

    variables: dict[str, str]
    """A command that runs with these is watched."""
    marker: Path
    """The file that appears once the wheel's code has launched a kernel."""


def test(installed: Installed, device: Device, present: Sequence[Device]) -> str:
    """Run ``smoke.gpu`` on one model of GPU, among those that are present."""
    smoke = installed.sandbox.options.smoke
    title = f"`{smoke.gpu.strip()}`"
    env = _show_only(device, present, in_container=bool(installed.sandbox.image))

    # The control goes first, so that a command that works only once cannot pass for one that needs the GPU.
    members = _members_with_kernels(installed, device.vendor)
    watch = None
    if members:
        control_condition = "with the wheel's kernels disabled"
        control = _run_without_kernels(installed, members, title, env)
    else:
        control_condition = "with the GPU hidden"
        watch = _prepare_launch_watch(installed)
        env |= watch.variables
        hidden = {device.vendor.visible_devices_variable: _NO_DEVICE}
        control = shell_command.run(installed, smoke.gpu, title=title, env=hidden)

    real = shell_command.run(installed, smoke.gpu, title=title, env=env)
    if not real.result.ok:
        raise FailedError(f"{title} {attempt.describe_failure(real.result, smoke.timeout)}")
    if control.result.ok:
        raise UnavailableError(
            f"{title} also passes {control_condition}, so it proves nothing", _USE_THE_WHEEL
        )
    if control.result.timed_out:
        raise UnavailableError(
            f"{title} timed out {control_condition}, so it is not known whether it uses them",
            "make it fail when a launch does, or raise `smoke.timeout`",
        )
    if watch and not watch.marker.exists():
        raise UnavailableError(f"{title} passed, but the wheel's own code launched no kernel", _USE_THE_WHEEL)
    remark = (
        "the wheel's own code launched a kernel" if watch else f"it fails {control_condition}, as it should"
    )
    variable = device.vendor.visible_devices_variable
    if device.vendor.fails_beside_unserved_gpus and variable in env:  # Users may have to hide them too.
        remark += f"; the other GPUs were hidden with {variable}={env[variable]}"
    return remark


def _show_only(device: Device, present: Sequence[Device], *, in_container: bool) -> dict[str, str]:
    """The variable that hides the other models of GPU, so that the result credits the right one."""
    same_model = [other for other in present if other.model == device.model]
    if len(same_model) == len(present):
        return {}

    variable = device.vendor.visible_devices_variable
    users_choice = "" if in_container else os.environ.get(variable, "")
    if users_choice:
        # The driver numbered the devices within the user's own list.
        identifiers = users_choice.split(",")
        return {variable: ",".join(identifiers[other.index] for other in same_model)}
    return {variable: ",".join(str(other.index) for other in same_model)}


def _members_with_kernels(installed: Installed, vendor: Vendor) -> list[str]:
    """The members with compiled kernels for this vendor: the wheel's own or, failing those, the vendored."""
    if installed.sandbox.options.runtime_kernels:
        return []  # A sound test may well use none of those that it also holds.
    members = []
    for library in installed.inventory.libraries:
        images = [image for shape in library.shapes if shape.kernels for image in shape.images]
        if any(vendor_of(image.arch) == vendor for image in images):
            members.append(library.path)
    own = [member for member in members if not sonames.is_vendored(member)]
    return own or members


def _run_without_kernels(
    installed: Installed, members: Sequence[str], title: str, env: Mapping[str, str]
) -> shell_command.Outcome:
    with contextlib.ExitStack() as disabled:
        for member in members:
            disabled.enter_context(disabling.kernels_disabled(installed.path(member)))
        installed.sandbox.log("control run: the wheel's kernels are disabled, so the command should fail\n")
        # Only a launch may notice. Loading every container at the start would fail without one.
        lazy = {"CUDA_MODULE_LOADING": "LAZY", "HIP_ENABLE_DEFERRED_LOADING": "1"}
        command = installed.sandbox.options.smoke.gpu
        return shell_command.run(installed, command, title=title, env={**env, **lazy})


def _prepare_launch_watch(installed: Installed) -> LaunchWatch:
    """Compile the watching library, for one run of a command."""
    compiler = next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)
    if compiler is None:
        raise UnavailableError(
            "seeing which code launches a kernel needs a C compiler, and there is none", "install gcc"
        )
    sandbox = installed.sandbox
    folder = sandbox.empty_folder()
    library = folder / "libwheelmatrix-launches.so"
    result = process.run(
        [compiler, *_LAUNCH_WATCH_FLAGS, sandbox.probe("launches.c"), "-lgcc", "-o", library]
    )
    if not result.ok:
        raise UnavailableError(f"{compiler} cannot compile a C library: {attempt.output_tail(result.output)}")

    marker = folder / "launched"
    variables = {
        "WHEELMATRIX_PRELOAD": str(library),
        "WHEELMATRIX_LAUNCHED": str(marker),
        "WHEELMATRIX_OWN_CODE": "\n".join(_own_code(installed)),
    }
    return LaunchWatch(variables, marker)


def _own_code(installed: Installed) -> list[str]:
    """The path suffixes of the wheel's packages and native files. A Python stack may escape the rest."""
    paths = []
    for package in installed.packages:
        folder = installed.site.joinpath(*package.split("."))
        paths.append(f"{folder}/" if folder.is_dir() else f"{folder}.")
    for file in installed.inventory.native:
        path = str(installed.path(file.path))
        if not sonames.is_vendored(file.path) and not path.startswith(tuple(paths)):
            paths.append(path)
    start = len(os.fspath(installed.sandbox.folder.parent))
    return [path[start:] for path in paths]
