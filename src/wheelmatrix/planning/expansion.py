"""Expanding the typed file into cells: one for each combination of an entry's lists that no rule excludes."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from wheelmatrix.config import templates
from wheelmatrix.config.axes import DEFAULT_PYTHON
from wheelmatrix.config.faults import Faults, choose_from
from wheelmatrix.config.forms import Located
from wheelmatrix.config.matrix_file import ArchList, Entry, Exclusion, Layer, Matrix
from wheelmatrix.config.settings import CpuLevel, Repair, Settings, Smoke
from wheelmatrix.planning.model import Cell, RunOptions, Variant
from wheelmatrix.util import text
from wheelmatrix.util.errors import InputError
from wheelmatrix.util.versions import Platform, PythonVersion
from wheelmatrix.vendors import torch
from wheelmatrix.vendors.archs import ordered
from wheelmatrix.vendors.spellings import parse_archs
from wheelmatrix.vendors.toolkit import CPU, Toolkit, gpu_vendors, vendors
from wheelmatrix.vendors.torch import Pin

T = TypeVar("T")

MAX_RULES = 1000
_ANY_VALUE = None

ValuesByAxis = dict[str, Sequence[Hashable]]

# A short file can multiply to any size. These limits keep `plan` to seconds.
MAX_CELLS = 50_000
MAX_ARCH_LISTS = 250
_MAX_SETTINGS_BYTES = 32 << 20
_MAX_ARCH_TEXT = 1 << 20
_LEAST_COUNTED_ARCH_TEXT = 16  # Parsing a piece of an arch list takes time, however short it is.

_REQUIREMENT_NAME = re.compile(r"(?P<name>\w[\w.-]*)\s*(\[.*\])?\s*(@|[=<>!~]=|[<>])")
_GIT_SERVER = re.compile(r"^git\+(\w+://[^/]*|[^/:]*:)?")
_ARCHIVE_ENDING = re.compile(r"(-\d[^-]*)?\.(tar\.\w+|tgz|zip)$|\.git$")
_MAX_NAME_LENGTH = 40
_NAME_OF_THE_MATRIX_FOLDER = "root"

_PURE_LABEL = "pure"
# A pure package is one wheel under its plain name, whatever the top level says of the compiled ones.
_PURE_SETTINGS: Layer = {
    "naming": "none",
    "label": "",
    "index_folder": "",
    "python_tag": "py3",
    "torch_abi": "exact",
    "combine": "none",
    "combine_prefer": (),
    "libraries": (),
}


class Product(NamedTuple):
    """An entry's lists, in the order of the label.

    An axis that is not set has one empty value, which adds nothing to the label.
    An axis that has a fault has no value, so the entry gives no cells.
    """

    toolkits: Sequence[Toolkit]
    torches: Sequence[Pin]
    features: Mapping[str, Sequence[Layer]]
    """For each feature, its settings at the top level and then in the entry."""
    cpu_levels: Sequence[CpuLevel | None]
    arch_sets: Mapping[str, ArchList]
    pythons: Sequence[PythonVersion]
    platforms: Sequence[Platform]

    @property
    def size(self) -> int:
        """The number of cells, before any is excluded."""
        return math.prod(len(axis) for axis in self)


class Origin(NamedTuple):
    """A cell with all of its settings, and where the file asks for it."""

    cell: Cell
    settings: Settings
    entry: Entry
    matrix: Matrix
    arch_lines: Mapping[str, int]
    placeholders: Mapping[str, str] = {}
    """The values of the label's placeholders."""

    def line_of(self, field: str) -> int:
        """The line that gives the cell this key: in its entry, or else at the top level."""
        for section in (self.entry, self.matrix):
            if field in section.location.key_lines:
                return section.location.key_lines[field]
        return self.entry.location.line


class _ParsedArchs(NamedTuple):
    archs: tuple[str, ...]
    lines: dict[str, int]


def expand(matrix: Matrix, faults: Faults) -> list[Origin]:
    """The cells that are not excluded, in the order of the file. They have no job yet."""
    entry_products = _products_within_limit(matrix, faults)
    exclusions = Exclusions(matrix, entry_products, faults)
    expander = _Expander(matrix, exclusions, faults)

    origins: list[Origin] = []
    for entry, product in zip(matrix.builds, entry_products, strict=True):
        origins.extend(expander.cells_of(entry, product))

    exclusions.warn_of_unused_rules()
    if not origins and not faults:
        faults.add(matrix.location.line_of("exclude"), "exclude leaves no cell to build", "remove a rule")

    cells = _with_distinct_ids([origin.cell for origin in origins])
    return [origin._replace(cell=cell) for origin, cell in zip(origins, cells, strict=True)]


