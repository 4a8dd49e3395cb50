"""Hiding secrets and control codes in output, wording counts, and reading and writing sizes."""

import functools
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from urllib.parse import unquote

from wheelmatrix.util.errors import InputError

HIDDEN = "***"
SECRET_NAMES_VARIABLE = "WHEELMATRIX_SECRETS"
"""Lists further variables whose values are secret, though their names do not say so."""

_CONTROL_CODE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_TERMINAL_CODE = re.compile(
    rb"""
    \x1b \[ [0-9;:?]{0,40} [A-Za-z]                     # a colour, or a move of the cursor
    | \x1b \] [^\x07\x1b\n]{0,400} (?: \x07 | \x1b\\ )  # a link, or the window's title
    | \x1b \( B                                         # back to ASCII
    """,
    re.VERBOSE,
)
_CODES_REMOVED_ONE_BY_ONE = 8
_SECRET_NAME = re.compile(
    r"TOKEN|SECRET|PASSW|CREDENTIAL|(^|_)(API|ACCESS|PRIVATE)?KEY(_|$)|(^|_)(AUTH|PAT|PASS)$"
)
# Hiding a shorter value would garble ordinary words and numbers.
_SHORTEST_SECRET = 6

# People paste passwords into URLs without encoding them, so one may hold "@" or "/".
_URL_LOGIN = re.compile(
    r"""
    (?<=://)
    (?: [^/\s"]+                                            # everything up to the host's "@"
      | [^/\s":@\[]* : (?!\d*/) [^\s"@,:]+ (?:@[^/\s"]*)?   # or a password with a "/", which is no port
    )
    (?=@)
    """,
    re.VERBOSE,
)
_URL = re.compile(r'://[^\s"<>]+')
# Any parameter may be a signature or a token, whatever its name. What closes a quote or a clause stays.
_QUERY = re.compile(r"(?<=\?)[^#]*[^#'`),:;.\\]")
# An HTTP client's errors give a URL's path and query without its scheme.
_BARE_QUERY = re.compile(r"""(?<=\?)[\w.%~-]{1,100}=[^\s"'<>#)]*""")
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')

_SIZE = re.compile(r"(\d{1,15}(?:\.\d{1,9})?) ?(?:([kmgt])(i?b?)|b|bytes)?")
_EXPONENTS = {None: 0, "k": 1, "m": 2, "g": 3, "t": 4}


def printable(text: str) -> str:
    """The text with terminal control codes spelt out. Newlines and tabs stay."""
    return _CONTROL_CODE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """The same, with newlines spelt out too, so that a file's name cannot pass for a line of ours."""
    return printable(text).replace("\n", "\\n")


def strip_terminal_codes(data: bytes) -> bytes:
    """Return a program's output without its colours, links and moves of the cursor."""
    if b"\x1b" not in data:
        return data

    # A log uses few codes many times, and `replace` removes those far faster than a pattern does.
    for _ in range(_CODES_REMOVED_ONE_BY_ONE):
        code = _TERMINAL_CODE.search(data)
        if code is None:
            return data
        data = data.replace(code[0], b"")
    return _TERMINAL_CODE.sub(b"", data)


def without_terminal_codes(output: str) -> str:
    """The same for text. Bytes that were no UTF-8 become question marks."""
    return strip_terminal_codes(output.encode(errors="replace")).decode()


def is_secret_name(name: str) -> bool:
    """Whether a name says that its value is secret, as ``DEPLOY_TOKEN`` and ``--api-key`` do."""
    as_variable = re.sub(r"\W", "_", name).upper()
    return _SECRET_NAME.search(as_variable) is not None


def secrets_in(variables: Mapping[str, str]) -> list[str]:
    """The values of the variables that are named as secrets, and the passwords of URLs in the others."""
    declared = variables.get(SECRET_NAMES_VARIABLE, "").replace(",", " ").split()
    secrets = []
    for name, value in variables.items():
        if name in declared or (is_secret_name(name) and name != SECRET_NAMES_VARIABLE):
            secrets.append(value)
        secrets += passwords_in(value)
    return [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET]


