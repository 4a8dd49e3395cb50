"""The event loop for rattler's coroutines."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from typing import TypeVarTuple

_Arguments = TypeVarTuple("_Arguments")


class JoiningLoop(asyncio.SelectorEventLoop):
    """Does not close while another thread is still handing it a result.

    One of rattler's own threads does that. If Python exits before the thread has returned from the call,
    the process dies with SIGSEGV, and its exit code is lost. On one core that is common.
    """

    def __init__(self) -> None:
        self._handing_over = threading.RLock()
        super().__init__()

    def call_soon_threadsafe(
        self,
        callback: Callable[[*_Arguments], object],
        *args: *_Arguments,
        context: contextvars.Context | None = None,
    ) -> asyncio.Handle:
        with self._handing_over:
            return super().call_soon_threadsafe(callback, *args, context=context)

    def close(self) -> None:
        with self._handing_over:
            super().close()
