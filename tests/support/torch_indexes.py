"""Tiny namesakes of torch and torchvision, on a usual index and on one for ROCm."""

from urllib.parse import quote

from support import wheels

# By index: each torch, the line of its version.py, and the torchvision that goes with it.
_RELEASES = {
    "usual": [("2.9.1", "cuda = '12.8'", "0.24.1"), ("2.14.0", "cuda = '13.0'", "0.29.0")],
    "rocm": [("2.9.1+rocm6.4", "hip = '6.4.1'", "0.24.1+rocm6.4")],
    "cpu": [("2.9.1+cpu", "cuda = None", "0.24.1+cpu")],
}


def write(root):
    for index, releases in _RELEASES.items():
        for torch, toolkit, vision in releases:
            files = {"torch/__init__.py": "", "torch/version.py": f"__version__ = {torch!r}\n{toolkit}\n"}
            wheels.wheel(root / index / "torch", files, name="torch", version=torch, tag="py3-none-any")
            metadata = f"Metadata-Version: 2.1\nName: torchvision\nVersion: {vision}\n"
            metadata += f"Requires-Dist: torch=={torch.partition('+')[0]}\n"
            options = {"name": "torchvision", "version": vision, "tag": "py3-none-any", "metadata": metadata}
            wheels.wheel(root / index / "torchvision", {"torchvision.py": ""}, **options)


def add(index, version, *, pythons=(), requires=(), cuda=None):
    """Give an index one more torch, for these Pythons (``312``) or for any. Its page lists them all."""
    facts = f"__version__ = {version!r}\ncuda = {cuda!r}\n"
    files = {"torch/__init__.py": facts, "torch/version.py": facts}
    tags = [f"cp{python}-cp{python}-manylinux_2_28_x86_64" for python in pythons] or ["py3-none-any"]
    for tag in tags:
        wheels.wheel(index / "torch", files, name="torch", version=version, tag=tag, requires=requires)
    links = [f'<a href="{quote(path.name)}">{path.name}</a>' for path in sorted(index.glob("torch/*.whl"))]
    (index / "torch/index.html").write_text("\n".join(links))


def as_usual_index(url):
    """The variables that make pip and uv take this index for PyPI."""
    return dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), f"{url}/usual/")


def installed(venv):
    return sorted(path.name.removesuffix(".dist-info") for path in venv.site.glob("torch*.dist-info"))