def _products_within_limit(matrix: Matrix, faults: Faults) -> list[Product]:
    """Each entry's product. The cells are counted before any is made."""
    entry_products = []
    count = 0
    for entry in matrix.builds:
        product = _product_of(entry, matrix, faults)
        entry_products.append(product)
        # A faulty entry has no cells, but its features still take time.
        count += max(product.size, len(product.features)) * _most_packages(matrix, entry, product)
        if count > MAX_CELLS:
            cause = f"with this entry the matrix has {count:,} cells; the limit is {MAX_CELLS:,}"
            raise faults.fatal(entry.location.line, cause, "shorten its lists, or split the file")
    return entry_products


def _product_of(entry: Entry, matrix: Matrix, faults: Faults) -> Product:
    if (matrix.settings | entry.settings).get("pure"):
        return _pure_product(entry, matrix, faults)
    return Product(
        toolkits=_toolkits(entry, faults),
        torches=_first_given(entry.torch, matrix.torch) or [Pin("")],
        features=_features(entry, matrix, faults) or {"": ()},
        cpu_levels=[*_first_given(entry.cpu_level, matrix.cpu_level)] or [None],
        arch_sets=_arch_sets(entry, matrix, faults),
        pythons=_first_given(entry.python, matrix.python, [DEFAULT_PYTHON]),
        platforms=_first_given(entry.platform, matrix.platform, [Platform.X86_64]),
    )


def _pure_product(entry: Entry, matrix: Matrix, faults: Faults) -> Product:
    """One wheel, with a cell for each Python that imports it. The top level's other axes do not apply."""
    location = entry.location
    for field in (*gpu_vendors(), "archs", "arch_sets", "cpu_level", "features"):
        if getattr(entry, field):
            key = field.replace("_", "-")
            faults.add(location.line_of(field), f"a pure entry takes no {key}", f"remove {key} or pure")
    torches = _first_given(entry.torch) or [Pin("")]
    if len(torches) > 1:
        faults.add(location.line_of("torch"), "a pure entry is built once, with one torch", "keep one")
    platforms = _first_given(entry.platform, matrix.platform, [Platform.X86_64])
    return Product(
        toolkits=[CPU],
        torches=torches[:1],
        features={"": [_PURE_SETTINGS]},
        cpu_levels=[None],
        arch_sets={"": ()},
        pythons=_first_given(entry.python, matrix.python, [DEFAULT_PYTHON]),
        platforms=[Platform.X86_64] if Platform.X86_64 in platforms else platforms,
    )


def _toolkits(entry: Entry, faults: Faults) -> list[Toolkit]:
    location = entry.location
    given = {kind: getattr(entry, kind) for kind in vendors()}
    kinds = [kind for kind, value in given.items() if value]
    if len(kinds) > 1:
        cause = f"this entry has both {kinds[0]} and {kinds[1]}"
        faults.add(location.line_of(kinds[1]), cause, "give each an entry, which starts with `- `")
        return []

    mentions_gpu = location.mentions(*gpu_vendors())
    mentions_cpu = location.mentions("cpu") and entry.cpu is not False
    if not mentions_gpu and not mentions_cpu:
        keys = ", ".join(gpu_vendors())
        fix = f"add {keys} or `cpu: true`; if it belongs to the entry above, remove its dash"
        faults.add(location.line, "this entry has no toolkit", fix)

    if entry.cpu:
        return [CPU]
    return list(dict.fromkeys(entry.gpu_toolkits))


def _first_given(*lists: Sequence[T] | None) -> list[T]:
    """The first list that is given, even if it is empty, without repeats."""
    for values in lists:
        if values is not None:
            return list(dict.fromkeys(values))
    return []


def _features(entry: Entry, matrix: Matrix, faults: Faults) -> dict[str, Sequence[Layer]]:
    if isinstance(entry.features, tuple):
        if "features" in matrix.location.misspelt and not matrix.features:
            return {}  # That fault is the reason why the names are unknown.
        chosen = _look_up(entry.features, matrix.features, "feature", faults)
        return {name: [layer] for name, layer in chosen.items()}

    own = entry.features or {}
    features: dict[str, Sequence[Layer]] = {}
    for name in matrix.features | own:
        features[name] = [matrix.features.get(name, {}), own.get(name, {})]
    return features


