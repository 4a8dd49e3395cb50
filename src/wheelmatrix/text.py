"""Text on its way in and out: decoding what people save, and hiding secrets and control codes."""

import codecs
import os
import re
from collections.abc import Callable, Iterable, Mapping

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SECRET_NAME = re.compile(
    r"TOKEN|SECRET|PASSW|CREDENTIAL|(^|_)(API|ACCESS|PRIVATE)?KEY(_|$)|(^|_)(AUTH|PAT|PASS)$"
)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s@]+(?=@)")
_SHORTEST_SECRET = 6


def encoding_of(head: bytes) -> str:
    """The encoding of a text file, from its first bytes."""
    for bom, name in _BOMS:
        if head.startswith(bom):
            return name
    if len(head) >= 4 and head[1] == head[3] == 0 and head[0] and head[2]:
        return "utf-16-le"
    if len(head) >= 4 and head[0] == head[2] == 0 and head[1] and head[3]:
        return "utf-16-be"
    return "utf-8"


def printable(text: str) -> str:
    """The text with terminal control codes spelt out; newlines and tabs stay."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def secrets_in(env: Mapping[str, str]) -> list[str]:
    """The values of the variables whose names say that they are secret."""
    return [v for k, v in env.items() if len(v) >= _SHORTEST_SECRET and _SECRET_NAME.search(k.upper())]


def redactor(more: Iterable[str] = ()) -> Callable[[str], str]:
    """A function that hides this environment's secrets, those in ``more``, and logins in URLs."""
    lines = {line for value in (*secrets_in(os.environ), *more) for line in value.splitlines()}
    secrets = sorted((line for line in lines if len(line) >= _SHORTEST_SECRET), key=len, reverse=True)

    def hide(text: str) -> str:
        for secret in secrets:
            text = text.replace(secret, "***")
        return _URL_LOGIN.sub("***", text) if "@" in text else text

    return hide


def redact(text: str) -> str:
    """The text without this environment's secrets."""
    return redactor()(text)


def size(count: float) -> str:
    """A number of bytes, for people."""
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} GiB"


def plural(count: int, noun: str) -> str:
    """``1 wheel``, ``2 wheels``."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
