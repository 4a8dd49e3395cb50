"""Keeping a heavy file's PTX and cubins, for the same file under another torch or Python.

nvcc compiles a file for each arch in two slow steps: cicc makes PTX, and ptxas makes a cubin of that. After
a compile, ``keep`` stores what they made. If the same source is later compiled with the same flags, nvcc is
pointed at ``device_step``, which stands in front of both steps and calls ``reuse`` first.
"""

import contextlib
import os
import zlib

from wheelmatrix.shim import annotations, arguments, device_program, file_io, places, preprocessor, programs
from wheelmatrix.shim.command import DEPFILE_OPTIONS, OUTPUT_OPTIONS
from wheelmatrix.shim.config import Config
from wheelmatrix.shim.nvcc_steps import DryRun, Step

# With these, the code depends on more than the program, or the steps make more than one file.
_UNFIT_FLAGS = (
    *("-G", "--device-debug", "-lineinfo", "--generate-line-info", "-src-in-ptx", "--source-in-ptx"),
    *("-dlto", "--dlink-time-opt", "-lto", "--lto", "-gen-opt-lto", "--gen-opt-lto"),
    *("-Xcicc", "-noprof", "--dont-use-profile", "-fdevice-", "--fdevice-", "-time", "--time"),
    *("-keep", "--keep", "-save-temps", "--save-temps"),
)
_PROGRAM_OPTION = "--gen_device_file_name"
_FOLDER_OPTIONS = ("-I", "-isystem", "-idirafter", "-iquote")
# Reuse saves the back end and ptxas, whose time goes by the size of the PTX. It costs reading the source and
# the program, and after a miss a second run of the front end. Below these sizes, it does not pay.
_SMALLEST_PTX = 64 << 10
_SMALLEST_PTX_PER_SOURCE = 1 / 100


class Store:
    """The device code of one source, compiled with one toolkit and one set of flags."""

    def __init__(self, config: Config, folder: str) -> None:
        self._config = config
        self.folder = folder

    def names(self) -> list[str]:
        try:
            return os.listdir(self.folder)
        except OSError:
            return []

    def source_key(self, cicc: Step) -> str:
        """Stands for all that can be compared before the front end runs. It begins the names of the PTX."""
        preprocessed = preprocessor.Preprocessed(True, file_io.read(cicc.input(".ii")))
        own_files = []
        for path in map(os.path.abspath, preprocessed.files_read):
            if places.is_source(self._config, path):
                own_files.append(file_io.digest(file_io.read(path)))
        key = [self._options(cicc), sorted(own_files), annotations.digest(preprocessed.text)]
        return file_io.digest(repr(key))

    def put_ptx(self, cicc: Step) -> None:
        """Store PTX with its program. Reading that takes seconds, and waits until somebody asks."""
        program = cicc.value(_PROGRAM_OPTION)
        stem = f"{self.source_key(cicc)}-{file_io.digest(file_io.read(program))}"
        self.put(f"{stem}.unread", cicc.output)
        self.put(f"{stem}.gpu", program)

    def fetch_ptx(self, cicc: Step, source_key: str) -> bool:
        """Write the PTX of a step whose front end has run. Returns whether there is any for its program."""
        for name in self.names():
            if name.startswith(source_key) and name.endswith(".gpu"):
                self._name_by_program(name.removesuffix(".gpu"), source_key)
        program = device_program.digest(file_io.read(cicc.value(_PROGRAM_OPTION)))
        return program is not None and self.fetch(f"{source_key}-{program}.ptx", cicc.output)

    def _name_by_program(self, stem: str, source_key: str) -> None:
        program = device_program.digest(self._load(f"{stem}.gpu"))
        with contextlib.suppress(OSError):  # Another build may be doing the same.
            if program:
                os.replace(f"{self.folder}/{stem}.unread", f"{self.folder}/{source_key}-{program}.ptx")
        with contextlib.suppress(OSError):
            os.unlink(f"{self.folder}/{stem}.gpu")

    def cubin_name(self, ptxas: Step) -> str:
        ptx = file_io.digest(file_io.read(ptxas.input(".ptx")))
        return file_io.digest(self._options(ptxas) + ptx) + ".cubin"

    def fetch(self, name: str, target: str) -> bool:
        """Write a stored file to ``target``. Returns whether there is one, and it is whole."""
        contents = self._load(name)
        if contents:
            file_io.write(target, contents)
        return bool(contents)

    def put(self, name: str, source: str) -> None:
        # As for ccache's files: the user must be able to replace what a container's root has written.
        usual = os.umask(0)
        with contextlib.suppress(OSError):
            os.makedirs(self.folder, exist_ok=True)
            file_io.write(f"{self.folder}/{name}", zlib.compress(file_io.read(source), level=1))
        os.umask(usual)

    def _load(self, name: str) -> bytes:
        """A stored file's contents, or none if it is missing or fails its checksum."""
        path = f"{self.folder}/{name}"
        with contextlib.suppress(OSError):
            os.utime(path)  # The cache drops what was used longest ago.
        try:
            return zlib.decompress(file_io.read(path))
        except zlib.error:
            return b""

    def _options(self, step: Step) -> str:
        return self._config.without_root("\0".join(step.args).replace(step.scratch, ""))


