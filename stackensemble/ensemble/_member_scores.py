"""Score new rows with fitted members, once for each member and batch."""

from typing import Any

import numpy as np

from .._cache import Cache, using
from .._identity import digest, global_random_state
from ._member_io import blaming, class_scores
from .bagging import SubsetBaggingWrapper


def member_scores(
    members: dict[str, Any],
    methods: dict[str, str],
    keys: dict[str, str | None],
    X: Any,
    labels: np.ndarray,
    cache: Cache,
) -> dict[str, np.ndarray]:
    """By member, scores of shape (parts, rows, classes). Those without a key are recomputed."""
    batch = digest(X) if keys else None
    scores = {}
    with using(cache):
        for name, method in methods.items():
            key = digest(keys[name], batch) if batch and keys.get(name) else None
            with blaming(name):
                scores[name] = _score_once(members[name], method, key, X, labels, cache)
    return scores


def _score_once(
    model: Any, method: str, key: str | None, X: Any, labels: np.ndarray, cache: Cache
) -> np.ndarray:
    with cache.lock(key):
        if (scores := cache.load(key)) is None:
            random_state = key and global_random_state()
            separate = isinstance(model, SubsetBaggingWrapper) and model.separate_columns
            parts = model.estimators_ if separate else [model]
            scores = np.array([class_scores(part, X, method, labels) for part in parts])
            if key and global_random_state() == random_state:
                cache.save(key, scores)
    return scores
