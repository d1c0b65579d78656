"""A transformer encoder as plain data: its configuration, tokenizer and CPU weights.

Pre-trained weights are shared arrays, so any number of estimators, at any depth, hold and
pickle each of them once. Torch modules are built on those same arrays when they are needed.
"""

import json
import os
import warnings
from typing import Any

import numpy as np
import torch
from transformers import MODEL_MAPPING, AutoConfig, AutoModel

from .._cache import resident
from .._identity import data_digest, file_state
from .._progress import Verbose
from .._shared import is_shared, share
from . import hub
from .batching import by_length, infer, lengths_of, masked_mean, pad
from .devices import for_inference, token_budget
from .tokenizing import describe_tokenizer, tokenize

#: Keys: config (JSON), tokenizer, weights (by name), depth, width, and id (a hash of the rest).
Encoder = dict[str, Any]


def load_encoder(model: str | os.PathLike[str]) -> Encoder:
    key = os.fspath(model), repr(file_state(os.path.expanduser(model)))
    return resident("encoder", key, lambda: _read(model))


def _read(model: str | os.PathLike[str]) -> Encoder:
    network, tokenizer, missing = hub.load_pretrained(AutoModel, model)
    if lacking := sorted(name for name in missing if not name.startswith("pooler.")):
        raise ValueError(f"The 'model' {os.fspath(model)!r} lacks weights, such as {lacking[0]}.")
    return revised(
        {"tokenizer": describe_tokenizer(tokenizer, network), "width": network.config.hidden_size},
        config=network.config.to_json_string(),
        depth=network.config.num_hidden_layers,
        weights={
            # Copied, because the tensors may map a file that the user goes on to overwrite.
            name: share(tensor.numpy().copy())
            for name, tensor in network.state_dict().items()
            if not name.startswith("pooler.")
        },
    )


def revised(encoder: Encoder, **changes: Any) -> Encoder:
    encoder = encoder | changes | {"id": None}
    return encoder | {"id": data_digest(encoder)}


def first_layers(encoder: Encoder, n_layers: int) -> Encoder:
    """The encoder without its later layers, which are then neither run nor stored."""
    if n_layers == encoder["depth"]:
        return encoder
    config = _config(encoder)
    hub.shorten(config, max(n_layers, 1))  # Some architectures cannot be built without a layer.
    with torch.device("meta"):
        needed = AutoModel.from_config(config).state_dict()
    weights = {name: weight for name, weight in encoder["weights"].items() if name in needed}
    return revised(encoder, config=config.to_json_string(), depth=n_layers, weights=weights)


def build(encoder: Encoder) -> Any:
    """A module on the encoder's own arrays. Copy a parameter before training it."""
    config = _config(encoder)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        tensors = {
            name: torch.from_numpy(weight["array"] if is_shared(weight) else weight)
            for name, weight in encoder["weights"].items()
        }
    model_class: Any = MODEL_MAPPING[type(config)]
    # The pooler is drawn at random and then discarded; that must not disturb the user's seed.
    with hub.quiet(), torch.random.fork_rng(devices=[]):
        network = model_class.from_pretrained(
            None, config=config, state_dict=tensors, dtype=torch.float32
        )
    if getattr(network, "pooler", None) is not None:
        network.pooler = _NoPooler()
    return network


class _NoPooler(torch.nn.Module):
    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return states


def _config(encoder: Encoder) -> Any:
    return AutoConfig.for_model(**json.loads(encoder["config"]))


def pooled(network: Any, depth: int, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    outputs = network(input_ids=ids, attention_mask=mask.long(), output_hidden_states=not depth)
    return masked_mean(outputs[0] if depth else outputs.hidden_states[0], mask)


def encode(
    encoder: Encoder, texts: list[str], max_length: int, device: torch.device, verbose: Verbose
) -> np.ndarray:
    """The mean of the last layer's token vectors, for each text."""
    key = encoder["id"], str(device)
    network = resident("network", key, lambda: for_inference(build(encoder), device))
    tokens = tokenize(encoder["tokenizer"], texts, max_length)
    padding = encoder["tokenizer"]["padding"]
    batches = by_length(
        np.arange(len(texts)), lengths_of(tokens), token_budget(device), exact=device.type == "cpu"
    )
    return infer(
        lambda rows: pooled(network, encoder["depth"], *pad(tokens, rows, padding, device)),
        batches,
        (len(texts), encoder["width"]),
        verbose,
    )
