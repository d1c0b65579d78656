"""Where finished work is kept: in the process, bounded in bytes, and on request in a folder."""

import hashlib
import io
import os
import pickle
import random
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from ._shared import Shared, find_shared, is_shared, share

T = TypeVar("T")
Memory = bool | str | os.PathLike[str] | None

_SUBFOLDER = "stackensemble-cache"
_RESIDENTS_OF_A_KIND = 4


class ProcessStore:
    """Objects by key, within a budget of bytes. Those stored must never be changed.

    Eviction is random: a grid search cycles through its splits, and a cycle slightly too
    large for a least-recently-used cache would never hit.
    """

    def __init__(self) -> None:
        self._entries: dict[str, tuple[Any, int]] = {}
        self._lock = threading.Lock()
        self._random = random.Random(0)
        self.nbytes = 0

    def get(self, key: str) -> Any:
        return self._entries.get(key, (None, 0))[0]

    def put(self, key: str, value: Any, nbytes: int) -> None:
        budget = float(os.environ.get("STACKENSEMBLE_CACHE_MB", 1024)) * 2**20
        nbytes += 256  # The key and its slot.
        if nbytes > budget / 2:
            return
        with self._lock:
            self.nbytes -= self._entries.pop(key, (None, 0))[1]
            if self.nbytes + nbytes > budget:
                victims = self._random.sample(list(self._entries), len(self._entries))
                while self.nbytes + nbytes > 0.9 * budget:
                    self.nbytes -= self._entries.pop(victims.pop())[1]
            self._entries[key] = value, nbytes
            self.nbytes += nbytes

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self.nbytes = 0


process_store = ProcessStore()
_residents: dict[str, dict[Any, Any]] = {}
_residents_lock = threading.RLock()


def resident(kind: str, key: Any, build: Callable[[], T]) -> T:
    """Keep the last few loaded models of each kind, which are too large for the budget."""
    with _residents_lock:
        recent = _residents.setdefault(kind, {})
        recent[key] = recent.pop(key) if key in recent else build()
        if len(recent) > _RESIDENTS_OF_A_KIND:
            del recent[next(iter(recent))]
        return recent[key]


class Cache:
    """A view of the stores under one setting of ``memory``. Values go in and out as copies."""

    def __init__(self, memory: Memory = True) -> None:
        self.enabled = bool(memory)
        #: The time that members have saved by taking label-free work from here.
        self.seconds_saved = 0.0
        self.folder = None
        if isinstance(memory, str | os.PathLike):
            self.folder = Path(memory).expanduser().absolute() / _SUBFOLDER

    def load(self, key: str | None) -> Any:
        """Return the value, or None if it is absent or not whole."""
        if key is None or not self.enabled:
            return None
        data = self._read(key) if self.folder else process_store.get(key)
        if data is None:
            return None
        unpickler = _Unpickler(io.BytesIO(data))
        unpickler.cache = self
        try:
            return unpickler.load()
        except _SharedArrayGoneError:
            return None

    def save(self, key: str | None, value: Any) -> None:
        if key is None or not self.enabled:
            return
        stream = io.BytesIO()
        pickler = _Pickler(stream, protocol=5)
        pickler.cache = self
        try:
            pickler.dump(value)
        except (pickle.PicklingError, AttributeError, TypeError):
            return  # A model that cannot be pickled is still a model.
        if self.folder:
            self._write(key, stream.getvalue())
        else:
            process_store.put(key, stream.getvalue(), stream.tell())

    def fetch(self, key: str | None, compute: Callable[[], T]) -> T:
        """Load the value, or compute and save it."""
        with self.lock(key):
            value = self.load(key)
            if value is None:
                value = compute()
                self.save(key, value)
        return value

    def load_all(self, prefix: str) -> Iterator[Any]:
        """Every whole value in the folder whose key starts with the prefix and a dash."""
        files = self.folder.glob(f"{prefix}-*") if self.folder else []
        return filter(None, (self.load(file.name) for file in files))

    def lock(self, key: str | None) -> AbstractContextManager[Any]:
        """Keep other users of the folder from doing the same work. It dies with its process."""
        if key is None or self.folder is None:
            return nullcontext()
        from filelock import FileLock

        return FileLock(self.folder / f"{key}.lock")

    def _read(self, key: str) -> memoryview | None:
        try:
            content = memoryview((self.folder / key).read_bytes())  # type: ignore[operator]
        except FileNotFoundError:
            return None
        return content[32:] if hashlib.sha256(content[32:]).digest() == content[:32] else None

    def _write(self, key: str, data: bytes) -> None:
        # Written in place: the checksum exposes a half-written entry, and a killed process
        # leaves no temporary file.
        assert self.folder is not None
        self.folder.mkdir(parents=True, exist_ok=True)
        with open(self.folder / key, "wb") as file:
            file.write(hashlib.sha256(data).digest())
            file.write(data)

    def _keep_shared(self, record: Shared) -> None:
        if self.folder is None:
            return
        file = self.folder / record["sha256"]
        with self.lock(file.name):
            if not file.exists() or file.stat().st_size < record["array"].nbytes:
                self._write(file.name, pickle.dumps(record["array"], protocol=5))

    def _restore_shared(self, name: str) -> Shared:
        if record := find_shared(name):
            return record
        if self.folder:
            with self.lock(name):
                if data := self._read(name):
                    return share(pickle.loads(data))
                (self.folder / name).unlink(missing_ok=True)
        raise _SharedArrayGoneError


class _SharedArrayGoneError(Exception):
    pass


class _Pickler(pickle.Pickler):
    """Writes the name of a shared array in place of its content."""

    cache: Cache

    def reducer_override(self, obj: Any) -> Any:
        if not is_shared(obj):
            return NotImplemented
        self.cache._keep_shared(obj)
        return find_shared, (obj["sha256"],)


class _Unpickler(pickle.Unpickler):
    cache: Cache

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self.cache._restore_shared if found is find_shared else found


_active: ContextVar[Cache | None] = ContextVar("cache", default=None)


def active_cache() -> Cache:
    """The cache of the ensemble that is running, which members use for label-free work."""
    return _active.get() or Cache()


@contextmanager
def using(cache: Cache) -> Iterator[None]:
    token = _active.set(cache)
    try:
        yield
    finally:
        _active.reset(token)


def clear_cache(memory: str | os.PathLike[str] | None = None) -> None:
    """Forget the fits, scores, counts, embeddings and encoders that this process keeps for reuse.

    Fitted models are not affected.

    Parameters
    ----------
    memory : path, default=None
        A folder that was passed as ``memory``. Its entries are deleted too; other files stay.

    Examples
    --------
    >>> from stackensemble import clear_cache
    >>> clear_cache()
    """
    process_store.clear()
    _residents.clear()
    folder = Cache(memory).folder
    if folder is not None and folder.exists():
        shutil.rmtree(folder)
