"""Testing one wheel in each image of ``smoke.images``."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from wheelmatrix.engine import containers, images
from wheelmatrix.engine.containers import ContainerRuntime
from wheelmatrix.engine.protocol import ContainerImage, Log
from wheelmatrix.release.model import Evidence, Level
from wheelmatrix.util import process
from wheelmatrix.util.errors import UnavailableError
from wheelmatrix.verify import interpreters, smoke
from wheelmatrix.verify.smoke_options import Options
from wheelmatrix.wheel.model import Inventory

# The rest are `static`, which runs nothing, and `cpu`, whose qemu runs on this machine.
_LEVELS_IN_AN_IMAGE: tuple[Level, ...] = ("import", "run", "load", "gpu")


class Images:
    """The images of one run. Each is looked for, and pulled, once."""

    def __init__(self, engine: ContainerRuntime | str) -> None:
        """An engine that is given by its name is needed only when a wheel has images."""
        self._engine = engine
        self._once = process.Once()

    def test(
        self, wheel: Path, inventory: Inventory, levels: Sequence[Level], options: Options, log: Log
    ) -> list[Evidence]:
        """As ``smoke.run``, with a result for each image where a level can run in one."""
        inside = [level for level in _LEVELS_IN_AN_IMAGE if level in levels and options.smoke.images]
        if not options.smoke.run and "run" in inside:
            inside.remove("run")
        emulated = interpreters.for_platform_of(wheel.name, options).emulated
        on_this_machine = [level for level in levels if emulated or level not in inside]

        results = []
        for name in dict.fromkeys(options.smoke.images if inside else ()):
            try:
                if emulated:
                    raise UnavailableError(f"the wheel is for {emulated}, and qemu runs outside images")
                found = smoke.run(wheel, inventory, inside, replace(options, container=self._get(name)), log)
            except UnavailableError as error:
                found = [_not_run(level, error, options) for level in inside]
            results += [replace(result, image=name) for result in found]
        return results + smoke.run(wheel, inventory, on_this_machine, options, log)

    def _get(self, name: str) -> ContainerImage:
        runtime = self._once("engine", self._connect)
        self._once(("image", name), lambda: images.digest_of(runtime, name))
        return ContainerImage(runtime, name)

    def _connect(self) -> ContainerRuntime:
        return containers.connect(self._engine) if isinstance(self._engine, str) else self._engine


def _not_run(level: Level, error: UnavailableError, options: Options) -> Evidence:
    python = "" if level == "load" else str(options.python)
    return Evidence(level=level, status="not-run", reason=options.hide(error.sentence), python=python)
