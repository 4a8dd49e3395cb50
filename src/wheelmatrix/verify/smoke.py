"""The levels that run a wheel's code, on one wheel: import, run, cpu, load and gpu."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace

from wheelmatrix.release.model import GPU_LEVELS, LEVELS, Evidence, Level
from wheelmatrix.util import process, store
from wheelmatrix.util.errors import FailedError, UnavailableError
from wheelmatrix.vendors import sonames
from wheelmatrix.vendors.toolkit import gpu_vendors
from wheelmatrix.vendors.vendor import Vendor
from wheelmatrix.verify import (
    attempt,
    command_inputs,
    cpu_level,
    gpu_driver,
    gpu_level,
    import_level,
    installation,
    interpreters,
    library_owners,
    load_level,
    run_level,
)
from wheelmatrix.verify.gpu_driver import Device
from wheelmatrix.verify.installation import Installed
from wheelmatrix.verify.sandbox import Sandbox, scratch_folder
from wheelmatrix.verify.smoke_options import Options, import_statement
from wheelmatrix.wheel import linkage, names
from wheelmatrix.wheel.model import Inventory

__all__ = ["Options", "lacking", "run"]


def run(
    wheel: Path, inventory: Inventory, levels: Sequence[Level], options: Options, log: Callable[[str], object]
) -> list[Evidence]:
    """Test a wheel at these levels, ``static`` aside. Each model of GPU gives results of its own."""
    options = interpreters.for_platform_of(wheel.name, options)
    results = []
    with scratch_folder() as folder:
        wants_gpu = any(level in levels for level in GPU_LEVELS)
        tests = _WheelTests(wheel, inventory, Sandbox(folder, options, log), wants_gpu=wants_gpu)
        if "import" in levels:
            results.append(tests.record("import", tests.imports))
        if "run" in levels and options.smoke.run:
            results.append(tests.record("run", tests.runs))
        if "cpu" in levels:
            results.append(tests.record("cpu", tests.runs_on_old_cpus))
        if "load" in levels:
            results += tests.record_on_each_gpu("load", tests.loads_on)
        if "gpu" in levels:
            results += tests.record_on_each_gpu("gpu", tests.runs_on)
    return results


def lacking() -> dict[Level, str]:
    """For each level, what this machine lacks to run it and how to get it; empty if it can."""
    missing: dict[Level, str] = dict.fromkeys(LEVELS, "")
    try:
        cpu_level.emulator()
    except UnavailableError as error:
        missing["cpu"] = error.sentence

    with scratch_folder() as folder:
        options = Options(python=interpreters.OWN_PYTHON)
        sandbox = Sandbox(folder, options, log=lambda _lines: None, interpreter=Path(sys.executable))
        try:
            gpu_driver.devices(sandbox, list(gpu_vendors().values()))
        except UnavailableError as error:
            missing["load"] = missing["gpu"] = error.sentence
    return missing


class _WheelTests:
    """One wheel's tests on one Python. A step that several levels need is taken once."""

    def __init__(self, wheel: Path, inventory: Inventory, sandbox: Sandbox, *, wants_gpu: bool) -> None:
        self._wheel = wheel
        self._inventory = inventory
        self._sandbox = sandbox
        self._options = sandbox.options
        self._wants_gpu = wants_gpu
        self._sha256 = store.file_digest(wheel)
        self._once = process.Once()
        self._driver_stubs: Path | None = None
        """Their folder, once the wheel has turned out to need a driver that is not here."""

    def imports(self) -> str:
        runtime = self._once("import", self._import)
        remarks = [runtime] if runtime else []
        if self._options.emulated:
            remarks.append(f"under qemu-{self._options.emulated}")
        if self._driver_stubs:
            remarks.append("against the toolkit's stub of the driver")
        return ", ".join(remarks)

    def runs(self) -> str:
        installed = self._installed_for_commands()
        if self._driver_stubs:
            self.imports()  # If the package refuses the stub, its tests can say nothing either.
        run_level.test(self._with_driver_stubs(installed))
        return f"under qemu-{self._options.emulated}" if self._options.emulated else ""

    def runs_on_old_cpus(self) -> str:
        if not self._options.emulated:
            cpu_level.emulator(self._options.cpu_level)
        return cpu_level.test(self._installed_for_commands())

    def loads_on(self, device: Device) -> str:
        gpu_driver.require_intended(self._options.archs, device)
        return load_level.test(self._wheel, self._driver_sandbox(), device)

    def runs_on(self, device: Device) -> str:
        if not self._options.smoke.gpu:
            raise UnavailableError("there is no command", "set `smoke.gpu`, or pass --gpu-run")
        if self._options.emulated:
            raise UnavailableError(f"the wheel is for {self._options.emulated}, and qemu cannot use a GPU")
        gpu_driver.require_intended(self._options.archs, device)
        installed = self._installed_for_commands()
        with_gpu = dataclasses.replace(installed.sandbox, gpu_vendor=device.vendor)
        return gpu_level.test(dataclasses.replace(installed, sandbox=with_gpu), device, self._devices())

    def record(self, level: Level, test: Callable[[], str], **facts: str) -> Evidence:
        """Run a test, and log and return its evidence."""
        watch = command_inputs.Watch(level, self._options, self._inventory.modules)
        self._sandbox.opened.clear()
        evidence = attempt.record(
            level,
            test,
            # qemu runs outside the container, and a driver is asked without the wheel's Python.
            image="" if level == "cpu" else self._sandbox.image,
            python="" if level == "load" else str(self._options.python),
            hide=self._options.hide,
            sha256=self._sha256,
            command=self._command(level),
            **facts,
        )
        if evidence.status != "not-run":
            evidence = replace(evidence, inputs=watch.inputs(self._sandbox.opened))
        summary = ": ".join(filter(None, [level, evidence.status, evidence.reason]))
        self._sandbox.log(f"{summary}\n")
        return evidence

    def record_on_each_gpu(self, level: Level, test: Callable[[Device], str]) -> list[Evidence]:
        """Run a test on the first GPU of each model."""
        try:
            devices = self._devices()
        except UnavailableError as error:
            return [self.record(level, functools.partial(_raise, error))]

        first_of_model: dict[tuple[str, str], Device] = {}
        for device in devices:
            first_of_model.setdefault(device.model, device)
        results = []
        for device in first_of_model.values():
            processor = device.arch.partition(":")[0]
            facts = {"gpu": device.name, "gpu_arch": processor, "driver": device.driver}
            results.append(self.record(level, functools.partial(test, device), **facts))
        return results

    def _import(self) -> str:
        try:
            return import_level.test(self._installed())
        except library_owners.MissingDriver:
            self._driver_stubs = self._options.driver_stubs() if self._options.driver_stubs else None
            if self._driver_stubs is None:
                raise
            return import_level.test(self._with_driver_stubs(self._installed()))

    def _with_driver_stubs(self, installed: Installed) -> Installed:
        if self._driver_stubs is None:
            return installed
        library_dirs = (*self._options.library_dirs, self._driver_stubs)
        options = replace(self._options, library_dirs=library_dirs, stub_driver=True)
        return dataclasses.replace(installed, sandbox=dataclasses.replace(installed.sandbox, options=options))

    def _command(self, level: Level) -> str:
        default = import_statement(self._inventory.modules) if level in ("import", "cpu") else ""
        return self._options.recorded_commands().get(level, default)

    def _devices(self) -> list[Device]:
        def find() -> list[Device]:
            vendors = gpu_driver.vendors_of(self._inventory, self._options.toolkit)
            if not vendors:
                raise UnavailableError("the wheel holds no GPU code")
            # A Linux driver that loads a Windows wheel's kernels says nothing about that wheel.
            platform = names.parse(self._wheel.name).platform
            if platform.startswith(("win", "macosx")):
                raise UnavailableError(f"the wheel is for {platform}, not this machine")
            return gpu_driver.devices(self._driver_sandbox(), vendors)

        return self._once("devices", find)

    def _driver_sandbox(self) -> Sandbox:
        """The sandbox for asking a driver. Any Python can do that, so the wheel's own is not needed here."""
        python = interpreters.find(self._options) if self._sandbox.image else Path(sys.executable)
        hip_runtime = None
        if self._vendor_of_own_runtime():
            try:
                hip_runtime = self._installed().hip_runtime()
            except FailedError as error:
                raise UnavailableError(f"the wheel's own HIP runtime is needed, and {error.cause}") from None
        return dataclasses.replace(self._sandbox, interpreter=python, hip_runtime=hip_runtime)

    def _vendor_of_own_runtime(self) -> Vendor | None:
        """The wheel's vendor, if its users may have no runtime but the one that it or its torch brings."""
        vendors = gpu_driver.vendors_of(self._inventory, self._options.toolkit)
        links_torch = sonames.has_torch(linkage.external_libraries(self._inventory))
        may_bring_it = self._options.torch or links_torch or linkage.bundles_rocm(self._inventory)
        return vendors[0] if len(vendors) == 1 and vendors[0].device_file and may_bring_it else None

    def _vendor_for_container(self) -> Vendor | None:
        """Whose GPUs a container is given. A wheel that links the driver imports only with them."""
        if not self._wants_gpu or not self._sandbox.image:
            return None
        if vendor := self._vendor_of_own_runtime():
            # The GPUs can be listed only once the wheel is installed.
            return vendor if Path(vendor.device_file).exists() else None
        try:
            return self._devices()[0].vendor
        except UnavailableError:
            return None

    def _installed(self, tools: tuple[str, ...] = ()) -> Installed:
        def install() -> Installed:
            installation.require_installable(self._wheel, self._options)
            sandbox = dataclasses.replace(
                self._sandbox,
                folder=self._sandbox.empty_folder(),
                interpreter=interpreters.find(self._options),
                gpu_vendor=self._vendor_for_container(),
            )
            return installation.install(self._wheel, self._inventory, sandbox, tools)

        return self._once(("install", tools), install)

    def _installed_for_commands(self) -> Installed:
        """A second environment with the commands' tools, which could hide an undeclared dependency."""
        try:
            self.imports()
        except library_owners.MissingSystemLibrary:
            pass
        except FailedError:
            raise UnavailableError("the wheel does not import") from None
        return self._installed(self._options.smoke.requires)


def _raise(error: UnavailableError) -> NoReturn:
    raise error
