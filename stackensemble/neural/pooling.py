"""From token vectors to one for the text, as a sentence-transformers folder describes it."""

import json
import os
from pathlib import Path
from typing import Any, TypedDict

import torch
from safetensors.torch import load_file
from transformers.utils import cached_file

# In the order in which sentence-transformers joins them.
_MODES = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
_ACTIVATIONS: dict[str, Any] = {
    "Identity": lambda values: values,
    "Tanh": torch.tanh,
    "ReLU": torch.relu,
    "GELU": torch.nn.functional.gelu,
    "Sigmoid": torch.sigmoid,
}


class Pooling(TypedDict):
    modes: list[str]
    #: Whether the prompt's tokens count.
    include_prompt: bool
    #: What follows. Each has a "kind": "Dense", "Normalize", or one that cannot be followed.
    steps: list[dict[str, Any]]


def plain_pooling(mode: str) -> Pooling:
    return {"modes": [mode], "include_prompt": True, "steps": []}


def read_description(model: str | os.PathLike[str], revision: str | None) -> dict[str, Any]:
    """A model's own pooling and default prompt. Without a description, the mean and none."""

    def find(*parts: str) -> str | None:
        try:
            file = "/".join(filter(None, parts))
            return cached_file(os.path.expanduser(model), file, revision=revision)
        except OSError:
            return None

    def read(*parts: str) -> Any:
        return json.loads(Path(file).read_bytes()) if (file := find(*parts)) else {}

    pooling, modules = plain_pooling("mean"), read("modules.json")
    for module in modules:
        kind, folder = module["type"].rpartition(".")[2], module["path"]
        if kind == "Pooling" and (config := read(folder, "config.json")):
            flagged = [mode for flag, mode in _MODES.items() if config.get(f"pooling_mode_{flag}")]
            modes = config.get("pooling_mode", flagged or "mean")
            pooling["modes"] = [modes] if isinstance(modes, str) else list(modes)
            pooling["include_prompt"] = config.get("include_prompt", True)
        elif kind == "Dense":
            files = find(folder, "model.safetensors") or find(folder, "pytorch_model.bin")
            pooling["steps"].append(_read_dense(read(folder, "config.json"), files))
        elif kind not in ("Transformer", "Dropout"):
            pooling["steps"].append({"kind": kind})
    settings = read("config_sentence_transformers.json") if modules else {}
    prompt = (settings.get("prompts") or {}).get(settings.get("default_prompt_name"), "")
    return {"pooling": pooling, "prompt": prompt}


def _read_dense(config: dict[str, Any], file: str | None) -> dict[str, Any]:
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    if file is None or activation not in _ACTIVATIONS or config.get("use_residual"):
        return {"kind": "dense layer that lacks its weights, or is of an unusual form"}
    is_safe = file.endswith(".safetensors")
    tensors = load_file(file) if is_safe else torch.load(file, "cpu", weights_only=True)
    arrays = {name: tensor.float().numpy().copy() for name, tensor in tensors.items()}
    layer = {"weight": arrays["linear.weight"], "bias": arrays.get("linear.bias")}
    return {"kind": "Dense", "activation": activation} | layer


def check_followable(pooling: Pooling) -> Pooling:
    for step in pooling["steps"]:
        if step["kind"] not in ("Dense", "Normalize"):
            raise ValueError(
                f"The 'model' describes a module that pooling='auto' cannot follow "
                f"({step['kind']}). Choose another 'pooling', such as 'mean'."
            )
    return pooling


def pool(states: torch.Tensor, mask: torch.Tensor, pooling: Pooling, n_prompt: int) -> torch.Tensor:
    """From shape (n_texts, n_tokens, width), padded on the right, to (n_texts, output width)."""
    states, lengths = states.float(), mask.sum(dim=1)
    places = torch.arange(mask.shape[1], device=mask.device)
    first = 0 if pooling["include_prompt"] else min(n_prompt, int(lengths.min()) - 1)
    counted = (mask & (places >= first))[..., None]

    def by(mode: str) -> torch.Tensor:
        if mode == "cls":
            return states[:, first]
        if mode == "lasttoken":
            return states[torch.arange(len(states), device=mask.device), lengths - 1]
        if mode == "max":
            return states.masked_fill(~counted, -torch.inf).amax(dim=1)
        weights = counted * (places[:, None] + 1) if mode == "weightedmean" else counted
        power = 0.5 if mode == "mean_sqrt_len_tokens" else 1
        return (states * weights).sum(dim=1) / weights.sum(dim=1) ** power

    vectors = torch.cat([by(mode) for mode in pooling["modes"]], dim=1)
    for step in pooling["steps"]:
        if step["kind"] == "Normalize":
            vectors = torch.nn.functional.normalize(vectors)
            continue
        vectors = vectors @ vectors.new_tensor(step["weight"]).T
        bias = 0 if step["bias"] is None else vectors.new_tensor(step["bias"])
        vectors = _ACTIVATIONS[step["activation"]](vectors + bias)
    return vectors
