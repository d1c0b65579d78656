"""Large read-only arrays, held once in a process however many estimators use them.

A shared array is the plain record ``OrderedDict(sha256=..., array=...)``. Equal content gives
the same record, so a pickle writes it once. (A `dict` could not be referenced weakly.)
"""

import hashlib
from collections import OrderedDict
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

Shared = OrderedDict[str, Any]

_alive: WeakValueDictionary[str, Shared] = WeakValueDictionary()


def share(array: np.ndarray) -> Shared:
    """Return the process's one record of this content. The array must not change afterwards."""
    array = np.asarray(array, order="C")
    checksum = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    checksum.update(array.reshape(-1).view(np.uint8).data)
    name = checksum.hexdigest()
    return _alive.setdefault(name, OrderedDict(sha256=name, array=array))


def is_shared(value: Any) -> bool:
    return type(value) is OrderedDict and "sha256" in value


def find_shared(name: str) -> Shared | None:
    return _alive.get(name)
