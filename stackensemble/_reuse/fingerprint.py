"""Names for work that may be reused, given only where its inputs are known with certainty.

A value is named by the hash of its pickle. Code is never hashed: a class or function counts only
if it comes from an installed distribution, and anything else has no name and is recomputed.
"""

import hashlib
import os
import pickle
import random
import sys
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn import get_config

from .._core.nesting import is_estimator, leaves
from .._core.shared import is_shared


class HasExternalState(ABC):
    """An estimator whose fit depends on more than its parameters and its data."""

    @abstractmethod
    def external_state(self) -> str:
        """Identify what else it reads."""


def digest(*values: Any) -> str | None:
    """Hash the values, or return None if they hold code that could change under the same name."""
    try:
        return _hash(values, _VettingPickler)
    except Exception:  # Whatever cannot be pickled, for whatever reason, has no name.
        return None


def data_digest(*values: Any) -> str:
    """Hash values that are known to be plain data."""
    return _hash(values, _DataPickler)


def _hash(values: Any, pickler_class: type[pickle.Pickler]) -> str:
    checksum = hashlib.sha256(_environment())
    pickler = pickler_class(SimpleNamespace(write=checksum.update), protocol=5)
    pickler.fast = True  # Equal values must hash alike whether or not they are one object.
    pickler.dump(values)
    return checksum.hexdigest()


def settings_digest(estimator: Any) -> str | None:
    """Name an unfitted estimator together with the files that its parameters point to."""
    values = list(leaves(estimator))
    parts = [value for value in values if is_estimator(value)]
    # Two packages are known to draw unseeded numbers from NumPy's global generator, where the
    # caller can see whether a fit drew any, unless it did so in another process.
    unseeded = {_package(type(p)) for p in parts if getattr(p, "random_state", 0) is None}
    in_workers = any(getattr(part, "n_jobs", None) not in (None, 1) for part in parts)
    if unseeded - {"sklearn", "stackensemble"} or (unseeded and in_workers):
        return None
    if any(str(getattr(part, "input", "")) in ("filename", "file") for part in parts):
        return None  # It reads files that X names.
    files = [file_state(value) for value in values if isinstance(value, str | os.PathLike)]
    try:
        states = [part.external_state() for part in parts if isinstance(part, HasExternalState)]
    except OSError:  # If the fit needs what is missing, it will say so.
        return None
    return digest(estimator, files, states, get_config())


def names_files(X: Any) -> bool:
    """Whether the first rows of X are paths, whose content no digest of X would cover."""
    first = X[:20] if isinstance(X, list) or not hasattr(X, "head") else X.head(20)
    cells = first if isinstance(first, list) else np.asarray(first, dtype=object).ravel()
    return any(
        isinstance(cell, os.PathLike) or (isinstance(cell, str) and os.path.isfile(cell))
        for cell in cells
    )


def file_state(path: str | os.PathLike[str]) -> list[tuple[Any, ...]]:
    """Facts that change whenever a file, or a file in a folder, does. Empty if there is none."""
    with suppress(OSError, ValueError):
        path = os.path.abspath(path)
        files = sorted(entry.path for entry in os.scandir(path)) if os.path.isdir(path) else [path]
        stats = [(file, os.stat(file)) for file in files if os.path.isfile(file)]
        return [(file, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in stats]
    return []


class _DataPickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        return (str, (obj["sha256"],)) if is_shared(obj) else NotImplemented


class _VettingPickler(_DataPickler):
    def reducer_override(self, obj: Any) -> Any:
        if hasattr(obj, "__qualname__") and not _is_installed(obj):
            raise pickle.PicklingError(f"{obj!r} is not from an installed distribution")
        return super().reducer_override(obj)


def _package(code: Any) -> str:
    return _module(code).partition(".")[0]


def _module(code: Any) -> str:
    return str(getattr(code, "__module__", None) or "builtins")


def _is_installed(code: Any) -> bool:
    package = _package(code)
    file = getattr(sys.modules.get(_module(code)), "__file__", None) or ""
    if package in sys.stdlib_module_names:  # Unless a user's own module has taken the name.
        return not file or file.startswith(sys.base_prefix)
    return package == "stackensemble" or (
        package != "__main__" and file.startswith(_site_folders())
    )


@cache
def _site_folders() -> tuple[str, ...]:
    folders = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    return tuple(os.path.join(folder, "") for folder in folders)


@cache
def _environment() -> bytes:
    """Every installed version: upgrading anything, however indirect, renames all work."""
    # The folder names carry the versions, so no metadata needs parsing.
    names = sorted(
        name
        for folder in filter(os.path.isdir, _site_folders())
        for name in os.listdir(folder)
        if name.endswith((".dist-info", ".egg-info"))
    )
    return hashlib.sha256(repr((_OWN_SOURCE, sys.version, names)).encode()).digest()


# Read as the package is imported, so that an editable install is not trusted after an edit.
_OWN_SOURCE = [file_state(file) for file in sorted(Path(__file__).parents[1].rglob("*.py"))]


def global_random_state() -> tuple[Any, ...]:
    """Changes when anything draws from the global generators, as unseeded estimators do."""
    return pickle.dumps(np.random.get_state(legacy=False)), random.getstate()  # noqa: NPY002
