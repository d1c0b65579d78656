"""A transformer encoder as plain data: its configuration, tokenizer and CPU weights.

Pre-trained weights are shared arrays, so any number of estimators, at any depth, hold and
pickle each of them once. Torch modules are built on those same arrays when they are needed.
"""

import json
import os
import re
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, PreTrainedConfig

from .._core.shared import Shared, share
from .._reuse.fingerprint import data_digest, file_state
from .._reuse.store import keep_loaded
from ..runtime.tokenizing import describe_tokenizer
from . import hub
from .description import read_description

#: Keys: config (JSON), tokenizer, weights (by name), depth, width, and id (a hash of the rest).
#: The config is its makers' file, since one that transformers writes may not read back the same.
#: One that was just loaded also has pooling, prompt and table (the name of its token vectors).
#: A quantised one has table_scales, by which the rows of that table are multiplied.
Encoder = dict[str, Any]

_LAYER_NUMBER = re.compile(r"(?:^|\.)(\d+)\.")


def load_encoder(model: str | os.PathLike[str], revision: str | None = None) -> Encoder:
    folder = os.path.expanduser(model)
    inside = sorted(entry.path for entry in os.scandir(folder)) if os.path.isdir(folder) else []
    key = os.fspath(model), revision, repr(list(map(file_state, inside)))
    return keep_loaded("encoder", key, lambda: _read(model, revision))


@torch.inference_mode(False)
def _read(model: str | os.PathLike[str], revision: str | None) -> Encoder:
    with torch.random.fork_rng(devices=[]):
        network, tokenizer, missing = hub.load_pretrained(None, model, revision)
    hub.refuse_missing_weights(f"The 'model' {os.fspath(model)!r}", missing)
    description = read_description(model, revision)
    if description.lowercase:
        hub.lower_the_case(tokenizer.backend_tokenizer)
    config = PreTrainedConfig.get_config_dict(network.name_or_path, revision=revision)[0]
    table, tensors = network.get_input_embeddings().weight, network.state_dict(keep_vars=True)
    return revised(
        {"pooling": description.pooling, "prompt": description.prompt},
        tokenizer=describe_tokenizer(tokenizer, network),
        config=json.dumps(config | {"model_type": network.config.model_type}),
        depth=network.config.num_hidden_layers,
        width=network.config.hidden_size,
        table=next(name for name, tensor in tensors.items() if tensor is table),
        weights={
            # Copied, because the tensors may map a file that the user goes on to overwrite.
            name: share(tensor.detach().numpy().copy())
            for name, tensor in tensors.items()
            if not name.startswith("pooler.")
        },
    )


def revised(encoder: Encoder, **changes: Any) -> Encoder:
    encoder = encoder | changes | {"id": None}
    return encoder | {"id": data_digest(encoder)}


def config_of(encoder: Encoder) -> Any:
    config = AutoConfig.for_model(**json.loads(encoder["config"]))
    config.use_cache = False
    hub.shorten(config, _layers_to_build(encoder["depth"]))
    return config


def _layers_to_build(depth: int) -> int:
    return max(depth, 1)  # Some cannot be built without a layer.


def layer_of(weight_name: str) -> int:
    """The number, from 0, of the layer that a weight is in; or -1."""
    found = _LAYER_NUMBER.search(weight_name)
    return int(found.group(1)) if found else -1


def first_layers(encoder: Encoder, n_layers: int) -> Encoder:
    """The encoder without its later layers, which are then neither run nor stored."""
    if n_layers == encoder["depth"]:
        return encoder
    kept = _layers_to_build(n_layers)
    weights = {name: array for name, array in encoder["weights"].items() if layer_of(name) < kept}
    return revised(encoder, depth=n_layers, weights=weights)


def lower_layers_id(encoder: Encoder, boundary: int) -> str:
    """Equal for encoders that give the same states after so many layers."""
    weights = {
        name: array for name, array in encoder["weights"].items() if layer_of(name) < boundary
    }
    ignored = ("num_hidden_layers", "n_layers", "num_layers", "layer_types", "attention_window")
    config = {k: v for k, v in json.loads(encoder["config"]).items() if k not in ignored}
    return data_digest(weights, config, boundary)


def quantized(encoder: Encoder) -> Encoder:
    """The encoder with a byte for each weight of its table of token vectors, scaled row by row."""

    def quantize() -> Encoder:
        table = encoder["weights"][encoder["table"]]
        small, scales = quantized_table(table["array"])
        weights = {name: small if w is table else w for name, w in encoder["weights"].items()}
        return revised(encoder, weights=weights, table_scales=scales)

    return keep_loaded("quantized encoder", encoder["id"], quantize)


def quantized_table(table: np.ndarray) -> tuple[Shared, Shared]:
    """From shape (n_tokens, width), to as many bytes and a column of scales."""
    scales = np.maximum(table.max(axis=1), -table.min(axis=1))[:, None] / 127
    scales = np.maximum(scales, np.finfo(np.float32).tiny)
    levels = np.empty(table.shape, dtype=np.int8)
    for start in range(0, len(levels), 2_000):
        rows = slice(start, start + 2_000)
        levels[rows] = np.rint(table[rows] / scales[rows])
    return share(levels), share(scales)
