"""Embed each text once for each encoder, whichever fold, member or candidate asks."""

import hashlib
import time
import uuid

import numpy as np
import torch

from .._base import chunks
from .._cache import active_cache, process_store
from .._identity import data_digest
from .._progress import Verbose
from .encoder import Encoder, encode

#: By key, a text's vector and the seconds that it took.
Block = dict[str, tuple[np.ndarray, float]]


def embed(
    encoder: Encoder, texts: list[str], max_length: int, device: torch.device, verbose: Verbose
) -> np.ndarray:
    cache = active_cache()
    name = data_digest(encoder["id"], int(max_length), device.type)
    keys = [hashlib.sha256((name + text).encode()).hexdigest() for text in texts]
    pending = dict(zip(keys, texts, strict=True))
    vectors = {}

    def accept(block: Block, *, reused: bool) -> None:
        for key in pending.keys() & block.keys():
            vector, seconds = block[key]
            vectors[key] = vector
            del pending[key]
            cache.seconds_saved += seconds * reused
            if cache.enabled:
                process_store.put(key, (vector.copy(), seconds), vector.nbytes)

    if cache.enabled:
        accept({key: entry for key in pending if (entry := process_store.get(key))}, reused=True)
    if pending:
        with cache.lock(name):
            for block in cache.load_all(name):
                accept(block, reused=True)
            # Sorted, so that texts of one length meet in a chunk and can share a batch.
            todo = sorted(pending, key=lambda key: len(pending[key]))
            fresh = [pending[key] for key in todo]
            for chunk in chunks(fresh):
                start = time.perf_counter()
                encoded = encode(encoder, fresh[chunk], max_length, device, verbose)
                seconds = (time.perf_counter() - start) / len(encoded)
                block = {key: (row, seconds) for key, row in zip(todo[chunk], encoded, strict=True)}
                accept(block, reused=False)
                if cache.folder:
                    cache.save(f"{name}-{uuid.uuid4().hex}", block)
    rows = [vectors[key] for key in keys]
    return np.array(rows, dtype=np.float32).reshape(len(texts), encoder["width"])
