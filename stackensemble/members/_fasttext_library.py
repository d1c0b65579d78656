"""Train word vectors with the fastText library, and bring back plain arrays."""

import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ..features.subwords import Layout, word_keys
from ..features.vocabulary import Vocabulary

_REINSTALL = (
    "Several packages install a module named fasttext, and most give wrong results. Run: "
    "pip uninstall -y fasttext fasttext-wheel fasttext-numpy2 fasttext-numpy2-wheel && "
    "pip install --force-reinstall --no-deps 'fasttext-community>=0.11.9'"
)


def train_vectors(lines: list[str], **settings: Any) -> tuple[Layout, list[str], np.ndarray]:
    """The layout; the words, most frequent first; and the input matrix."""
    _check_build()
    import fasttext

    model = _run(fasttext.train_unsupervised, lines, settings)
    keys, inputs = word_keys(model.words), model.get_input_matrix()
    order = keys.argsort()
    inputs[: len(keys)] = inputs[order]
    layout = Layout(Vocabulary(keys[order]), model.bucket, model.minn, model.maxn, 1)
    return layout, model.words, inputs


def _run(trainer: Any, lines: list[str], settings: dict[str, Any]) -> Any:
    settings = {k: v.item() if isinstance(v, np.generic) else v for k, v in settings.items()}
    with _text_file(lines) as path:
        try:
            return trainer(input=path, thread=1, verbose=0, **settings)  # Only one repeats.
        except RuntimeError as error:
            if "NaN" not in str(error):
                raise
            raise ValueError(
                f"fastText diverged at an 'lr' of {settings['lr']}. Lower it."
            ) from error


@cache
def _check_build() -> None:
    """Bad builds leave the matrix uninitialised, which training at a rate of zero exposes."""
    settings = {"lr": 0.0, "dim": 8, "epoch": 1, "wordNgrams": 2, "bucket": 1000}
    try:
        import fasttext

        model = _run(fasttext.train_supervised, ["__label__0 a b", "__label__1 c d"], settings)
    except (ImportError, AttributeError, ValueError) as error:
        raise ImportError(f"fastText does not work here ({error}). {_REINSTALL}") from error
    size = np.abs(model.get_input_matrix())
    if not ((size > 0) & (size <= 1 / 8)).all():
        raise ImportError(f"This fastText build is broken. {_REINSTALL}")


@contextmanager
def _text_file(lines: Iterable[str]) -> Iterator[str]:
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
