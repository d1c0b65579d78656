"""From token vectors to one for the text, as a sentence-transformers folder describes it."""

from typing import Any, NotRequired, TypedDict

import torch

ACTIVATIONS: dict[str, Any] = {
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


def pool(
    states: torch.Tensor,
    mask: torch.Tensor,
    pooling: Pooling,
    n_prompt: int,
    shares: list[list[float]],
) -> torch.Tensor:
    """From shape (n_windows, n_tokens, width), padded on the right, to (n_texts, output width).

    `shares` has, for each text, the weights of its windows.
    """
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
    if len(shares) < len(vectors):
        weighted = vectors * vectors.new_tensor([s for own in shares for s in own])[:, None]
        vectors = torch.stack([own.sum(dim=0) for own in weighted.split(list(map(len, shares)))])
    for step in pooling["steps"]:
        if step["kind"] == "Normalize":
            vectors = torch.nn.functional.normalize(vectors)
        elif step["kind"] == "Truncate":
            vectors = vectors[:, : step["width"]]
        else:
            vectors = vectors @ vectors.new_tensor(step["weight"]).T
            bias = 0 if step["bias"] is None else vectors.new_tensor(step["bias"])
            vectors = ACTIVATIONS[step["activation"]](vectors + bias)
    return vectors
