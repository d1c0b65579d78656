"""Pool the states of tokens into a vector for each window, and those into one for each text."""

from functools import partial

import torch

from ..runtime.pooling import Pooling
from .batching import masked_mean
from .network import Network


def window_vectors(
    network: Network,
    ids: torch.Tensor,
    mask: torch.Tensor | None,
    resume: tuple[int, torch.Tensor] | None,
    pooling: Pooling,
    n_prompt: int,
) -> torch.Tensor:
    """Run the network, as `Network.run` does, and pool each window. Shape (n_windows, width)."""
    counted = torch.ones_like(ids, dtype=torch.bool) if mask is None else mask
    early = partial(masked_mean, mask=counted) if pooling.get("is_early") else None
    states = network.run(ids, mask, resume=resume, pool=early)
    return pool(states, counted[:, :1] if early else counted, pooling, n_prompt)


def pool(states: torch.Tensor, mask: torch.Tensor, pooling: Pooling, n_prompt: int) -> torch.Tensor:
    """From shape (n_windows, n_tokens, width), padded on the right, to a vector for each window."""
    states, lengths = states.float(), mask.sum(dim=1)
    places = torch.arange(mask.shape[1], device=mask.device)
    windows = torch.arange(len(states), device=mask.device)
    first = (lengths - 1).clamp(max=0 if pooling["include_prompt"] else n_prompt)
    counted = (mask & (places >= first[:, None]))[..., None]

    def by(mode: str) -> torch.Tensor:
        if mode in ("cls", "lasttoken"):
            return states[windows, first if mode == "cls" else lengths - 1]
        if mode == "max":
            return states.masked_fill(~counted, -torch.inf).amax(dim=1)
        weights = counted * (places[:, None] + 1) if mode == "weightedmean" else counted
        power = 0.5 if mode == "mean_sqrt_len_tokens" else 1
        return (states * weights).sum(dim=1) / weights.sum(dim=1) ** power

    return torch.cat([by(mode) for mode in pooling["modes"]], dim=1)


def average_windows(vectors: torch.Tensor, shares: list[list[float]]) -> torch.Tensor:
    """`shares` has, for each text, the weights of its windows. Shape (n_texts, width)."""
    if len(shares) == len(vectors):
        return vectors
    weighted = vectors * vectors.new_tensor([s for own in shares for s in own])[:, None]
    return torch.stack([own.sum(dim=0) for own in weighted.split(list(map(len, shares)))])