def _look_up(names: Sequence[Located], defined: Mapping[str, T], noun: str, faults: Faults) -> dict[str, T]:
    """The top-level arch sets or features that an entry names."""
    found = {}
    for line, name in names:
        if name in defined:
            found[name] = defined[name]
        elif defined:
            faults.add(line, f"there is no {noun} {name}", choose_from(name, defined))
        else:
            key = noun.replace(" ", "-") + "s"
            faults.add(line, f"there is no {noun} {name}", f"define it under {key} at the top level")
    return found


def _arch_sets(entry: Entry, matrix: Matrix, faults: Faults) -> Mapping[str, ArchList]:
    location = entry.location
    is_for_gpu = bool(entry.gpu_toolkits)
    given_keys = [field for field in ("archs", "arch_sets") if field in location.key_lines]

    if entry.cpu:
        if given_keys and not is_for_gpu:
            faults.add(location.line_of(given_keys[0]), "a cpu entry takes no archs", "remove them")
        return {"": ()}
    if len(given_keys) > 1:
        faults.add(location.line_of("archs"), "this entry has both archs and arch-sets", "keep one")

    if isinstance(entry.arch_sets, tuple):
        if "arch_sets" in matrix.location.misspelt and not matrix.arch_sets:
            return {}  # That fault is the reason why the names are unknown.
        return _look_up(entry.arch_sets, matrix.arch_sets, "arch set", faults)
    if entry.arch_sets:
        return entry.arch_sets
    archs = entry.archs if given_keys else matrix.archs
    if archs:
        return {"": archs}

    # Archs that are mentioned but wrong have their fault already. An empty table has none.
    mentions_archs = location.mentions("archs", "arch_sets") or matrix.location.mentions("archs")
    if is_for_gpu and (not mentions_archs or entry.arch_sets == {}):
        if (matrix.settings | entry.settings).get("kernels") == "runtime":
            return {"": ()}
        example = entry.gpu_toolkits[0].vendor.example_archs
        faults.add(location.line, "this entry has no archs", f"add `archs: [{example}]`, or arch-sets")
    return {}


def _most_packages(matrix: Matrix, entry: Entry, product: Product) -> int:
    """The length of the longest list of packages that an entry's cells can get."""
    all_layers = [matrix.settings, entry.settings, *itertools.chain(*product.features.values())]
    return max(1, *(len(layer.get("package", ())) for layer in all_layers))


class Exclusions:
    """The rules of a matrix. A rule matches a cell if every axis that it names has the cell's value."""

    def __init__(self, matrix: Matrix, products: Sequence[Product], faults: Faults) -> None:
        if len(matrix.exclude) > MAX_RULES:
            cause = f"exclude has more rules than the limit of {MAX_RULES:,}"
            raise faults.fatal(matrix.location.line_of("exclude"), cause, "a rule's values may be lists")
        self._faults = faults
        self._rules = _usable_rules(matrix, products, faults)
        self._used: set[int] = set()

        # Trying each rule on each cell is too slow at the limits, so the rules are indexed:
        # for an axis and a value, the numbers of the rules that accept it.
        self._index: dict[tuple[str, Hashable], set[int]] = defaultdict(set)
        for number, rule in enumerate(self._rules):
            for axis, values in _values_of_rule(rule).items():
                for value in values or [_ANY_VALUE]:
                    self._index[axis, value].add(number)
        self._accepting: dict[tuple[str, tuple[Hashable, ...]], set[int]] = {}

    def leave_out(self, cell: Cell) -> bool:
        """Whether a rule matches the cell."""
        if not self._rules:
            return False
        by_axis = [self._rules_accepting(axis, values) for axis, values in _values_of_cell(cell).items()]
        by_axis.sort(key=len)  # An intersection takes as long as its smallest set.
        matching = set.intersection(*by_axis)
        self._used |= matching
        return bool(matching)

    def warn_of_unused_rules(self) -> None:
        for number, rule in enumerate(self._rules):
            if number not in self._used:
                self._faults.warn(rule.location.line, "this exclude rule matches no cell")

    def _rules_accepting(self, axis: str, spellings: Sequence[Hashable]) -> set[int]:
        """The rules that name one of these spellings of a value, or leave the axis open."""
        key = (axis, tuple(spellings))
        if key not in self._accepting:
            numbers: set[int] = set()
            for value in (_ANY_VALUE, *spellings):
                numbers |= self._index[axis, value]
            self._accepting[key] = numbers
        return self._accepting[key]


