"""Two published torch extensions, for 4 Pythons x 2 arch sets: wheelmatrix against cibuildwheel with ccache.

It takes hours, so it runs in pieces, and the same command resumes it. A finished piece is stored with the
caches that it left. A piece starts from those of the piece before it, so a killed one leaves no trace.

    first      wheelmatrix, for the oldest Python, from cold caches
    rest       then the other Pythons. With `first`, this is wheelmatrix's whole time
    further    in place of `rest`, only the second Python
    loop-N     cibuildwheel with ccache, for one arch set and as many Pythons side by side as there are cores
    pip        plain `pip wheel`, for the Python and the archs of `first`
    unshared   `first` with `share-across-pythons: false`

A piece counts only for the CPU, the packages and the image that it ran with. wheelmatrix's pieces also count
only for its present code. ``peer`` says how both sides are set up.
"""

import argparse
import fnmatch
import functools
import json
import re
import shutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import peer

import wheelmatrix
from wheelmatrix import api
from wheelmatrix.builder import slots
from wheelmatrix.toolchain import lockfile
from wheelmatrix.util import process, store

MATRIX = {
    "python": ["3.11", "3.12", "3.13", "3.14"],
    "torch": "2.11",
    "arch-sets": {"ampere": ["sm_80"], "hopper": ["sm_90"]},
    "builds": [{"cuda": "13.0", "arch-sets": ["ampere", "hopper"]}],
}
PROJECTS = {
    "torch-scatter": {
        "package": "torch-scatter==2.1.2",
        "env": {"FORCE_ONLY_CUDA": "1"},
        "smoke": {"import": ["torch_scatter"]},
    },
    "nerfacc": {"package": "nerfacc==0.5.3", "smoke": {"import": ["nerfacc.csrc"]}},
    "tiny": {"package": str(Path(__file__).resolve().with_name("tiny_extension")), "requires": ["torch"]},
}
# What a piece leaves for the next, within the benchmark's folder.
STATE = ("wheelhouse", "cache/jobs", "cache/objects", "ccache")
RESULT = "result.json"


class Piece(NamedTuple):
    name: str
    measure: Callable[[], dict]
    """Returns its ``seconds``, and a ``note`` on what was compiled."""
    after: "Piece | None" = None
    """The piece whose caches it starts from."""
    is_wheelmatrix: bool = False


class Project:
    """The pieces of one project, and their results."""

    def __init__(self, name, folder):
        self.name = name
        self._folder = folder
        self._matrix = self._write_matrix("matrix.yaml", {})
        # The lock keeps a new release of a package from outdating the pieces that are done.
        if not lockfile.path_for(self._matrix).exists():
            api.lock(self._matrix, update=False, only_ranges=False)
        self._bench = peer.TorchBench(self._matrix, folder, "docker")
        self._bench.install()
        self._jobs = sorted(self._bench.plan.jobs, key=lambda job: job.python_version)
        assert len(self._jobs) == len(MATRIX["python"]), "the arch sets should share a job"
        self._conditions = store.digest(cpu(), slots.capacity(), self._bench.conditions())
        self.pieces = {piece.name: piece for piece in self._list_pieces()}

    def result(self, piece):
        """What a piece measured under the present conditions, or None."""
        path = self._stored(piece) / RESULT
        return json.loads(path.read_text()) if path.exists() else None

    def run(self, piece):
        """Measure a piece, and those before it, unless they are done."""
        if self.result(piece):
            return
        if piece.after:
            self.run(piece.after)
        stored = self._stored(piece)
        for part in STATE:
            store.remove(self._folder / part)
            if piece.after and (before := self._stored(piece.after) / part).exists():
                shutil.copytree(before, self._folder / part, symlinks=True)

        print(f"{self.name}/{piece.name}: running", flush=True)
        result = piece.measure()
        assert stored == self._stored(piece), "wheelmatrix's code changed during the piece"
        print(f"{self.name}/{piece.name}: {result['seconds']:.0f} s", flush=True)

        for of_other_code in stored.parent.glob(f"{piece.name}-{self._conditions[:12]}*"):
            store.remove(of_other_code)
        (stored / "cache").mkdir(parents=True)
        for part in STATE:
            if (self._folder / part).exists():
                (self._folder / part).rename(stored / part)
        store.write(stored / RESULT, json.dumps(result))  # Last, since it marks the piece as done.

    def _stored(self, piece):
        name = f"{piece.name}-{self._conditions[:12]}"
        if piece.is_wheelmatrix:
            name += f"-{code_digest()[:12]}"
        return self._folder / self.name / name

    def _list_pieces(self):
        oldest, *later = self._jobs
        build = functools.partial(self._build, self._bench)
        first = Piece("first", functools.partial(build, [oldest]), is_wheelmatrix=True)
        yield first
        yield Piece("rest", functools.partial(build, later), first, is_wheelmatrix=True)
        yield Piece("further", functools.partial(build, later[:1]), first, is_wheelmatrix=True)

        # Both projects compile one file at a time, so a loop can use more cores only for more wheels.
        width = slots.capacity()
        rounds = []
        for start in range(0, len(self._jobs), width):
            rounds += [(self._jobs[start : start + width], cell.archs) for cell in oldest.cells]
        before = None
        for number, (jobs, archs) in enumerate(rounds, 1):
            before = Piece(f"loop-{number}", functools.partial(self._loop, jobs, archs), before)
            yield before

        yield Piece("pip", lambda: {"seconds": self._bench.pip_wheel(oldest), "note": ""})
        yield Piece("unshared", self._unshared, is_wheelmatrix=True)

    def _build(self, bench, jobs):
        seconds = bench.build(only=jobs)
        notes = []
        for job in jobs:
            log = (bench.wheelhouse / f"logs/{job.id}.log").read_text()
            (objects,) = re.findall("objects: (.*)", log)
            notes.append(f"{job.python}: {objects}")
        return {"seconds": seconds, "note": "; ".join(notes)}

    def _unshared(self):
        matrix = self._write_matrix("unshared.yaml", {"share-across-pythons": False})
        shutil.copy(lockfile.path_for(self._matrix), lockfile.path_for(matrix))
        return self._build(peer.TorchBench(matrix, self._folder, "docker"), self._jobs[:1])

    def _loop(self, jobs, archs):
        compilers = slots.capacity() // len(jobs)

        def build(lane):
            return self._bench.tuned_cibuildwheel(jobs[lane], archs, compilers, lane)

        token = process.CancellationToken()
        with token.activated(), process.ThreadPool(len(jobs)) as pool:
            try:
                wheels = list(pool.map(build, range(len(jobs))))
            finally:
                token.cancel()  # After an interrupt, the pool would wait for the builds.

        hits = [of_wheel["direct_cache_hit"] for _, of_wheel in wheels]
        is_first_arch_set = archs == jobs[0].cells[0].archs
        assert is_first_arch_set or min(hits) == max(hits) > 0, f"ccache lost entries; its hits are {hits}"
        statistics = sum((of_wheel for _, of_wheel in wheels), Counter())
        each = [seconds for seconds, _ in wheels]
        note = f"{' '.join(job.python for job in jobs)} for {' '.join(archs)}: "
        note += f"{statistics['cache_miss']} compiled, {statistics['direct_cache_hit']} from ccache"
        return {"seconds": max(each), "added_up": sum(each), "note": note}

    def _write_matrix(self, name, more):
        path = self._folder / self.name / name
        store.write(path, json.dumps(MATRIX | PROJECTS[self.name] | more, indent=2))
        return path


