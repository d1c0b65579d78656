"""Load Hugging Face models safely and quietly, with errors that say what to do."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import AutoTokenizer
from transformers.utils import logging

from .._progress import is_watched


@contextmanager
def quiet(*, bars: bool = False) -> Iterator[None]:
    """Silence reports on unused weights, which are expected here, and optionally the bars."""
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if had_bars and not bars:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars and not bars:
            logging.enable_progress_bar()


def load_pretrained(auto_class: Any, model: str | os.PathLike[str]) -> tuple[Any, Any, set[str]]:
    """The network, its tokenizer, and the names of the weights that the checkpoint lacked."""
    name = os.path.expanduser(model)
    try:
        with quiet(bars=is_watched()):
            network, report = auto_class.from_pretrained(
                name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
            )
            tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # The hub, safetensors and tokenizers each have their own.
        raise OSError(
            f"The 'model' {name!r} could not be loaded. Check its spelling, your connection "
            "and, for a gated model, `hf auth login`; or download it elsewhere and pass its "
            f"folder. The cause: {error}"
        ) from error
    if network.config.is_encoder_decoder or not hasattr(tokenizer, "backend_tokenizer"):
        raise ValueError(f"The 'model' {name!r} must be an encoder with a fast tokenizer.")
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ValueError(
            f"The 'model' {name!r} has no tokenizer files. "
            "Save them beside it with tokenizer.save_pretrained(folder)."
        )
    return network, tokenizer, set(report["missing_keys"])


def shorten(config: Any, n_layers: int) -> None:
    """Make a configuration describe only its first layers."""
    config.num_hidden_layers = n_layers
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:n_layers]


def check_depth(n_layers: int | None, available: int) -> int:
    if n_layers is not None and n_layers > available:
        raise ValueError(
            f"'n_layers' must be at most {available}, the model's depth. Got {n_layers} instead."
        )
    return available if n_layers is None else n_layers