def passwords_in(text: str) -> list[str]:
    """The secret part of each URL's login, as written and as a server receives it."""
    passwords: list[str] = []
    for login in _URL_LOGIN.findall(text):
        # A login with no password is a token.
        user, _, password = login.partition(":")
        secret = password or user
        passwords += dict.fromkeys([secret, unquote(secret)])
    return passwords


def hide_logins(text: str) -> str:
    """The text with ``***`` for the login and the query of each URL.

    The result does not depend on the environment, so it can be stored and compared.
    """
    if "://" not in text:
        return text
    text = _URL_LOGIN.sub(HIDDEN, text)
    return _URL.sub(lambda url: _QUERY.sub(HIDDEN, url[0]), text)


def hide_logins_in_json(document: str) -> str:
    """The JSON document with the logins hidden in each of its strings, and all else as it was."""
    if "://" not in document:
        return document

    def hide(string: re.Match[str]) -> str:
        if "://" not in string[0]:
            return string[0]
        hidden = hide_logins(json.loads(string[0]))
        return json.dumps(hidden, ensure_ascii=string[0].isascii())

    return _JSON_STRING.sub(hide, document)


def redactor(more_secrets: Iterable[str] = ()) -> Callable[[str], str]:
    """A function that hides this environment's secrets, ``more_secrets``, and the logins in URLs."""
    # Output is redacted line by line, so each line of a private key is a secret of its own.
    lines: set[str] = set()
    for secret in (*secrets_in(os.environ), *more_secrets):
        lines.update(line for line in secret.splitlines() if len(line) >= _SHORTEST_SECRET)
    # Where one secret holds another, hiding the shorter first would leave the rest of the longer.
    longest_first = sorted(lines, key=len, reverse=True)

    def hide(text: str) -> str:
        for secret in longest_first:
            text = text.replace(secret, HIDDEN)
        return _BARE_QUERY.sub(HIDDEN, hide_logins(text))

    return hide


def redact(text: str) -> str:
    """The text without this environment's secrets, and without logins in URLs."""
    return redactor()(text)


@functools.cache
def fingerprint(value: str) -> str:
    """A digest that tells whether a value changed, for a value that may be a secret.

    A password can be found from its SHA-256 by trying billions of guesses a second. scrypt allows dozens.
    The salt is fixed, since every machine must get the same result.
    """
    return hashlib.scrypt(os.fsencode(value), salt=b"wheelmatrix", n=1 << 14, r=8, p=1, dklen=8).hex()


def size(count: float) -> str:
    """Format a number of bytes, as ``12 B`` or ``3.4 MiB``."""
    if count < 1024:
        return f"{count:.0f} B"
    for unit in ("KiB", "MiB"):
        count /= 1024
        if count < 1024:
            return f"{count:.1f} {unit}"
    return f"{count / 1024:.1f} GiB"


def duration(seconds: float) -> str:
    """Format a time, as ``0.4 s``, ``95 s``, ``18 min`` or ``2.5 h``."""
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 600:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def plural(count: int, noun: str) -> str:
    """Format a count with its noun, as ``1 wheel`` or ``2 wheels``."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def first_few(items: Sequence[str], most: int = 3) -> str:
    """As in ``a, b, c and 4 more``."""
    listed = ", ".join(items[:most])
    return f"{listed} and {len(items) - most:,} more" if len(items) > most else listed


def parse_size(written: str) -> int:
    """The bytes in ``100MiB``, ``2 GB`` or ``1500``. ``GB`` is a power of 1000; ``G`` and ``GiB`` of 1024."""
    found = _SIZE.fullmatch(written.strip().lower())
    if found:
        number, prefix, unit = found.groups()
        base = 1000 if unit == "b" else 1024
        count: int = round(float(number) * base ** _EXPONENTS[prefix])
        if count:
            return count
    raise InputError(f"{written!r} is not a size", "write bytes, or a size such as 100MiB or 2GB")
