"""Wheelhouses of tiny wheels, and looking at a static index as an installer does."""

import hashlib
import io
import json
import re
import tarfile
from urllib.parse import unquote, urljoin

from msgspec.structs import replace

from support import wheels
from support.cells import make_spec
from wheelmatrix.compat import variants
from wheelmatrix.config.settings import Settings
from wheelmatrix.release import evidence, files, records
from wheelmatrix.release.model import Evidence, Manifest, PlannedCell, Provenance, SdistRecord
from wheelmatrix.vendors.toolkit import Toolkit
from wheelmatrix.wheel import inventory, names

ABI3 = "cp310-abi3-manylinux_2_17_x86_64"
VARIANTS = {"cu128.ampere": "sm_80 sm_86", "cu128.hopper": "sm_90 compute_90", "rocm6.4": "gfx90a", "cpu": ""}


def toolkit_of(label):
    if found := re.match(r"cu(\d\d)(\d)|rocm(\d)\.(\d)", label):
        return Toolkit("cuda" if found[1] else "rocm", *map(int, filter(None, found.groups())))
    return Toolkit("cpu")


def record(folder, label, held="", *, name="demo", version="1.0", naming="local", tag=ABI3, **more):
    """A wheel in ``folder`` whose module knows its ``LABEL``, and its record.

    ``more`` may hold ``padding`` (bytes), ``headers`` (of METADATA), ``torch_index`` and fields of the cell.
    """
    toolkit, archs, module = toolkit_of(label), tuple(held.split()), name.replace("-", "_")
    content = {f"{module}/__init__.py": f"LABEL = {label!r}\nVERSION = {version!r}\n"}
    content[f"{module}/padding"] = wheels.noise(label, more.pop("padding", 0))
    if toolkit.kind == "cuda":
        isa = {"12.6": "8.5", "13.0": "9.0"}.get(toolkit.version, "8.7")
        code = wheels.fatbin(*archs, toolkit=toolkit.version, isa=isa)
        content[f"{module}/_kernels.so"] = wheels.library(code)
    elif toolkit.kind == "rocm":
        content[f"{module}/_kernels.so"] = wheels.library(wheels.bundle(*archs))
    name, version = names.labelled(name, version, label, naming)
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nRequires-Python: >=3.10\n"
    path = wheels.wheel(
        folder, content, name=name, version=version, tag=tag, metadata=metadata + more.pop("headers", "")
    )
    python, abi, _ = tag.split("-")
    python = abi if abi.endswith("t") else python
    platform = "aarch64" if "aarch64" in tag else "x86_64"
    settings = Settings(naming=naming, torch_index=more.pop("torch_index", ""))
    cell = make_spec(
        name=f"{label}-{python}-{platform}",
        label=label,
        python=f"3.{python[3:]}",
        platform=platform,
        toolkit=toolkit,
        archs=archs,
        settings=settings,
        job="job",
        **more,
    )
    if naming == "variant":
        path = variants.add_metadata(path, cell.variant)
    return passed(passed(records.describe(path, inventory.read(path), cell), "static"), "import")


def pure(folder, name="front", version="1.0", headers=""):
    """The wheel of an entry with ``pure: true``, and its record."""
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{headers}"
    content = {f"{name.replace('-', '_')}.py": ""}
    path = wheels.wheel(folder, content, name=name, version=version, tag="py3-none-any", metadata=metadata)
    described = records.describe(path, inventory.read(path))
    planned = replace(described, cell="pure-cp312-x86_64", label="pure", toolkit="cpu", pure=True)
    return passed(passed(planned, "static"), "import")


def passed(wheel, level, status="passed", **where):
    return evidence.add(wheel, [Evidence(level=level, status=status, **where)])


def built_from(wheel, source, package="."):
    return replace(wheel, provenance=Provenance(package=package, source=source))


def sdist(folder, name="demo", version="1.0", content="print()"):
    """A source archive in ``folder``, and its record."""
    path = folder / f"{name}-{version}.tar.gz"
    members = {"PKG-INFO": f"Metadata-Version: 2.2\nName: {name}\nVersion: {version}\n", "setup.py": content}
    with tarfile.open(path, "w:gz") as archive:
        for member, text in members.items():
            info = tarfile.TarInfo(f"{name}-{version}/{member}")
            info.size = len(text)
            archive.addfile(info, io.BytesIO(text.encode()))
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    return SdistRecord(file=path.name, name=name, version=version, sha256=digest, size=path.stat().st_size)


def planned(cell):
    label, python, platform = cell.split("-")
    return PlannedCell(id=cell, label=label, python=f"3.{python[3:]}", platform=platform)


def write(folder, wheel_records, **fields):
    manifest = Manifest(plan="plan", wheels=tuple(wheel_records), **fields)
    absent = (*manifest.failed, *manifest.skipped, *manifest.pending)
    manifest = replace(manifest, cells=tuple(planned(entry.cell) for entry in (*manifest.wheels, *absent)))
    files.write(manifest, folder)
    return folder


def wheelhouse(folder, held_by_label=VARIANTS, **options):
    """A wheelhouse with one wheel per label, holding the archs given for it."""
    return write(folder, [record(folder, label, held, **options) for label, held in held_by_label.items()])


def edit(folder, **fields):
    files.write(replace(files.read(folder), **fields), folder)


def snapshot(folder):
    """Every file but the lock, by relative path."""
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def listed(site, index, name="demo"):
    """The file names on a package's page of a snapshot, on which HTML and JSON must agree."""
    found = [file["filename"] for file in json.loads(site[f"{index}/{name}/index.json"])["files"]]
    assert re.findall(r">([^<]+)</a>", site[f"{index}/{name}/index.html"].decode()) == found
    return found


def check_links(site):
    """No page of a snapshot has a dead link, and every hash in a link is that of the file."""
    for key in (key for key in site if key.endswith((".html", "/"))):
        for attributes in re.findall(r"<a ([^>]*)>", site[key].decode()):
            href, _, sha256 = re.search(r'href="([^"]*)"', attributes)[1].partition("#sha256=")
            target = unquote(urljoin(f"/{key}", href)).removeprefix("/")
            target += "index.html" * target.endswith("/")
            assert target in site, f"{key} links to {target}"
            assert not sha256 or hashlib.sha256(site[target]).hexdigest() == sha256
            if metadata := re.search(r'data-core-metadata="sha256=(\w+)"', attributes):
                assert hashlib.sha256(site[f"{target}.metadata"]).hexdigest() == metadata[1]
