"""Doing a thing once, however many threads ask for it."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

_T = TypeVar("_T")


class Once:
    """Remembers the result, or the error, of each key's work."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Future[Any]] = {}
        self._guard = threading.Lock()

    def __call__(self, key: Hashable, work: Callable[[], _T]) -> _T:
        with self._guard:
            is_first = key not in self._results
            result: Future[_T] = self._results.setdefault(key, Future())
        if is_first:
            try:
                result.set_result(work())
            except BaseException as error:
                result.set_exception(error)
        return result.result()
