"""In-domain pre-training of an encoder."""

import os
from pathlib import Path
from typing import Any

from .._core.params import BOOLEAN, NONE, PATH, PROPORTION, check_params, integer
from ..features.copies import find_copies
from ..features.corpus import Corpus
from ..text.tidying import check_texts
from ._neural import ENCODER_RULES, TRAINING_RULES

_RULES = (
    ENCODER_RULES
    | TRAINING_RULES
    | {
        "output_dir": PATH,
        "n_layers": integer(1) | NONE,
        "mask_probability": PROPORTION,
        "mixed_precision": BOOLEAN,
    }
)


def adapt_language_model(
    model: str | os.PathLike[str],
    texts: Any,
    output_dir: str | os.PathLike[str],
    *,
    revision: str | None = None,
    n_layers: int | None = None,
    max_length: int = 128,
    mask_probability: float = 0.15,
    epochs: int = 1,
    batch_size: int = 64,
    learning_rate: float = 2e-4,
    weight_decay: float = 0.01,
    warmup: float = 0.06,
    schedule: str = "linear",
    max_grad_norm: float | None = 1.0,
    validation_fraction: float = 0.02,
    mixed_precision: bool = True,
    device: str = "auto",
    random_state: Any = 0,
    verbose: bool | str = "auto",
) -> str:
    """Continue an encoder's masked-language-model training on unlabelled text.

    Only the tokens that occur in the texts are trained and predicted, which is what makes a
    vocabulary of 250,000 affordable. The result still has the whole vocabulary.

    Parameters
    ----------
    model : str or path
        The encoder's name on the Hugging Face Hub, or its folder.
    texts : list, array or Series of str
        Text from your domain. Empty texts are skipped.
    output_dir : path
        The folder to write, which must be new or empty.
    revision : str, default=None
        Its branch, tag or commit on the Hub.
    n_layers : int, default=None
        Keep only this many of the first layers.
    max_length : int, default=128
        Texts are cut to this many tokens.
    mask_probability : float, default=0.15
        The share of tokens to predict.
    epochs, batch_size, learning_rate, weight_decay, warmup, schedule, max_grad_norm
        As in `FineTunedBertClassifier`.
    validation_fraction : float, default=0.02
        The share of texts set aside to measure the loss before and after.
    mixed_precision, device, random_state, verbose
        As in `FineTunedBertClassifier`.

    Returns
    -------
    str
        The folder. Pass it as ``model``, or load it with transformers. Its ``history.json``
        has each epoch's loss and, for epoch 0 and the last, the held-out ``validation_loss``
        over the whole vocabulary.
    """
    params = dict(locals())
    check_params("adapt_language_model", _RULES, params)
    corpus = [text for text in check_texts(texts) if text]
    if not corpus:
        raise ValueError("'texts' holds no text to train on.")
    folder = Path(output_dir).expanduser().absolute()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"'output_dir' must be a new or empty folder, and {folder} is not.")

    from ..neural.language_model import adapt
    from ..neural.training import Options

    folder.parent.mkdir(parents=True, exist_ok=True)
    copies, options = find_copies(Corpus(corpus)), Options.from_params(params)
    adapt(model, revision, corpus, copies, folder, n_layers, max_length, mask_probability, options)
    return str(folder)