def store_for(config: Config, argv: list[str], source: str) -> Store | None:
    """The store for an nvcc command, or None if its device code is never reused."""
    if not config.device_code_folder:
        return None
    if any(arg.startswith(_UNFIT_FLAGS) or "code=lto_" in arg for arg in argv):
        return None
    options = arguments.without_options(argv, (*OUTPUT_OPTIONS, *DEPFILE_OPTIONS, "-MT", "-MQ"))
    # Where the headers lie does not count, since the program shows what was found there.
    options = arguments.without_options(options, _FOLDER_OPTIONS)
    options = [arg for arg in options if not arg.startswith(_FOLDER_OPTIONS) and arg != "-Xcompiler"]
    key = [config.cache_salt, config.without_root(repr(options)), file_io.digest(file_io.read(source))]
    return Store(config, f"{config.device_code_folder}/{file_io.digest(repr(key))}")


def reads_outside_headers(config: Config, files_read: list[str]) -> bool:
    """Whether a compile read a header, such as torch's, that may differ under the same source and toolkit.

    If not, the object cache answers whenever the store could.
    """
    for path in map(os.path.abspath, files_read):
        if not places.is_of_toolchain(config, path) and not places.is_source(config, path):
            return True
    return False


def keep(store: Store, argv: list[str], env: dict[str, str], scratch: str) -> None:
    """After a compile, store the code of each arch for which that pays."""
    sizes = [entry.stat().st_size for entry in os.scandir(scratch) if entry.name.endswith(".ptx")]
    if max(sizes, default=0) < _SMALLEST_PTX:
        return
    kept_ptx = set()
    for tool, step in DryRun(argv, env, scratch).steps:
        if tool == "cicc" and _keep_ptx(store, step):
            kept_ptx.add(step.output)
        elif tool == "ptxas" and step.input(".ptx") in kept_ptx and not os.path.exists(_reuse_mark(step)):
            store.put(store.cubin_name(step), step.output)


def reuse(store: Store, tool: str, program: str, step: Step) -> bool:
    """Write a step's output from the store, if it is there. ``program`` is the real cicc or ptxas."""
    if tool == "cicc":
        was_found = _reuse_ptx(store, program, step)
    else:
        was_found = store.fetch(store.cubin_name(step), step.output)
    if was_found:
        file_io.write(_reuse_mark(step), b"")
    return was_found


def _reuse_mark(step: Step) -> str:
    """An empty file that says that a step's output came from the store."""
    return f"{step.output}.reused"


def was_ptx_reused(scratch: str) -> bool:
    return any(name.endswith(".ptx.reused") for name in os.listdir(scratch))


def forget_reuse(scratch: str) -> None:
    for name in os.listdir(scratch):
        if name.endswith(".reused"):
            os.unlink(f"{scratch}/{name}")


def _reuse_ptx(store: Store, cicc: str, step: Step) -> bool:
    source_key = store.source_key(step)
    if not any(name.startswith(source_key) for name in store.names()):
        return False
    # The front end alone writes the program, and the stubs through which the host code calls its kernels.
    front_end = programs.capture([cicc, "--device-syntax-only", *step.args], dict(os.environ))
    if front_end.code != 0 or not store.fetch_ptx(step, source_key):
        return False
    front_end.show()
    return True


def _keep_ptx(store: Store, cicc: Step) -> bool:
    if os.path.exists(_reuse_mark(cicc)):
        return True
    ptx = file_io.read(cicc.output)
    if len(ptx) < max(_SMALLEST_PTX, _SMALLEST_PTX_PER_SOURCE * os.path.getsize(cicc.input(".ii"))):
        return False
    if device_program.holds_generated_names(ptx):
        return False
    store.put_ptx(cicc)
    return True
