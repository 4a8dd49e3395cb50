"""A year of one project's index, on loopback. Every step runs where no job and no wheel is cached."""

import hashlib
import itertools
import re
import shutil
import sys
from urllib.parse import quote, urljoin

import pytest
from support import servers, torch_indexes, wheels
from support.projects import HOST, KERNEL, PYPROJECT, PYTHON, Project, empty_cache
from support.tools import need, wheelmatrix, wheelmatrix_json
from support.workflows import git

from wheelmatrix.util import links, net, store
from wheelmatrix.vendors import torch

NIGHTS = 30
KEPT = 5
INSTALLERS = ("pip", "uv pip")
# Two releases of torch that no table knows.
SPRING, AUTUMN, NIGHTLY = (f"2.{int(torch.releases()[-1].split('.')[1]) + ahead}" for ahead in (1, 2, 3))
TAG = f"cp3{sys.version_info.minor}-cp3{sys.version_info.minor}"

MATRIX = """
python: {python}
engine: local
torch: {torch}
torch-index: {url}/torch
index-folder: {folder}
manylinux: none
before-build: echo '__version__ = "{{version}}+{{label}}"' > tiny_version.py
builds: [{entry}]
"""


class Year:
    def __init__(self, folder, server):
        self.folder, self.url = folder, server.url
        self.site = folder / "www/whl"
        self.project = Project(folder, {"k.cu": KERNEL, "pyproject.toml": PYPROJECT})
        self.source = self.project.folder
        script = self.source / "setup.py"
        script.write_text(script.read_text().replace("py_modules=[]", "py_modules=['tiny_version']"))
        self.venv = servers.Venv(folder / "venv")
        self._steps = itertools.count()

    def matrix(self, name, **values):
        self.project.write({name: MATRIX.format(python=PYTHON, url=self.url, **values)})

    def commit(self, files):
        self.project.write(files)
        git(self.source, "add", "--all")
        git(self.source, "commit", "--message", "Change")

    def new_runner(self):
        """A fresh clone, and a cache that holds downloads and toolchains alone."""
        home = self.folder / f"runner-{next(self._steps)}"
        git(self.folder, "clone", self.source, home)
        cache = self.folder / "cache"
        if not cache.exists():
            empty_cache(cache)
            (cache / "toolchains").symlink_to(store.cache_dir() / "toolchains")
        for part in ("jobs", "objects", "sources"):
            shutil.rmtree(cache / part, ignore_errors=True)
        return {"cwd": home, "env": {"WHEELMATRIX_CACHE_DIR": str(cache)}}

    def installed(self, arguments, installers=INSTALLERS):
        """The version and the answer of what both pip and uv install with these arguments."""
        found = set()
        for installer in installers:
            for old in (*self.venv.site.glob("tiny*"), *self.venv.site.glob("torch*")):
                store.remove(old)
            done = self.venv.shell(f"{installer} install -q {arguments} --extra-index-url {self.url}/torch")
            assert done.returncode == 0, done.stderr
            done = self.venv.shell(
                "python -c 'import importlib.metadata, tiny, tiny_version; "
                'assert importlib.metadata.version("tiny") == tiny_version.__version__; '
                "print(tiny_version.__version__, tiny.answer())'"
            )
            assert done.returncode == 0, done.stderr
            found.add(done.stdout.strip())
        (same,) = found
        return same

    def dead_links(self):
        targets = set()
        for page in self.site.rglob("*.html"):
            url = f"{self.url}/whl/{quote(page.relative_to(self.site).as_posix())}"
            targets |= {
                urljoin(url, link.href).partition("#")[0] for link in links.of_page(page.read_bytes())
            }
        return [url for url in targets if url.startswith(self.url) and net.get(url).status != 200]


def old_index(year):
    """What the former pipeline left: a PEP 503 folder, and a flat page whose file lies elsewhere."""
    for version, folder in (("0.8", year.site / "cu128/tiny"), ("0.9", year.folder / "www/assets")):
        files = {"tiny.py": "def answer(): return 0\n", "tiny_version.py": f"__version__ = '{version}'\n"}
        path = wheels.wheel(folder, files, name="tiny", version=version, tag=f"{TAG}-linux_x86_64")
        fragment = f"#sha256={hashlib.sha256(path.read_bytes()).hexdigest()}"
        if version == "0.8":
            (folder / "index.html").write_text(f'<a href="{path.name}{fragment}">{path.name}</a>')
        else:
            flat = f"<A HREF='{year.url}/assets/{path.name}{fragment}'>{path.name}</A><br>"
            (year.site / f"torch-{SPRING}.0+cu128.html").write_text(flat)


@pytest.fixture
def year(tmp_path):
    need("git")
    with servers.file_server(tmp_path / "www") as server:
        yield Year(tmp_path, server)