def _usable_rules(matrix: Matrix, products: Sequence[Product], faults: Faults) -> list[Exclusion]:
    """Check the rules, and return those that were read whole."""
    arch_sets = dict.fromkeys(matrix.arch_sets)
    features = dict.fromkeys(matrix.features)
    for product in products:
        arch_sets.update(dict.fromkeys(name for name in product.arch_sets if name))
        features.update(dict.fromkeys(name for name in product.features if name))

    usable = []
    for rule in matrix.exclude:
        _check_names(rule.arch_set + rule.arch_sets, arch_sets, "arch set", faults)
        _check_names(rule.feature + rule.features, features, "feature", faults)

        location = rule.location
        # A rule that lost a key to a fault would match too much, and hide the faults of those cells.
        lost_a_value = any(getattr(rule, field) in ((), None) for field in location.key_lines)
        if location.misspelt or lost_a_value:
            continue
        if not location.key_lines:
            faults.add(location.line, "this exclude rule would match every cell", "name an axis in it")
            continue
        usable.append(rule)
    return usable


def _check_names(names: Iterable[Located], known: Collection[str], noun: str, faults: Faults) -> None:
    for line, name in names:
        if name not in known:
            fix = choose_from(name, known) if known else "remove it"
            faults.add(line, f"exclude: there is no {noun} {name}", fix)


def _values_of_rule(rule: Exclusion) -> ValuesByAxis:
    """The values that a rule names. An axis with none accepts every cell."""
    toolkits: list[Hashable] = [*rule.gpu_toolkits]
    if rule.cpu:
        toolkits.append("cpu")
    elif rule.cpu is False and not toolkits:
        toolkits = [*gpu_vendors()]
    return {
        "toolkit": toolkits,
        "torch": rule.torch,
        "feature": [name.value for name in rule.feature + rule.features],
        "cpu-level": rule.cpu_level,
        "arch-set": [name.value for name in rule.arch_set + rule.arch_sets],
        "python": rule.python,
        "platform": rule.platform,
        "package": rule.package,
    }


def _values_of_cell(cell: Cell) -> ValuesByAxis:
    """Every way in which a rule can name the cell's value on each axis."""
    torch_spellings = []
    if cell.torch:
        for version in (torch.minor(cell.torch), torch.newest(cell.torch)):
            torch_spellings += [torch.Pin(version), torch.Pin(version, cell.variant.torch_build)]
    return {
        "toolkit": [cell.toolkit, cell.toolkit.kind],
        "torch": torch_spellings,
        "feature": [cell.feature],
        "cpu-level": [cell.cpu_level],
        "arch-set": [cell.arch_set],
        "python": [cell.python_version],
        "platform": [cell.platform],
        "package": [cell.options.package],
    }


