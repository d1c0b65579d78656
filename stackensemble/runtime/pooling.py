"""From token vectors to one for the text, as a sentence-transformers folder describes it."""

from typing import Any, NotRequired, TypedDict

import numpy as np
from scipy import special

ACTIVATIONS: dict[str, Any] = {
    "Identity": lambda values: values,
    "Tanh": np.tanh,
    "ReLU": lambda values: np.maximum(values, 0),
    "GELU": lambda values: values * special.ndtr(values),
    "Sigmoid": special.expit,
}


class Pooling(TypedDict):
    modes: list[str]
    #: Whether the prompt's tokens count.
    include_prompt: bool
    #: What follows. Each has a "kind": "Dense", "Normalize", "Truncate", or else the words for
    #: something that cannot be followed.
    steps: list[dict[str, Any]]
    #: Whether the mean is taken before the last layer's feed-forward block, which then runs once
    #: for a window and not for each token. That saves two thirds of the layer.
    is_early: NotRequired[bool]


def plain_pooling(mode: str) -> Pooling:
    return {"modes": [mode], "include_prompt": True, "steps": []}


def check_followable(pooling: Pooling) -> Pooling:
    for step in pooling["steps"]:
        if step["kind"] not in ("Dense", "Normalize", "Truncate"):
            raise ValueError(
                f"The 'model' describes a step that pooling='auto' cannot follow: "
                f"{step['kind']}. Choose another model; or, to use its bare encoder, another "
                "'pooling', such as 'mean'."
            )
    return pooling


def apply_steps(vectors: np.ndarray, pooling: Pooling) -> np.ndarray:
    """From shape (n_texts, pooled width) to (n_texts, output width)."""
    for step in pooling["steps"]:
        if step["kind"] == "Normalize":
            vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        elif step["kind"] == "Truncate":
            vectors = vectors[:, : step["width"]]
        else:
            bias = 0 if step["bias"] is None else step["bias"]
            vectors = ACTIVATIONS[step["activation"]](vectors @ step["weight"].T + bias)
    return vectors
