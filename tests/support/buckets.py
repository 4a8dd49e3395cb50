"""Standing in for a bucket, so that a test can stop a command, or let in a rival, at any step."""

import contextlib
import threading

from wheelmatrix.publish.index import storage
from wheelmatrix.util.errors import FailedError


class Killed(BaseException):
    pass


class Memory:
    """An index in a dict, with a bucket's conditional writes and no lock.

    ``step`` is called before each write and each read of the catalog, and ``written`` after each write.
    """

    name = "memory"
    writing = contextlib.nullcontext

    def __init__(self, held, step=lambda: None, written=lambda: None):
        self.held, self.step, self.written = held, step, written
        self._turn = threading.RLock()

    def keys_of(self, page):
        return (page,)

    def keys(self, folder="", *, deep=True):
        with self._turn:
            below = [key for key in self.held if key.startswith(folder)]
        return iter(key for key in below if deep or "/" not in key.removeprefix(folder))

    def read(self, key):
        if key == "catalog.json" or key.endswith("/manifest.json"):
            with self._turn:
                self.step()
        return storage.Stored(self.held.get(key))

    def size(self, key):
        return len(self.held[key]) if key in self.held else None

    def add(self, key, source):
        with self._write():
            self.held[key] = source.read()

    def copy(self, key, new_key):
        with self._write():
            if key not in self.held:
                raise FailedError(f"there is no {key}")
            self.held[new_key] = self.held[key]

    def replace(self, key, data, seen):
        with self._write():
            if self.held.get(key) != seen.data:
                raise storage.WriteConflict
            self.held[key] = data

    def delete(self, key, seen=None):
        with self._write():
            if seen is None or self.held.get(key) == seen.data:
                self.held.pop(key, None)

    def tidy(self, folder):
        pass

    @contextlib.contextmanager
    def _write(self):
        with self._turn:
            self.step()
            yield
            self.written()