class _Expander:
    """Makes the cells of one entry after another, and keeps their total size within the limits."""

    def __init__(self, matrix: Matrix, exclusions: Exclusions, faults: Faults) -> None:
        self._matrix = matrix
        self._exclusions = exclusions
        self._faults = faults
        self._parsed: dict[tuple[int, Toolkit], _ParsedArchs] = {}
        self._distinct_arch_lists: set[tuple[str, ...]] = set()
        # Both are by the id of some settings. The first keeps those alive, so that no others get that id.
        self._used_placeholders: dict[int, tuple[Settings, list[str]]] = {}
        self._filled_settings: dict[Hashable, Settings] = {}
        self._arch_text_size = 0
        self._settings_size = 0

    def cells_of(self, entry: Entry, product: Product) -> Iterator[Origin]:
        if not product.toolkits:
            return
        by_defaults = {}
        for toolkit in product.toolkits:
            defaults = _defaults_of(toolkit)
            if defaults not in by_defaults:
                by_defaults[defaults] = self._settings_by_feature(entry, product, toolkit)

        variants = itertools.product(
            product.toolkits, product.torches, product.features, product.cpu_levels, product.arch_sets
        )
        for toolkit, (torch_version, torch_build), feature, cpu_level, arch_set in variants:
            by_package = by_defaults[_defaults_of(toolkit)][feature]
            settings = by_package[0]  # They differ in nothing but the package.
            # A wheel for torch's stable ABI is not for one torch, so its names have none.
            named_torch = "" if settings.torch_abi == "stable" else torch_version
            filling = templates.label_values(toolkit, named_torch, feature, cpu_level or "", arch_set)
            if settings.pure:
                label = _PURE_LABEL
            elif settings.label:
                label = templates.label(settings.label, filling)
            else:
                label = _label(toolkit, named_torch, feature, cpu_level, arch_set)
            variant = Variant(
                label=label,
                index_folder=templates.folder(settings.index_folder, filling | {"{label}": label}),
                toolkit=toolkit,
                torch=torch_version,
                torch_build=torch_build,
                feature=feature,
                cpu_level=cpu_level or "v1",
                arch_set=arch_set,
            )
            filling["{label}"] = variant.common_label if settings.combine == "toolkits" else label
            for settings in by_package:
                yield from self._cells_of_variant(variant, settings, filling, entry, product)

    def _filled(self, settings: Settings, placeholders: Mapping[str, str], line: int) -> Settings:
        """The settings with the label's placeholders filled in.

        Variants that fill them alike get the same object, and only those can share a compile.
        """
        if id(settings) not in self._used_placeholders:
            self._used_placeholders[id(settings)] = settings, templates.used_in(settings.texts, placeholders)
        _, used = self._used_placeholders[id(settings)]
        if not used:
            return settings
        key = (id(settings), *(placeholders[name] for name in used))
        if key not in self._filled_settings:
            self._filled_settings[key] = settings.filled(placeholders)
            self._count_size([settings], line)
        return self._filled_settings[key]

    def _cells_of_variant(
        self,
        variant: Variant,
        settings: Settings,
        placeholders: Mapping[str, str],
        entry: Entry,
        product: Product,
    ) -> Iterator[Origin]:
        settings = self._filled(settings, placeholders, entry.location.line)
        options = settings.build_options()
        run = RunOptions(settings.engine, settings.jobs, settings.timeout)
        for python, platform in itertools.product(product.pythons, product.platforms):
            cell = Cell(
                id=f"{variant.label}-{python.abi_tag}-{platform}",
                variant=variant,
                python_version=python,
                platform=platform,
                options=options,
                run=run,
                job="",
            )
            if self._exclusions.leave_out(cell):
                continue
            # The archs come last: they may be wrong for this toolkit, and excluded for that reason.
            archs, lines = self._archs(product.arch_sets[variant.arch_set], variant.toolkit)
            cell = replace(cell, variant=replace(variant, archs=archs))
            yield Origin(cell, settings, entry, self._matrix, lines, placeholders)

    def _settings_by_feature(
        self, entry: Entry, product: Product, toolkit: Toolkit
    ) -> dict[str, list[Settings]]:
        by_feature = {}
        for feature, feature_layers in product.features.items():
            by_package = _merge_settings([self._matrix.settings, entry.settings, *feature_layers], toolkit)
            by_feature[feature] = by_package
            if feature and by_package[0].pure:
                cause = f"the feature {feature} is pure, and a pure package has only one wheel"
                self._faults.add(entry.location.line, cause, "give the package an entry with `pure: true`")
            self._count_size(by_package, entry.location.line)
        return by_feature

    def _count_size(self, by_package: Sequence[Settings], line: int) -> None:
        self._settings_size += len(msgspec.json.encode(by_package[0])) * len(by_package)
        if self._settings_size > _MAX_SETTINGS_BYTES:
            cause = (
                "the settings of all entries and features, written out, "
                f"are over the limit of {_MAX_SETTINGS_BYTES >> 20} MiB"
            )
            raise self._faults.fatal(line, cause, "move long values into scripts")

    def _archs(self, written: ArchList, toolkit: Toolkit) -> _ParsedArchs:
        """The archs that a list means for a toolkit, and the line of each."""
        # Hashing a long list for each cell is slow. Its id is safe to use, as the matrix outlives this.
        key = (id(written), toolkit)
        if key not in self._parsed:
            self._parsed[key] = self._parse_archs(written, toolkit)
        return self._parsed[key]

    def _parse_archs(self, written: ArchList, toolkit: Toolkit) -> _ParsedArchs:
        lines: dict[str, int] = {}
        for line, piece in written:
            self._arch_text_size += max(len(piece), _LEAST_COUNTED_ARCH_TEXT)
            if self._arch_text_size > _MAX_ARCH_TEXT:
                limit = text.size(_MAX_ARCH_TEXT)
                cause = f"the arch lists, written out for each toolkit, are over the limit of {limit}"
                raise self._faults.fatal(line, cause, "shorten them")
            try:
                for arch in parse_archs(piece, toolkit):
                    lines.setdefault(arch, line)
            except InputError as error:
                self._faults.add(line, error.cause, error.fix)

        archs = ordered(lines)
        self._distinct_arch_lists.add(archs)
        if len(self._distinct_arch_lists) > MAX_ARCH_LISTS:
            first_line = written[0].line if written else 1
            cause = f"more different arch sets than the limit of {MAX_ARCH_LISTS}"
            raise self._faults.fatal(first_line, cause, "join some")
        return _ParsedArchs(archs, lines)


