"""Several machines, played in turn on this one."""

from support.tools import wheelmatrix_json
from wheelmatrix.util import store


class Machines:
    """Machines with one toolchain between them, and an empty object cache each."""

    def __init__(self, project, folder, *, in_containers=False):
        self._in_containers = in_containers
        self.project = project
        self.folder = folder
        self.latest = {}
        self._count = 0

    def fresh(self):
        self._count += 1
        cache = self.folder / "cache"
        if not cache.exists():
            cache.mkdir()
            # A container cannot follow a link to another cache's toolchains.
            for part in ["downloads"] if self._in_containers else ["downloads", "toolchains", "locks"]:
                (store.cache_dir() / part).mkdir(parents=True, exist_ok=True)
                (cache / part).symlink_to(store.cache_dir() / part)
        for part in ("objects", "jobs"):
            store.remove(cache / part)
        self.latest = {"WHEELMATRIX_CACHE_DIR": str(cache)}
        return self.latest

    def precompile(self, number, count, **options):
        """Returns the share's folder, and what the command says that it did."""
        share = self.folder / "the shares" / str(number)
        args = ["-f", self.project.folder / "matrix.yaml", "--precompile", f"{number}/{count}", "-o", share]
        return share, wheelmatrix_json("build", *args, env=self.fresh(), **options)

    def build(self, *args, **options):
        """Returns the wheels' bytes."""
        self.project.output = self.folder / f"wheels-{self._count}"
        self.project.build(*args, env=self.fresh(), **options)
        return [wheel.read_bytes() for wheel in self.project.wheels]
