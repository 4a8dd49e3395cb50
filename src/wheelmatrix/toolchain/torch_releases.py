"""Finding the torch releases that are newer than the tables."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.version import Version

from wheelmatrix.config.axes import KNOWN_PYTHONS
from wheelmatrix.planning import ranges
from wheelmatrix.planning.ranges import Lines
from wheelmatrix.toolchain import indexes, sites
from wheelmatrix.toolchain.lockfile import Pins
from wheelmatrix.util import links, net, text
from wheelmatrix.util.errors import InputError, UnavailableError
from wheelmatrix.util.versions import Platform
from wheelmatrix.vendors import torch
from wheelmatrix.vendors.toolkit import Toolkit
from wheelmatrix.wheel import names

_PYPI = "https://pypi.org/simple"
# Someone who plans without a network should not wait long to hear that.
_ATTEMPTS = 2
_CPYTHON_ABI = re.compile(r"cp3(\d+t?)")

_Offers = dict[Version, set[str]]


class IndexFinder(ranges.Finder):
    """Answers from the lock file, and else from the indexes."""

    def __init__(self, pins: Pins) -> None:
        self._pins = pins

    def pinned(self, key: str, choose: Callable[[], Lines]) -> Lines:
        return self._pins.range(key, choose)

    def torches(self, toolkit: Toolkit, index: str, *, nightly: bool) -> _Offers:
        if index:
            return self._for_toolkit(self._listed(index), toolkit, index)
        of_pytorch = torch.index_of_build(toolkit.label, "nightly" if nightly else "")
        try:
            return self._for_toolkit(self._listed(of_pytorch, may_be_absent=True), toolkit, of_pytorch)
        except UnavailableError as error:
            out_of_reach = error
        if nightly or not toolkit.vendor.has_torch_on_pypi:
            raise out_of_reach
        # Many networks reach only a mirror of PyPI, which has one build of each release.
        settings = indexes.environment()
        mirror = settings.get("UV_DEFAULT_INDEX") or settings.get("UV_INDEX_URL") or _PYPI
        newer = {
            version: own for version, own in self._listed(mirror).items() if torch.is_newer(version.public)
        }
        found = self._for_toolkit(newer, toolkit, "")
        if not found:
            raise out_of_reach
        return found

    def _for_toolkit(self, offers: _Offers, toolkit: Toolkit, index: str) -> _Offers:
        return {version: own for version, own in offers.items() if self._is_for(version, own, toolkit, index)}

    def _is_for(self, version: Version, targets: set[str], toolkit: Toolkit, index: str) -> bool:
        if version.local:
            with contextlib.suppress(InputError):  # It is a vendor's own name for a build.
                return torch.Build.named(version.local).toolkit == toolkit
            return False
        # Host code alone can be compiled against any build. A build with no name is one of PyPI's.
        if not toolkit.is_for_gpu:
            return True
        known = torch.on_pypi(version.public)
        if known or not torch.is_newer(version.public):
            return known == toolkit
        runtime = self._pins.once(
            ("torch", version, index), lambda: self._runtime_of(version, targets, index)
        )
        return runtime == toolkit

    def _runtime_of(self, version: Version, targets: set[str], index: str) -> Toolkit:
        """The toolkit whose runtime a torch depends on."""
        python = min(each.partition("-")[0] for each in targets).removesuffix("t")
        exact = sites.resolve_binaries([f"torch==={version}"], Platform.X86_64, index=index, python=python)
        return torch.toolkit_of_dependencies({pin.name: pin.version for pin in exact})

    def _listed(self, index: str, *, may_be_absent: bool = False) -> _Offers:
        """The Linux wheels of torch in an index, less those that are yanked."""
        offers: _Offers = defaultdict(set)
        page = self._pins.once(
            ("page", index), lambda: self._page(f"{index.rstrip('/')}/torch/", may_be_absent)
        )
        for link in page:
            with contextlib.suppress(InputError):  # It is no wheel.
                name = names.parse(link.file)
                if name.name == "torch" and "data-yanked" not in link.attributes:
                    offers[Version(name.version)] |= _targets(name)
        return {version: targets for version, targets in offers.items() if targets}

    def _page(self, url: str, may_be_absent: bool) -> list[links.Link]:
        shown = text.hide_logins(url)
        if not url.startswith(("http://", "https://")):
            page = Path(unquote(urlsplit(url).path), "index.html")
            if not page.is_file():
                raise InputError(f"there is no {page}", "correct `torch-index`")
            return links.of_page(page.read_bytes())
        if self._pins.offline:
            raise UnavailableError(f"{shown} is not read offline", "run `wheelmatrix lock` with a network")
        response = net.get(url, accept="text/html", attempts=_ATTEMPTS)
        # PyTorch's index is a bucket, which answers 403 for a toolkit that it has no builds for.
        if response.status != 200 and not (may_be_absent and response.status in (403, 404)):
            raise UnavailableError(f"{shown} answers {response.status}", "check the index's URL and login")
        return links.of_page(response.body) if response.status == 200 else []


def _targets(name: names.WheelName) -> set[str]:
    platforms = [platform for platform in Platform if name.platform in (platform, "any")]
    pythons = {f"3.{found[1]}" for tag in name.tags if (found := _CPYTHON_ABI.fullmatch(tag.abi))}
    pythons = pythons or {str(python) for python in KNOWN_PYTHONS if name.supports(python)}
    return {ranges.target(python, platform) for python in pythons for platform in platforms}