def _defaults_of(toolkit: Toolkit) -> object:
    """A value that is equal for the toolkits that ``_merge_settings`` gives equal settings."""
    return toolkit.kind, toolkit.vendor.default_toolchain(toolkit), toolkit.vendor.has_runtime_wheels(toolkit)


def _label(toolkit: Toolkit, torch_version: str, feature: str, level: CpuLevel | None, arch_set: str) -> str:
    """The axes that the file sets, joined by dots: ``cu130.torch2.9.fast.v3.hopper``."""
    torch_part = f"torch{torch.minor(torch_version)}" if torch_version else ""
    parts = [toolkit.label, torch_part, feature, level, arch_set]
    return ".".join(part for part in parts if part)


def _merge_settings(layers: Iterable[Layer], toolkit: Toolkit) -> list[Settings]:
    """The settings of each package, for a toolkit. A later layer adds to tables, and replaces the rest."""
    merged: Layer = {}
    for layer in layers:
        for field, value in layer.items():
            if isinstance(value, dict):
                merged[field] = merged.get(field, {}) | value
            else:
                merged[field] = value

    if "toolchain" not in merged:
        merged["toolchain"] = "image" if "image" in merged else toolkit.vendor.default_toolchain(toolkit)
    merged["runtime"] = _runtime(merged, toolkit)

    merged["smoke"] = Smoke(**merged.get("smoke", {}))
    merged["repair"] = Repair(**merged.get("repair", {}))
    packages = merged.pop("package", None) or ["."]
    return [Settings(package=package, **merged) for package in dict.fromkeys(packages)]


def _runtime(merged: Layer, toolkit: Toolkit) -> str:
    comes_from_wheels = toolkit.vendor.prefers_runtime_wheels or merged["toolchain"] == "pip"
    runtime: str = merged.get("runtime", "pip" if comes_from_wheels else "system")
    # A `runtime: pip` at the top level must not break the entries whose toolkit has no wheels.
    if runtime == "pip" and not toolkit.vendor.has_runtime_wheels(toolkit):
        return "system"
    return runtime


def _with_distinct_ids(cells: Sequence[Cell]) -> Sequence[Cell]:
    """The cells, with their package in their ids if any label is used by two packages.

    An id is then like ``cu128-scatter-cp312-x86_64``. The wheels' own names are not affected.
    """
    labelled_packages = {(cell.label, cell.options.package) for cell in cells}
    labels = {label for label, _ in labelled_packages}
    if len(labels) == len(labelled_packages):
        return cells

    names = _short_names({package for _, package in labelled_packages})
    renamed = []
    for cell in cells:
        name = names[cell.options.package]
        python_and_platform = cell.id.removeprefix(cell.label)
        renamed.append(replace(cell, id=f"{cell.label}-{name}{python_and_platform}"))
    return renamed


def _short_names(packages: Collection[str]) -> dict[str, str]:
    """A name for each package that is safe in a file name, and the same on every machine."""
    short = {package: _safe(_last_part(package)) for package in packages}
    uses = Counter(short.values())
    names: dict[str, str] = {}
    for package in sorted(packages):
        name = short[package]
        if uses[name] > 1:  # as with a/python and b/python
            name = _safe(text.hide_logins(package))
        while name in names.values():
            name += "_"
        names[package] = name
    return names


def _safe(name: str) -> str:
    words = re.findall(r"[a-z0-9]+", name.lower())
    return "_".join(words)[-_MAX_NAME_LENGTH:] or _NAME_OF_THE_MATRIX_FOLDER


def _last_part(package: str) -> str:
    """The name of a requirement, or else that of the folder, the repository or the sdist."""
    requirement = _REQUIREMENT_NAME.match(package)
    if requirement:
        return requirement["name"]
    location, _, subdirectory = package.partition("#subdirectory=")
    if subdirectory:
        location = subdirectory
    elif location.startswith("git+"):
        path_and_revision = _GIT_SERVER.sub("", location)
        location = path_and_revision.partition("@")[0]
    last = location.rstrip("/").rpartition("/")[2]
    return _ARCHIVE_ENDING.sub("", last)
