"""How quickly "fast" predicts, in this version and in an earlier one.

python benchmarks/predicting.py FOLDER

The folder is a checkout of the earlier version. Each version has a process, and the two take
turns, so that both meet the same noise.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import corpora
import numpy as np
from common import report, timed

import stackensemble as se

ROUNDS = 15


def version():
    return se.__version__


@cache
def fitted(name):
    split = corpora.load(name, 6000)
    return se.make_ensemble(prune=False).fit(split.train, split.y_train), split.test[:3000]


def microseconds(name, in_batch):
    model, texts = fitted(name)
    batches = [texts] if in_batch else [[text] for text in texts[:100]]
    return 1e6 * timed(list, map(model.predict, batches))[1] / sum(map(len, batches))


def process_for(folder):
    """A new process imports from the path that this one has when it starts."""
    pool = ProcessPoolExecutor(1, get_context("spawn"))
    with mock.patch.object(sys, "path", [str(folder), *sys.path]):
        report(folder, version=pool.submit(version).result())
    return pool


if __name__ == "__main__":
    with process_for(sys.argv[1]) as old, process_for(Path(__file__).parents[1]) as new:
        for name in ("malayalam", "meia", "banking77"):
            for way, in_batch in [("in a batch", True), ("one text", False)]:
                turns = (old, new) * ROUNDS
                times = [own.submit(microseconds, name, in_batch).result() for own in turns]
                earlier, now = np.array(times[::2]), np.array(times[1::2])
                report(f"{name}, {way}", us=np.median(now), speed_up=np.median(earlier / now))
