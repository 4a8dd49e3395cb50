"""Running the toolchain's own compiles outside the tracer, which would slow a Thrust project by a fifth.

Such a compile opens tens of thousands of headers, nearly all of which the job's key covers. The object
cache must know every place where it may look anyway, since an object from the cache shows a tracer nothing.
So the shim hands the compile to a server that started before the tracer, and then itself looks at those
places that lie outside the job. Any other compile runs under the tracer, as does all if there is no server.
"""

import os
import pickle
import signal
import socket
from typing import NamedTuple

from wheelmatrix.shim import headers, object_cache, python_free
from wheelmatrix.shim.command import Command
from wheelmatrix.shim.config import load

_SOCKET = "server"


class _Request(NamedTuple):
    command: Command
    scratch: str
    folder: str
    umask: int
    inherited_state: list[object]


class _Reply(NamedTuple):
    outcome: python_free.Outcome
    lookups: headers.Lookups


def compile_object(command: Command, scratch: str) -> python_free.Outcome | None:
    """``python_free.compile_object``, by the server if it can be."""
    reply = _ask(command, scratch) if object_cache.is_self_contained(command) else None
    if reply is None:
        return python_free.compile_object(command, scratch)
    reply.lookups.repeat()
    if reply.outcome.compiled.output.code != 0:
        # A failure lists no headers. But a project may try one and do without it, so it has inputs too.
        headers.every_pass(command, scratch)
    return reply.outcome


def main(config_file: str) -> None:
    """Serve until the job ends, with a process for each compile."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So that no process has to be waited for.
    with socket.socket(socket.AF_UNIX) as server:
        os.chdir(load(config_file).records)  # A socket's path may have 108 bytes at most.
        server.bind(_SOCKET)
        server.listen(socket.SOMAXCONN)
        while True:
            connection, _ = server.accept()
            with connection:
                if os.fork() == 0:
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    with connection.makefile("rwb") as stream:
                        pickle.dump(_serve(pickle.load(stream)), stream)
                    return


def _ask(command: Command, scratch: str) -> _Reply | None:
    umask = os.umask(0)
    os.umask(umask)
    try:
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rwb") as stream:
            records = os.open(command.config.records, os.O_PATH)
            connection.connect(f"/proc/self/fd/{records}/{_SOCKET}")
            pickle.dump(_Request(command, scratch, os.getcwd(), umask, _inherited_state()), stream)
            stream.flush()
            reply: _Reply | None = pickle.load(stream)
    except (OSError, EOFError):
        return None
    return reply


def _serve(request: _Request) -> _Reply | None:
    if request.inherited_state != _inherited_state():
        return None
    os.chdir(request.folder)
    os.umask(request.umask)
    outcome = python_free.compile_object(request.command, request.scratch, with_scans=True)
    if outcome is None or any(scan.assembler_reads for scan in outcome.compiled.scans):
        return None
    lookups = headers.outside_lookups(request.command.config, outcome.compiled.scans)
    outcome.compiled.scans.clear()  # They are large, and the shim needs only the lookups.
    return _Reply(outcome, lookups)


def _inherited_state() -> list[object]:
    """What else a compiler inherits. A build may have changed it, as with ``ulimit`` or ``unshare``."""
    with open("/proc/self/limits", "rb") as limits:
        return [limits.read(), os.readlink("/proc/self/ns/mnt"), os.geteuid()]