def test_a_year(year):
    site, torches = year.site, year.folder / "www/torch"
    spring = f"--find-links {year.url}/whl/torch-{SPRING}.0+cu128.html"
    autumn = f"--index-url {year.url}/whl/torch-{AUTUMN}.0+cu128/"

    def old_urls_work():
        assert year.installed(f"tiny --index-url {year.url}/whl/cu128/") == "0.8 0"
        assert year.installed(f"tiny==0.9 {spring}") == "0.9 0"
        assert year.dead_links() == []

    # The project moves in.
    old_index(year)
    wheelmatrix("adopt", site)
    old_urls_work()

    # It releases.
    torch_indexes.add(torches, f"{SPRING}.0+cu128", cuda="12.8")
    folder = "torch-{torch:full}+{toolkit:label}"
    year.matrix("matrix.yaml", torch=f'">={SPRING}"', folder=folder, entry="{cuda: 12.8, archs: [8.0, 9.0]}")
    git(year.source, "init")
    year.commit({})
    runner = year.new_runner()
    wheelmatrix("build", **runner)
    (wheel,) = wheelmatrix_json("publish", "--to", site, **runner)["wheels"]
    assert wheel["file"] == f"tiny-1.0+cu128.torch{SPRING}-{TAG}-linux_x86_64.whl"
    assert year.installed(f"tiny {spring}") == f"1.0+cu128.torch{SPRING} 42"

    # Work goes on, and a new torch comes. The release gains a wheel of its own code.
    year.commit({"k.cu": KERNEL.replace("42", "43"), "pyproject.toml": PYPROJECT.replace("1.0", "1.1")})
    follow = ("--missing-from", f"{year.url}/whl", "--release", "latest")
    runner = year.new_runner()
    assert wheelmatrix_json("plan", *follow, **runner)["cells"] == []
    torch_indexes.add(torches, f"{AUTUMN}.0+cu128", cuda="12.8")
    assert len(wheelmatrix_json("build", *follow, **runner)["wheels"]) == 1
    wheelmatrix("publish", "--to", site, **runner)
    assert year.installed(f"tiny {autumn}") == f"1.0+cu128.torch{AUTUMN} 42"
    assert wheelmatrix_json("plan", *follow, **year.new_runner())["cells"] == []

    # A pull request builds one cell, and loses what that cell had, and no more.
    git(year.source, "switch", "--create", "smaller")
    year.matrix("matrix.yaml", torch=f'">={SPRING}"', folder=folder, entry="{cuda: 12.8, archs: 9.0}")
    year.commit({})
    runner = year.new_runner()
    wheelmatrix("build", "--only", f"*torch{AUTUMN}*", **runner)
    report = wheelmatrix(
        "diff", "--index", f"{year.url}/whl", "wheelhouse", "--format=markdown", code=1, **runner
    )
    assert {name[:4] for name in re.findall(r"\*\*lost\*\* `(\S+):", report.stdout)} == {"sm_8"}
    assert year.installed(f"tiny --find-links {runner['cwd']}/wheelhouse") == f"1.1+cu128.torch{AUTUMN} 43"
    git(year.source, "switch", "-")

    # A month of nightlies, each against that night's torch. They have no kernels, which saves minutes.
    (year.source / "k.cu").unlink()
    year.matrix(
        "nightly.yaml", torch="nightly", folder="nightly", entry='{cpu: true, version: "{version}.dev{date}"}'
    )
    year.commit({"answer.cpp": HOST.replace("42", "44")})
    for night in range(1, NIGHTS + 1):
        date = f"202703{night:02}"
        torch_indexes.add(torches, f"{NIGHTLY}.0.dev{date}+cpu")
        runner = year.new_runner()
        runner["env"]["WHEELMATRIX_DATE"] = date
        wheelmatrix("build", "-f", "nightly.yaml", **runner)
        wheelmatrix("publish", "--to", site, **runner)
        wheelmatrix("prune", "--from", site, "--keep", KEPT, **runner)
        newest = year.installed(f"--pre tiny --index-url {year.url}/whl/nightly/")
        assert newest == f"1.1.dev{date}+cpu.torch{NIGHTLY} 44"
        assert len(list(site.rglob("*.dev*.whl"))) == min(night, KEPT)
    assert year.installed(f"tiny {autumn}") == f"1.0+cu128.torch{AUTUMN} 42"
    old_urls_work()

    # The release is yanked, and only those who pin it get it. uv ignores a yank on a flat page.
    wheelmatrix("yank", "tiny", "1.0", "--from", site, "--reason", "wrong sums")
    assert year.installed(f"tiny {spring}", installers=["pip"]) == "0.9 0"
    for installer in INSTALLERS:
        refused = year.venv.shell(f"{installer} install --no-deps 'tiny>0.9' {autumn}")
        assert (refused.returncode, "yanked" in refused.stderr) == (1, True), refused.stderr
    assert year.installed(f"tiny==1.0+cu128.torch{AUTUMN} {autumn}") == f"1.0+cu128.torch{AUTUMN} 42"
    old_urls_work()
