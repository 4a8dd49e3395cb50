"""Hooks that would change the machine, or that tell the build of the wrong GPU.

A hook such as ``dnf install foo-devel`` is written for a container, which is thrown away. On the local
engine it runs on the user's own machine, with the user's rights.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from wheelmatrix.config.faults import Faults
from wheelmatrix.planning import shown_gpus
from wheelmatrix.planning.expansion import Origin
from wheelmatrix.util import text
from wheelmatrix.util.errors import InputError

_SYSTEM_FOLDER = r"[\"']?(/(usr|opt|etc|var|lib|lib64|bin|sbin)\b|~/|\$HOME\b|\$\{HOME\})"
_OPTIONS = r"(\s+-\S+)*"
_CHANGES = (
    r"(sudo|doas|ldconfig|update-alternatives|useradd|systemctl)\b(?!\s+-p\b)",
    rf"(apt|apt-get|dnf|microdnf|yum|zypper|apk|brew|conda|mamba|pipx|cargo){_OPTIONS}"
    r"\s+(install|groupinstall|reinstall|add|in|update|upgrade|remove|erase|del|config-manager)\b",
    r"(yum-config-manager|add-apt-repository|pacman\s+-[SRU]|(rpm|dpkg)\s+(-[iUe]|--install))",
    r"git\s+config\s+--(global|system)\b",
    rf"(mkdir|rm|touch|chmod|chown|tee|sed\s+-i)\b[^\n;&|]*\s{_SYSTEM_FOLDER}",
    rf"(cp|mv|ln|install|rsync)\s[^\n;&|]*\s{_SYSTEM_FOLDER}\S*\s*($|[;&|])",
    rf"(tar|unzip)\s[^\n;&|]*\s(-C|-d|--directory)[ =]{_SYSTEM_FOLDER}",
)
_COMMAND_START = r"(^|[;&|(]|\b(then|do|else)\s)\s*(\w+=\S*\s+)*"
_CHANGING_COMMAND = re.compile(rf"{_COMMAND_START}(?P<change>{'|'.join(_CHANGES)})", re.MULTILINE)
_REDIRECTION = re.compile(rf"(?P<change>>>?\s*{_SYSTEM_FOLDER})")
_INSTALLATION = re.compile(
    r"(?P<change>\b(make|ninja)\b[^\n;&|]*\sinstall\b|\bcmake\s+--install\b|--target[ =]install\b)"
)
# An installation goes to /usr/local unless some hook says where else.
_OWN_PREFIX = re.compile(rf"\{{prefix\}}|(prefix|PREFIX(:PATH)?|DESTDIR)[ =](?!{_SYSTEM_FOLDER})")
_SCRIPT = re.compile(r"[\w./-]+\.(?:sh|bash)\b")
_COMMENT = re.compile(r"(^|\s)#.*")
# A `sed` expression that puts a fixed compute capability in place of torch's answer, as `init` once wrote.
_FIXED_CAPABILITY = re.compile(
    r"\.get_device_(?:capability[^/\n]{0,40}/\(|properties[^/\n]{0,40}/[^/\n]{0,80}\bmajor=)"
    r"(?P<major>\d{1,2}), *(?:minor=)?(?P<minor>\d)\b"
)
_MAX_SEARCHED = 100_000
_MAX_LINE = 1000


def check_fixed_gpus(origins: Sequence[Origin], faults: Faults) -> None:
    """Refuse a hook that fixes the GPU's compute capability at another than that of a cell's oldest arch."""
    for origin in origins:
        cell = origin.cell
        gpus = shown_gpus.for_archs(cell.archs)
        for found in _FIXED_CAPABILITY.finditer("\n".join(cell.options.before_build)):
            if gpus and gpus[0] != f"sm_{found['major']}{found['minor']}":
                faults.add(
                    origin.line_of("before_build"),
                    "before-build tells the build that its GPU has compute capability "
                    f"{found['major']}.{found['minor']}, but the oldest arch of {cell.label} is {gpus[0]}",
                    "remove that `sed` command: torch.cuda now answers from each cell's own archs",
                )


def check(origins: Sequence[Origin], folder: Path, faults: Faults) -> None:
    """Warn of each hook that would change this machine. ``folder`` holds the matrix file."""
    by_settings = {id(origin.settings): origin for origin in origins}
    seen = set()
    for origin in by_settings.values():
        settings = origin.settings
        # `toolchain: system` is this machine's compilers, so it cannot run in a container.
        is_local = settings.engine == "local" or settings.toolchain == "system"
        may_be_local = settings.engine == "auto" and settings.toolchain != "image"
        key = (settings.package, settings.before_all, settings.before_build, is_local)
        if not (is_local or may_be_local) or key in seen:
            continue
        seen.add(key)

        hooks = _hooks(origin, folder)
        has_prefix = any(_OWN_PREFIX.search(script) for _, _, script in hooks)
        for line, name, script in hooks:
            change = _first_change(script, has_prefix=has_prefix)
            if not change:
                continue
            when = "if no container engine answers"
            if is_local:
                when = "on the local engine"
            elif settings.toolchain == "auto":
                when += ", or if its own compilers are used"
            faults.warn(
                line,
                f"{name} runs `{text.redact(change)}`, which would change this machine {when}; "
                "set `engine: docker` or `podman`, or use `conda:` or {prefix}",
            )


def _hooks(origin: Origin, folder: Path) -> list[tuple[int, str, str]]:
    """The line, the name and the text of each hook of a cell, with the scripts that it calls."""
    settings = origin.settings
    package = folder / settings.package
    hooks = [
        (origin.line_of("before_all"), "before-all", "\n".join(settings.before_all)),
        (origin.line_of("before_build"), "before-build", "\n".join(settings.before_build)),
    ]
    for name, command in _own_hooks_of_project(package, origin):
        hooks.append((origin.line_of("package"), f"the project's {name} for cibuildwheel", command))

    script_folders = [package, folder / settings.source]
    return [(line, name, _with_scripts(command, script_folders)) for line, name, command in hooks if command]


def _own_hooks_of_project(package: Path, origin: Origin) -> list[tuple[str, str]]:
    """The hooks in the pyproject.toml of a package that is at hand."""
    pyproject = _read(package / "pyproject.toml")
    if "cibuildwheel" not in pyproject or "before-" not in pyproject:
        return []
    # Most plans do without this import.
    from wheelmatrix.source import cibuildwheel_settings

    cell = origin.cell
    overrides = {name: value for name, value in cell.options.env.items() if name.startswith("CIBW_")}
    build = cibuildwheel_settings.identifier(cell.python_version, cell.platform)
    try:
        own = cibuildwheel_settings.read(package, build, overrides)
    except InputError:
        return []  # A plan does not depend on the package. The build reports this.
    return [("before-all", own.before_all), ("before-build", own.before_build)]


def _with_scripts(command: str, folders: Iterable[Path]) -> str:
    """A command and the shell scripts that it names, without comments."""
    texts = [command]
    short_lines = "\n".join(line[:_MAX_LINE] for line in command[:_MAX_SEARCHED].splitlines())
    for name in dict.fromkeys(_SCRIPT.findall(short_lines)):
        # `{project}/tools/x.sh` is found as `/tools/x.sh`.
        texts += [_read(folder / name.lstrip("/")) for folder in folders]
    lines = "\n".join(texts)[:_MAX_SEARCHED].replace("\\\n", " ").splitlines()
    return "\n".join(_COMMENT.sub("", line[:_MAX_LINE]) for line in lines)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace") if path.is_file() else ""
    except OSError:  # `package` may be a URL, which can be too long for a file's name.
        return ""


def _first_change(script: str, *, has_prefix: bool) -> str:
    """The start of the first command that reaches beyond the job's folder; empty if there is none."""
    patterns = [_CHANGING_COMMAND, _REDIRECTION]
    if not has_prefix:
        patterns.append(_INSTALLATION)
    for pattern in patterns:
        found = pattern.search(script)
        if found:
            return found["change"].strip(" \n;&|")
    return ""