def cpu():
    """The CPU's name, with the numbers that tell generations apart where a virtual machine hides them."""
    fields = dict(re.findall(r"(?m)^(\w[\w ]*)\t*: (.*)", Path("/proc/cpuinfo").read_text()))
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"


def code_digest():
    package = Path(wheelmatrix.__file__).parent
    files = [path for path in sorted(package.rglob("*")) if path.is_file() and path.suffix != ".pyc"]
    return store.digest({str(path.relative_to(package)): store.file_digest(path) for path in files})


def report(project):
    print(f"\n{project.name}, with {slots.capacity()} cores of {cpu()}")
    done = {}
    for name, piece in project.pieces.items():
        if result := project.result(piece):
            done[name] = result
            print(f"  {name:9}{result['seconds']:6.0f} s  {result['note']}".rstrip())
        else:
            print(f"  {name:9}  not run")

    seconds = {name: result["seconds"] for name, result in done.items()}
    loop = fnmatch.filter(project.pieces, "loop-*")
    if done.keys() >= {"first", "rest", *loop}:
        ours = seconds["first"] + seconds["rest"]
        theirs = sum(seconds[name] for name in loop)
        added_up = sum(done[name]["added_up"] for name in loop)
        print(f"wheelmatrix {ours:.0f} s, the loop {theirs:.0f} s: ours is {theirs / ours:.2f}x faster")
        print(f"the loop's wheels add up to {added_up:.0f} s, which is {added_up / ours:.2f}x ours")
    if done.keys() >= {"first", "further"}:
        print(f"a further Python costs {seconds['further'] / seconds['first']:.1%} of the first")
    for name, title in (("first", "the first Python"), ("unshared", "with `share-across-pythons: false` it")):
        if done.keys() >= {name, "pip"}:
            print(f"{title} takes {seconds[name] / seconds['pip']:.2f}x plain pip's time")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "patterns",
        nargs="*",
        default=["torch-scatter/*", "nerfacc/*"],
        metavar="PROJECT/PIECE",
        help=f"globs, as in 'nerfacc/loop-*'. Projects: {', '.join(PROJECTS)}, which is a quick trial",
    )
    # Beside the cache, so that the packages in it can be hard links.
    default_folder = store.cache_dir().with_name("wheelmatrix-benchmarks")
    parser.add_argument("--folder", type=Path, default=default_folder, help="default: %(default)s")
    parser.add_argument("--report", action="store_true", help="print what is stored, and run no piece")
    args = parser.parse_args()
    folder = args.folder.resolve()

    def is_busy():
        parser.error(f"another run is using {folder}; wait for it")

    with store.locked(folder / "lock", is_busy), peer.own_cache(folder):
        process.reap_orphans()
        projects = {}
        chosen = []
        for pattern in args.patterns:
            project_pattern, _, piece_pattern = pattern.partition("/")
            matches = []
            for name in fnmatch.filter(PROJECTS, project_pattern):
                if name not in projects:
                    projects[name] = Project(name, folder)
                matches += [
                    (name, piece) for piece in fnmatch.filter(projects[name].pieces, piece_pattern or "*")
                ]
            if not matches:
                parser.error(f"no piece matches {pattern}; --help lists the projects and the pieces")
            chosen += matches

        # The headline's pieces go first, for every project.
        chosen.sort(key=lambda match: match[1] in ("pip", "unshared"))
        for name, piece in [] if args.report else chosen:
            projects[name].run(projects[name].pieces[piece])
        for project in projects.values():
            report(project)


if __name__ == "__main__":
    main()
