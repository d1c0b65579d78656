"""Load Hugging Face models safely and quietly, with errors that name the cause."""

import os
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from tokenizers import normalizers
from transformers import (
    MODEL_FOR_TEXT_ENCODING_MAPPING,
    MODEL_MAPPING,
    AutoConfig,
    AutoTokenizer,
)
from transformers.utils import logging

from .._core.progress import is_watched


@contextmanager
def quiet(*, bars: bool = False) -> Iterator[None]:
    """Silence reports on unused weights, which are expected here, and optionally the bars."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(_hidden_bar)
    if bars:
        logging.set_tqdm_hook(hook)
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


def _hidden_bar(factory: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return factory(*args, **kwargs | {"disable": True})


def encoder_class(config: Any) -> Any:
    """The class that reads a text: of a T5, only the encoder half."""
    half: Any = MODEL_FOR_TEXT_ENCODING_MAPPING.get(type(config), None)
    if half is not None and half.__name__.endswith("EncoderModel"):
        return half
    if config.is_encoder_decoder:
        raise ValueError(f"{config.model_type} is an encoder-decoder, and only T5's can be split.")
    return MODEL_MAPPING[type(config)]


def load_pretrained(
    model_class: Any, model: str | os.PathLike[str], revision: str | None = None
) -> tuple[Any, Any, set[str]]:
    """The network, its tokenizer, and the names of the weights that the checkpoint lacked.

    Without a `model_class` the network is a bare encoder.
    """
    name = os.path.expanduser(model)
    source: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
    with quiet(bars=is_watched()):
        with _explaining(name, "could not be loaded", may_be_absent=not os.path.isdir(name)):
            config = AutoConfig.from_pretrained(name, **source)
        with _explaining(name, "cannot be used"):
            _refuse_own_code(getattr(config, "auto_map", None))
            if not hasattr(config, "hidden_size"):
                raise ValueError(
                    f"{config.model_type} is made of several models, such as one for text and one "
                    "for images. Save its text model by itself, and pass that folder."
                )
            network, report = (model_class or encoder_class(config)).from_pretrained(
                name, dtype=torch.float32, output_loading_info=True, **source
            )
        with _explaining(name, "has a tokenizer that could not be loaded"):
            tokenizer = AutoTokenizer.from_pretrained(name, **source)
            _refuse_own_code(tokenizer.init_kwargs.get("auto_map"))
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ValueError(f"The 'model' {name!r} has only a slow tokenizer, which cannot be stored.")
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise ValueError(
            f"The 'model' {name!r} has no tokenizer files. "
            "Save them beside it with tokenizer.save_pretrained(folder)."
        )
    _keep_known_marks(tokenizer.backend_tokenizer)
    return network, tokenizer, set(report["missing_keys"])


@contextmanager
def _explaining(name: str, problem: str, *, may_be_absent: bool = False) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub, safetensors and tokenizers each have their own.
        kind = next((k for k in (ImportError, ValueError) if isinstance(error, k)), OSError)
        advice = (
            " Check its spelling, your connection and, for a gated model, `hf auth login`; or "
            "download it elsewhere and pass its folder."
        )
        advice *= may_be_absent and kind is OSError
        raise kind(f"The 'model' {name!r} {problem}.{advice} The cause: {error}") from error


def _refuse_own_code(auto_map: Any) -> None:
    """transformers would run its own class of that type instead, which may compute otherwise."""
    if auto_map:
        raise ValueError(
            f"It needs its makers' own code (auto_map={auto_map}), which is never run here. If "
            "you know that transformers' own class computes the same, delete 'auto_map' from "
            "the JSON files in a copy of its folder."
        )


def lower_the_case(backend: Any) -> None:
    steps = [normalizers.Lowercase(), backend.normalizer]
    backend.normalizer = normalizers.Sequence([step for step in steps if step is not None])


def _keep_known_marks(backend: Any) -> None:
    """ALBERT's tokenizer strips accents, and with them the vowel signs of IndicBERT's words."""
    normalizer: Any = backend.normalizer
    steps = list(normalizer) if isinstance(backend.normalizer, normalizers.Sequence) else []
    if any(isinstance(step, normalizers.StripAccents) for step in steps):
        letters = set("".join(backend.get_vocab()))
        if any(unicodedata.category(letter).startswith("M") for letter in letters):
            stripping = normalizers.StripAccents | normalizers.NFKD
            kept = [step for step in steps if not isinstance(step, stripping)]
            backend.normalizer = normalizers.Sequence(kept)


def refuse_missing_weights(owner: str, missing: set[str]) -> None:
    """transformers would fill them at random. The pooler is never used."""
    if lacking := sorted(name for name in missing if "pooler." not in name):
        raise ValueError(f"{owner} lacks weights, such as {lacking[0]}.")


def shorten(config: Any, n_layers: int) -> None:
    """Make a configuration describe only its first layers."""
    for name in ("layer_types", "attention_window"):  # These have an entry for each.
        if isinstance(entries := getattr(config, name, None), list):
            setattr(config, name, entries[:n_layers])
    config.num_hidden_layers = n_layers


def check_depth(n_layers: int | None, available: int) -> int:
    if n_layers is not None and n_layers > available:
        raise ValueError(
            f"'n_layers' must be at most {available}, the model's depth. Got {n_layers} instead."
        )
    return available if n_layers is None else n_layers
