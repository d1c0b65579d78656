"""Train with the fastText library, and bring back plain arrays."""

import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._params import NONE, POSITIVE, integer
from ._search import UnusableSettingsError
from ._subwords import word_keys

RULES = {
    "epoch": integer(1) | NONE,
    "lr": POSITIVE,
    "minCount": integer(1),
    "minn": integer(0),
    "maxn": integer(0),
    "bucket": integer(1) | NONE,
}
# The library notices only NaN, but a run that blows up can end on any finite number.
_LARGEST_SOUND_WEIGHT = 1_000
_REINSTALL = (
    "Several packages install a module named fasttext, and most give wrong results. Run: "
    "pip uninstall -y fasttext fasttext-wheel fasttext-numpy2 fasttext-numpy2-wheel && "
    "pip install --force-reinstall --no-deps 'fasttext-community>=0.11.9'"
)


class Trained(NamedTuple):
    #: What `_subwords` needs to find a word's rows.
    layout: dict[str, Any]
    #: Most frequent first.
    words: list[str]
    #: A row for each word, in the order of their keys, and then one for each bucket.
    inputs: np.ndarray
    #: One row for each label, in the order of their integer codes. Empty if unsupervised.
    outputs: np.ndarray


def train(lines: Iterable[str], *, supervised: bool, **settings: Any) -> Trained:
    if 0 < settings["maxn"] < settings["minn"]:
        raise UnusableSettingsError("'maxn' must be at least 'minn', or 0 to use no subwords.")
    _check_build()
    return _train(lines, supervised, settings)


def _train(lines: Iterable[str], supervised: bool, settings: dict[str, Any]) -> Trained:
    import fasttext

    settings = {k: v.item() if isinstance(v, np.generic) else v for k, v in settings.items()}
    trainer = fasttext.train_supervised if supervised else fasttext.train_unsupervised
    diverged = UnusableSettingsError(f"fastText diverged at an 'lr' of {settings['lr']}. Lower it.")
    with text_file(lines) as path:
        try:
            model = trainer(input=path, thread=1, verbose=0, **settings)  # Only one repeats.
        except RuntimeError as error:
            if "NaN" not in str(error):
                raise
            raise diverged from error
    keys, inputs = word_keys(model.words), model.get_input_matrix()
    order = keys.argsort()
    inputs[: len(keys)] = inputs[order]
    layout = {
        "keys": keys[order],
        "bucket": model.bucket,
        "minn": model.minn,
        "maxn": model.maxn,
        "word_ngrams": model.wordNgrams,
    }
    outputs = np.empty(0)
    if supervised:
        codes = [int(label.removeprefix("__label__")) for label in model.labels]
        outputs = model.get_output_matrix()[np.argsort(codes)]
        if not np.abs(outputs).max() < _LARGEST_SOUND_WEIGHT:
            raise diverged
    return Trained(layout, model.words, inputs, outputs)


@cache
def _check_build() -> None:
    """Bad builds leave the matrix uninitialised, which training at a rate of zero exposes."""
    settings = {"lr": 0.0, "dim": 8, "epoch": 1, "wordNgrams": 2, "bucket": 1000}
    try:
        size = np.abs(_train(["__label__0 a b", "__label__1 c d"], True, settings).inputs)
    except (ImportError, AttributeError, UnusableSettingsError) as error:
        raise ImportError(f"fastText does not work here ({error}). {_REINSTALL}") from error
    if not ((size > 0) & (size <= 1 / 8)).all():
        raise ImportError(f"This fastText build is broken. {_REINSTALL}")


@contextmanager
def text_file(lines: Iterable[str]) -> Iterator[str]:
    """A path to the lines. On Linux the file has no name, so not even a kill leaves it behind."""
    with ExitStack() as stack:
        try:
            if sys.platform == "linux":
                descriptor = stack.enter_context(tempfile.TemporaryFile()).fileno()
                path = f"/proc/self/fd/{descriptor}"
            else:
                path = str(Path(stack.enter_context(tempfile.TemporaryDirectory()), "train.txt"))
            with open(path, "w", encoding="utf-8", newline="\n") as file:
                file.writelines(f"{line}\n" for line in lines)
        except OSError as error:
            raise OSError(
                f"fastText trains from a temporary file, which could not be written ({error}). "
                "Free some space, or set TMPDIR to a folder that can be written."
            ) from error
        yield path


def bucket_count(texts: list[str], most: int) -> int:
    """Hash buckets in step with the corpus. The library's default is 2,000,000 for any size."""
    return int(np.clip(sum(map(len, texts)) // 3, 2_000, most))
