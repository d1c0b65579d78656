"""Compile loops with Numba, and keep the machine code between runs.

A cached kernel is not recompiled when a function that it calls changes in another file, so kernels
call only subroutines of their own file. None starts threads: they release the GIL instead.
They use plain loops, because one NumPy expression, such as ``a += 1``, can take seconds to compile.
"""

import os
import stat
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any, cast

import joblib
import numba
from numba.core.caching import InTreeCacheLocator

_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": True, "error_model": "numpy"}
_MOST_THREADS = 8


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function at its first call. It must check no bounds and expect no NaN."""
    compiled = _with_cache(function)

    @wraps(function)
    def call(*args: Any) -> Any:
        nonlocal compiled
        try:
            return compiled(*args)
        except OSError:  # From the cache. If it was only the writing, the machine code is ready.
            if not compiled.signatures:
                compiled = subroutine(function)
            return compiled(*args)

    return cast(Function, call)


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call. It is cached as a part of them."""
    return cast(Function, numba.njit(**_OPTIONS)(function))


class ReadOnlyLocator(InTreeCacheLocator):
    """Finds the machine code beside the package. Numba's own reads it only where it can write."""

    def ensure_cache_path(self) -> None:
        if not any(Path(self.get_cache_path()).glob("*.nbi")):
            raise FileNotFoundError("No machine code was kept when the package was installed.")


def _with_cache(function: Callable[..., Any]) -> Any:
    with suppress(RuntimeError):  # Neither the package nor the home folder can be written.
        return numba.njit(cache=True, **_OPTIONS)(function)
    config: Any = numba.config
    chosen = config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES
    try:
        config.CACHE_LOCATOR_CLASSES = f"{__name__}.ReadOnlyLocator,UserProvidedCacheLocator"
        with suppress(OSError):
            config.CACHE_DIR = _private_folder()
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return subroutine(function)
    finally:
        config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = chosen


def _private_folder() -> str:
    """A temporary folder in which no other user can plant code."""
    if not hasattr(os, "getuid"):
        raise PermissionError("The owner of a folder cannot be checked here.")
    folder = Path(tempfile.gettempdir(), f"stackensemble-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or found.st_mode != stat.S_IFDIR | 0o700:
        raise PermissionError(f"{folder} is not private.")
    return str(folder)


def default_threads() -> int:
    """The threads to run kernels on. joblib's workers are told their share in OMP_NUM_THREADS."""
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(joblib.cpu_count(), int(allowed) if allowed.isdecimal() else _MOST_THREADS))


def map_on_threads[T, R](function: Callable[[T], R], items: Sequence[T], n_threads: int) -> list[R]:
    """No pool can start once the main thread has ended, though a server's threads may go on."""
    if min(n_threads, len(items)) < 2 or not threading.main_thread().is_alive():
        return list(map(function, items))
    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(function, items))
