"""Read how a sentence-transformers folder says that its model is to be used."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file

from ..runtime.pooling import ACTIVATIONS, Pooling, plain_pooling
from .files import find_file

# In the order in which sentence-transformers joins them.
_MODES = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
# Early folders named the file after their family of models.
_FAMILIES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
#: Arguments for loading a model or its tokenizer that do not change what a text's vector means.
_HARMLESS_ARGUMENTS = {
    "add_pooling_layer",
    "attn_implementation",
    "dtype",
    "model_max_length",
    "padding_side",
    "torch_dtype",
    "trust_remote_code",
}


class Description(NamedTuple):
    pooling: Pooling
    prompt: str
    lowercase: bool


def read_description(model: str | os.PathLike[str], revision: str | None) -> Description:
    """Without a description, a model gets the mean, no prompt, and the text's own case."""

    def find(*parts: str) -> Path | None:
        return find_file(model, "/".join(filter(None, parts)), revision)

    def read(*parts: str) -> Any:
        return json.loads(file.read_bytes()) if (file := find(*parts)) else {}

    pooling, modules, lowercase = plain_pooling("mean"), read("modules.json"), False
    steps = pooling["steps"]
    for module in modules:
        package, folder = module["type"].partition(".")[0], module["path"]
        kind = module["type"].rpartition(".")[2]
        if package != "sentence_transformers":
            steps.append({"kind": f"{module['type']}, which is its own code"})
        elif kind == "Transformer":
            files = (read(folder, f"sentence_{family}_config.json") for family in _FAMILIES)
            config: dict[str, Any] = next(filter(None, files), {})
            lowercase = bool(config.get("do_lower_case"))
            steps += [{"kind": setting} for setting in _unusual_settings(config)]
        elif kind == "Pooling" and (config := read(folder, "config.json")):
            flagged = [mode for flag, mode in _MODES.items() if config.get(f"pooling_mode_{flag}")]
            modes = config.get("pooling_mode", flagged or "mean")
            pooling["modes"] = [modes] if isinstance(modes, str) else list(modes)
            pooling["include_prompt"] = config.get("include_prompt", True)
        elif kind == "Pooling":
            steps.append({"kind": f"pooling whose {folder}/config.json is missing"})
        elif kind == "Dense":
            weights = find(folder, "model.safetensors") or find(folder, "pytorch_model.bin")
            steps.append(_read_dense(read(folder, "config.json"), weights))
        elif kind != "Dropout":
            steps.append({"kind": kind})
    settings = read("config_sentence_transformers.json") if modules else {}
    if settings.get("truncate_dim"):
        steps.append({"kind": "Truncate", "width": settings["truncate_dim"]})
    prompt = (settings.get("prompts") or {}).get(settings.get("default_prompt_name"), "")
    return Description(pooling, prompt, lowercase)


def _unusual_settings(config: dict[str, Any]) -> list[str]:
    """What makes a Transformer module more than the last layer's states for the plain text."""
    modalities = config.get("modality_config", {})
    found = ["a chat template"] if "message" in modalities else []
    output = modalities.get("text", {}).get("method_output_name", "last_hidden_state")
    if output != "last_hidden_state":
        found.append(f"the output {output}")
    for name, value in config.items():
        if name.endswith(("_args", "_kwargs")) and value and value.keys() - _HARMLESS_ARGUMENTS:
            found.append(f"{name}={value}")
    return found


def _read_dense(config: dict[str, Any], file: Path | None) -> dict[str, Any]:
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    if not config or file is None or activation not in ACTIVATIONS or config.get("use_residual"):
        return {"kind": "a dense layer that lacks its files, or is of an unusual form"}
    is_safe = file.suffix == ".safetensors"
    tensors = load_file(file) if is_safe else torch.load(file, "cpu", weights_only=True)
    arrays = {name: tensor.float().numpy().copy() for name, tensor in tensors.items()}
    layer = {"weight": arrays["linear.weight"], "bias": arrays.get("linear.bias")}
    return {"kind": "Dense", "activation": activation} | layer
