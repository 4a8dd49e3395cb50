"""The secrets that a cell's settings hold or hand on, which the name of no variable here gives away."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from wheelmatrix.config.settings import BuildOptions
from wheelmatrix.planning.model import Cell, Plan
from wheelmatrix.source.cibuildwheel_settings import ProjectSettings
from wheelmatrix.util import text

_REFERENCE = re.compile(r"\$\{?(\w+)")
# In a hook or a test command: DEPLOY_TOKEN=$DEPLOY, or --api-token="$DEPLOY".
_ASSIGNMENT = re.compile(r"""([\w-]+)=["']?(\$\{?\w+)""")


def secrets_of_cells(plan: Plan, cells: Iterable[Cell], project: ProjectSettings | None = None) -> list[str]:
    """The values to hide in whatever the build or the tests of these cells print."""
    secrets = set()
    for cell in cells:
        part = plan.part_of(cell)
        secrets.update(secrets_of(cell.options, project, part.smoke, part.requires))
    return sorted(secrets)


def secrets_of(options: BuildOptions, *more: object) -> list[str]:
    """The secrets that some options hold or hand on.

    With ``env: {DEPLOY_TOKEN: $DEPLOY}``, the value of ``DEPLOY`` is one. So are the passwords in URLs.
    ``more`` are other values that can hand a secret on, such as test commands.
    """
    written = list(_strings(msgspec.to_builtins((options, more), enc_hook=str)))
    assignments = [*options.env.items(), *options.cmake.items()]
    for name, values in options.config_settings.items():
        assignments += [(name, value) for value in values]
    for string in written:
        assignments += _ASSIGNMENT.findall(string)

    secret_texts = []
    for name, value in assignments:
        if text.is_secret_name(name):
            secret_texts.append(value)
    for string in written:
        secret_texts += text.passwords_in(string)

    secrets = []
    for secret_text in secret_texts:
        secrets += _with_referenced_values(secret_text, options.env)
    return secrets


def concealed(value: object, name: str = "") -> object:
    """Settings, or one of them, made fit for a digest that gets published.

    Whoever knows the rest of a matrix could find a password in it by guessing until the digest matches.
    So each string with a secret gives way to its fingerprint, which is slow to compute.
    """
    match value:
        case str() if text.is_secret_name(name) or text.hide_logins(value) != value:
            return text.fingerprint(value)
        case msgspec.Struct():
            return {field: concealed(item) for field, item in msgspec.structs.asdict(value).items()}
        case dict():
            return {key: concealed(item, str(key)) for key, item in value.items()}
        case tuple():
            return tuple(concealed(item, name) for item in value)
    return value


def _with_referenced_values(value: str, env: Mapping[str, str]) -> list[str]:
    """A secret as it is written, and the value of each variable that goes into it, at any depth."""
    # `$DEPLOY` itself is no secret, and a message that names it must stay readable.
    found = [] if _REFERENCE.search(value) else [value]
    for name in _REFERENCE.findall(value):
        if name in os.environ:
            found.append(os.environ[name])
        if name in env:
            others = {other: env[other] for other in env if other != name}
            found += _with_referenced_values(env[name], others)
    return found


def _strings(value: object) -> Iterator[str]:
    match value:
        case str():
            yield value
        case dict():
            yield from _strings(list(value.values()))
        case list() | tuple():
            for item in value:
                yield from _strings(item)
