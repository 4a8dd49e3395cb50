"""Choosing a cell's engine and image."""

import functools
from collections.abc import Callable

from wheelmatrix.engine import containers, images
from wheelmatrix.engine.containerized import ContainerEngine
from wheelmatrix.engine.containers import ContainerRuntime
from wheelmatrix.engine.local import LocalEngine
from wheelmatrix.engine.protocol import Engine
from wheelmatrix.errors import UnavailableError
from wheelmatrix.matrix.cells import Target
from wheelmatrix.process import Once
from wheelmatrix.toolchain import gcc, vendor_rpms
from wheelmatrix.toolchain.lockfile import Pins
from wheelmatrix.toolchain.protocol import RunsIn
from wheelmatrix.toolchain.toolchains import Toolchains


class Engines:
    """Finds each engine and image once, and says what it chose and why."""

    def __init__(
        self, chosen: str | None, pins: Pins, toolchains: Toolchains, note: Callable[[str], object]
    ) -> None:
        """``chosen`` is the engine of the command line, which overrides the matrix's."""
        self._chosen = chosen
        self._pins = pins
        self._toolchains = toolchains
        self._note = note
        self._once = Once()

    def check(self, cell: Target) -> None:
        """Raise ``UnavailableError`` if no engine here can build a cell. No image is pulled or built."""
        self._runtime(cell)

    def engine(self, cell: Target) -> Engine:
        """The engine for a cell, with its image pulled or built."""
        runtime = self._runtime(cell)
        if runtime is None:
            return LocalEngine()
        settings = cell.settings
        key = (
            runtime.name,
            settings.image,
            self._toolchains.runs_in(cell),
            settings.manylinux,
            vendor_rpms.library_names(cell),
            cell.toolkit,
        )
        image = self._once(key, lambda: self._image(runtime, cell))
        make_clean_room = functools.partial(self._clean_room, runtime)
        return ContainerEngine(runtime, image, cell.python_version, make_clean_room)

    def _runtime(self, cell: Target) -> ContainerRuntime | None:
        """The docker or podman that builds a cell, or None for the local engine."""
        self._toolchains.check_platform(cell)
        name = self._chosen or cell.settings.engine
        runs_in = self._toolchains.runs_in(cell)
        _check_engine_suits_toolchain(name, runs_in)

        if name == "local":
            self._note_once("engine: local, as asked")
            return None
        if runs_in == "machine":
            is_cross = self._pins.is_cross(cell.platform)
            purpose = f"to cross-compile for {cell.platform}" if is_cross else "for `toolchain: system`"
            self._note_once(f"engine: local, {purpose}")
            return None

        try:
            runtime = self._once(name, lambda: self._connect(name))
        except UnavailableError as error:
            if runs_in == "image" and cell.settings.toolchain == "auto":
                cause = f"this machine lacks {cell.toolkit.title} or one of its libraries, and {error.cause}"
                fix = "install what is lacking, or start docker or podman to build in an image"
                raise UnavailableError(cause, fix) from None
            needs_container = name != "auto" or cell.settings.image or runs_in == "image"
            if needs_container:
                raise
            self._note_once(f"engine: local, since {error.cause}")
            return None
        reason = "the first that answers" if name == "auto" else "as asked"
        self._note_once(f"engine: {runtime.name}, {reason}")
        return runtime

    def _connect(self, name: str) -> ContainerRuntime:
        runtime = containers.connect(name)
        runtime.remove_abandoned()
        return runtime

    def _image(self, runtime: ContainerRuntime, cell: Target) -> images.Image:
        settings = cell.settings
        if settings.image:
            return images.named(runtime, settings.image, self._pins)

        stock = self._stock_image(runtime, settings.manylinux)
        if self._toolchains.runs_in(cell) != "image":
            return stock or self._stand_in_image(runtime, cell)
        if stock is None:
            raise UnavailableError(
                "needs the manylinux image, which cannot be pulled", "name an image of your own with `image:`"
            )
        if cell.toolkit.kind == "cpu":
            return stock
        return images.with_toolkit(runtime, cell.toolkit, stock, vendor_rpms.library_names(cell))

    def _stock_image(self, runtime: ContainerRuntime, policy: str) -> images.Image | None:
        key = (runtime.name, "stock", policy)
        return self._once(key, lambda: images.manylinux(runtime, policy, self._pins))

    def _stand_in_image(self, runtime: ContainerRuntime, cell: Target) -> images.Image:
        self._note_once("image: the manylinux image cannot be pulled, so one made from conda-forge stands in")
        name = self._clean_room(runtime, gcc.glibc(cell))
        return images.Image(name=name, identity=name)

    def _clean_room(self, runtime: ContainerRuntime, glibc: str) -> str:
        key = (runtime.name, "clean room", glibc)
        return self._once(key, lambda: images.clean_room(runtime, self._pins, glibc))

    def _note_once(self, message: str) -> None:
        self._once(message, lambda: self._note(message))


def _check_engine_suits_toolchain(engine: str, runs_in: RunsIn) -> None:
    if runs_in == "image" and engine == "local":
        raise UnavailableError("`toolchain: image` needs docker or podman, and the engine is local")
    if runs_in == "machine" and engine in ("docker", "podman"):
        raise UnavailableError(
            f"`toolchain: system` needs the local engine, and the engine is {engine}",
            "use the engine `auto`, or name an image with `image:`",
        )
