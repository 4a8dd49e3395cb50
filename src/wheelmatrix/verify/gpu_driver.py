"""Asking a GPU driver which devices a test can use, through probes/driver.py."""

import dataclasses
from collections.abc import Sequence

import msgspec

from wheelmatrix.util import process
from wheelmatrix.util.errors import UnavailableError
from wheelmatrix.vendors import gpu_rule
from wheelmatrix.vendors.toolkit import Toolkit, vendor_of
from wheelmatrix.vendors.vendor import Vendor
from wheelmatrix.verify import attempt
from wheelmatrix.verify.sandbox import Sandbox
from wheelmatrix.wheel.model import Inventory

# Left to itself, a driver puts off loading a container until one of its kernels is launched.
_LOAD_AT_ONCE = {"CUDA_MODULE_LOADING": "EAGER", "HIP_ENABLE_DEFERRED_LOADING": "0"}


class Device(msgspec.Struct, frozen=True):
    """A GPU, as its driver lists it."""

    index: int
    name: str
    arch: str
    driver: str

    @property
    def vendor(self) -> Vendor:
        return vendor_of(self.arch)

    @property
    def model(self) -> tuple[str, str]:
        """Equal for the GPUs on which a test has the same result."""
        return self.name, self.arch


def vendors_of(inventory: Inventory, toolkit: Toolkit | None) -> list[Vendor]:
    """Whose GPUs a wheel is for. One that compiles its kernels at run time has only its toolkit to show."""
    vendors: set[Vendor] = set()
    for library in inventory.libraries:
        for shape in library.shapes:
            vendors.update(vendor_of(image.arch) for image in shape.images)
    if not vendors and toolkit and toolkit.is_for_gpu:
        vendors.add(toolkit.vendor)
    return sorted(vendors, key=lambda vendor: vendor.kind)


def devices(sandbox: Sandbox, vendors: Sequence[Vendor]) -> list[Device]:
    """The GPUs of these vendors. If there is none, ``UnavailableError`` says why for each vendor."""
    found = []
    reasons = []
    for vendor in vendors:
        result, answers = ask(sandbox, vendor)
        if result.ok and answers:
            found += [msgspec.json.decode(answer, type=Device) for answer in answers]
        else:
            reasons.append(f"no {vendor.company} GPU here ({_why_none(result)})")
    if not found:
        raise UnavailableError(", and ".join(reasons), "run `smoke` on a machine with one")
    return found


def require_intended(requested: Sequence[str], device: Device) -> None:
    """Raise ``UnavailableError`` for a wheel that was built for other GPUs. It has not failed on this one."""
    if requested and gpu_rule.serves(requested, device.arch) == "no":
        raise UnavailableError(f"built for {', '.join(requested)}, and this GPU is {device.arch}")


def ask(sandbox: Sandbox, vendor: Vendor, *arguments: str) -> tuple[process.Result, list[str]]:
    """Run the probe, and return its answers, each a line of JSON."""
    assert sandbox.interpreter
    sandbox = dataclasses.replace(sandbox, gpu_vendor=vendor)
    cwd = sandbox.empty_folder()
    report = cwd / "report"
    report.touch()
    argv: process.Argv = [
        str(sandbox.interpreter),
        "-I",
        sandbox.probe("driver.py"),
        report,
        vendor.kind,
        *arguments,
    ]
    env = {**_LOAD_AT_ONCE, "WHEELMATRIX_HIP_RUNTIME": str(sandbox.hip_runtime or "")}
    # The probe runs none of the wheel's host code, and a driver may need any variable.
    result = sandbox.run(argv, cwd=cwd, env=env, inherit_all=True)
    return result, report.read_text().splitlines()


def _why_none(result: process.Result) -> str:
    if words := attempt.output_tail(result.output):
        return words
    if result.ok:
        return "none is listed"
    return "its driver does not answer" if result.timed_out else "its driver crashed"
