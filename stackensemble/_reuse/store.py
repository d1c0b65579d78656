"""Where finished work is kept: in the process, bounded in bytes, and on request in a folder."""

import hashlib
import io
import os
import pickle
import random
import shutil
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from .._core.shared import Shared, find_shared, is_shared, share

Memory = bool | str | os.PathLike[str] | None

_SUBFOLDER = "stackensemble-cache"
#: Fitting "accurate" on few rows uses three networks for each of its two encoders.
_LOADED_OF_A_KIND = 6
#: The memory of a key and its slot; and the share of the budget that eviction leaves full.
_BYTES_OF_A_KEY, _FULL_AFTER_EVICTION = 256, 0.9


def budget_bytes() -> int:
    return int(float(os.environ.get("STACKENSEMBLE_CACHE_MB", 1024)) * 2**20)


class ProcessStore:
    """Objects by key, within a budget of bytes. What is stored may grow, but must never change.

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
        budget = budget_bytes()
        nbytes += _BYTES_OF_A_KEY
        if nbytes > budget / 2:
            return
        with self._lock:
            self.nbytes -= self._entries.pop(key, (None, 0))[1]
            if self.nbytes + nbytes > budget:
                victims = self._random.sample(list(self._entries), len(self._entries))
                while self.nbytes + nbytes > _FULL_AFTER_EVICTION * budget:
                    self.nbytes -= self._entries.pop(victims.pop())[1]
            self._entries[key] = value, nbytes
            self.nbytes += nbytes

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self.nbytes = 0


process_store = ProcessStore()
if hasattr(os, "register_at_fork"):
    # Some entries are open files, which a forked child must not write to beside its parent.
    os.register_at_fork(after_in_child=process_store.__init__)  # type: ignore[misc]
_loaded: dict[str, dict[Any, Any]] = {}
_loaded_lock = threading.RLock()
_is_allowed = ContextVar("is_allowed", default=True)


def keep_loaded[T](kind: str, key: Any, build: Callable[[], T]) -> T:
    """Keep the last few loaded models of each kind, which are too large for the budget."""
    with _loaded_lock:
        recent = _loaded.setdefault(kind, {})
        recent[key] = recent.pop(key) if key in recent else build()
        if len(recent) > _LOADED_OF_A_KIND:
            del recent[next(iter(recent))]
        return recent[key]


class Store:
    """The process's store and a folder, under one setting of ``memory``."""

    def __init__(self, memory: Memory = True) -> None:
        self.enabled = bool(memory) and _is_allowed.get()
        self.folder = None
        if self.enabled and isinstance(memory, str | os.PathLike):
            self.folder = Path(memory).expanduser().absolute() / _SUBFOLDER

    @contextmanager
    def for_members(self) -> Iterator[None]:
        """If this store keeps nothing, nor do those that a member makes for itself meanwhile."""
        token = _is_allowed.set(self.enabled)
        try:
            yield
        finally:
            _is_allowed.reset(token)

    def features[T](self, key: str, compute: Callable[[], T]) -> T:
        """Label-free work, which is shared and not copied. It must have ``nbytes``."""
        value = process_store.get(key) if self.enabled else None
        if value is None:
            self.keep(key, value := compute())
        return value

    def keep(self, key: str, value: Any) -> None:
        """Put features into the process's store, or account for their growth."""
        if self.enabled:
            process_store.put(key, value, value.nbytes)

    def load(self, key: str | None) -> Any:
        """Return a copy of a saved value, or None if it is absent or not whole."""
        if key is None or not self.enabled:
            return None
        data = self._read(key) if self.folder else process_store.get(key)
        if data is None:
            return None
        unpickler = _Unpickler(io.BytesIO(data))
        unpickler.store = self
        try:
            return unpickler.load()
        except _SharedArrayGoneError:
            return None

    def save(self, key: str | None, value: Any) -> None:
        if key is None or not self.enabled:
            return
        stream = io.BytesIO()
        pickler = _Pickler(stream, protocol=5)
        pickler.store = self
        try:
            pickler.dump(value)
        except pickle.PicklingError, AttributeError, TypeError:
            return  # A model that cannot be pickled is still a model.
        if self.folder:
            self._write(key, stream.getvalue())
        else:
            process_store.put(key, stream.getvalue(), stream.tell())

    def fetch[T](self, key: str | None, compute: Callable[[], T]) -> T:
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

    @contextmanager
    def lock(self, key: str | None) -> Iterator[None]:
        """Keep other users of the folder from doing the same work. It dies with its process."""
        with ExitStack() as held:
            if key is not None and self.folder is not None:
                from filelock import FileLock

                with self._writing():
                    self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                    held.enter_context(FileLock(self.folder / f"{key}.lock", mode=0o600))
            yield

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """A full or read-only folder costs only the reuse."""
        assert self.folder is not None
        try:
            yield
        except OSError as error:
            warnings.warn(
                f"Work cannot be kept in the 'memory' folder {self.folder.parent}: "
                f"{error.strerror}.",
                stacklevel=1,
            )

    def _read(self, key: str) -> memoryview | None:
        try:
            content = memoryview((self.folder / key).read_bytes())  # type: ignore[operator]
        except OSError:
            return None
        return content[32:] if hashlib.sha256(content[32:]).digest() == content[:32] else None

    def _write(self, key: str, data: bytes) -> None:
        # Written in place: the checksum exposes a half-written entry, and a killed process
        # leaves no temporary file.
        assert self.folder is not None
        with self._writing():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(self.folder / key, "wb", opener=_private) as file:
                file.writelines([hashlib.sha256(data).digest(), data])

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


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class _SharedArrayGoneError(Exception):
    pass


class _Pickler(pickle.Pickler):
    """Writes the name of a shared array in place of its content."""

    store: Store

    def reducer_override(self, obj: Any) -> Any:
        if not is_shared(obj):
            return NotImplemented
        self.store._keep_shared(obj)
        return find_shared, (obj["sha256"],)


class _Unpickler(pickle.Unpickler):
    store: Store

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self.store._restore_shared if found is find_shared else found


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
    _loaded.clear()
    folder = Store(memory).folder
    if folder is not None and folder.exists():
        shutil.rmtree(folder)
