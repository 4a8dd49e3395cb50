"""Which pages of links a static index has, and whose files each one lists."""

from collections import defaultdict
from dataclasses import dataclass, field

from wheelmatrix.planning.shared_indexes import MAIN
from wheelmatrix.publish.index import old_pages
from wheelmatrix.publish.index.catalog import Catalog, Page

HTML = "index.html"
JSON = "index.json"


@dataclass
class Contents:
    """What one page lists, beside the links that were adopted with it."""

    files_of: set[Page] = field(default_factory=set)
    packages: set[Page] = field(default_factory=set)
    """Those whose own pages it links to."""
    name: str = ""
    """The package, if this is its PEP 503 page."""


def of(catalog: Catalog) -> dict[str, Contents]:
    """By key, the HTML pages that list something of the catalog's releases. Foreign ones are among them.

    1. Each index has a PEP 503 page for each package, and one that links to those.
    2. ``FOLDER.html`` lists all files of a folder that a project named, since its users' URLs may be of
       that kind.
    3. So does an adopted ``FOLDER.html``, and an adopted ``FOLDER/index.html`` that had links to files.
    4. A mirror lists what the main index does.
    """
    flat_pages: dict[str, list[str]] = defaultdict(list)
    for folder in {page.folder for page in catalog.pages()}:
        if f"{folder}.html" in catalog.adopted:  # Rule 3
            flat_pages[folder].append(f"{folder}.html")
        if any(link.distribution for link in catalog.adopted.get(f"{folder}/{HTML}", ())):
            flat_pages[folder].append(f"{folder}/{HTML}")
    for project in catalog.projects.values():  # Rule 2
        for folder in {*project.named_folders, *(file.folder for file in project.files() if file.folder)}:
            flat_pages[folder].append(f"{folder}.html")
    flat_pages[MAIN] += catalog.mirror_pages  # Rule 4

    found: dict[str, Contents] = defaultdict(Contents)
    for page in catalog.pages():
        mirrors = catalog.mirror_indexes if page.folder == MAIN else ()
        for index in (f"{page.folder}/", *mirrors):  # Rules 1 and 4
            found[f"{index}{page.name}/{HTML}"].files_of.add(page)
            found[f"{index}{page.name}/{HTML}"].name = page.name
            found[index + HTML].packages.add(page)
        for key in flat_pages[page.folder]:
            found[key].files_of.add(page)
    return dict(found)


def formats(key: str) -> tuple[str, ...]:
    """The keys of a page in JSON and in HTML, given either. A page that is no folder's has only one."""
    folder, slash, file = key.rpartition("/")
    return (folder + slash + JSON, folder + slash + HTML) if file in (HTML, JSON) else (key,)


def page_at(key: str) -> str:
    """The page that a key holds. A bucket also keeps one under its folder's key."""
    return key + HTML if key.endswith("/") or not key else key


def list_above(key: str) -> str:
    """The key of the list of packages that links to a package's page."""
    return "/".join([*key.split("/")[:-2], HTML])


def adopted_packages(catalog: Catalog) -> dict[str, set[str]]:
    """By the key of an index's list of packages, those that have an adopted page in that index."""
    found: dict[str, set[str]] = defaultdict(set)
    for key, links in catalog.adopted.items():
        name = old_pages.package_of(key, links)
        if name:
            found[list_above(key)].add(name)
    return found
