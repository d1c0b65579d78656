"""Group sequences by length, so that little work goes into padding."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from .._core.progress import Verbose, progress
from .devices import autocast, is_out_of_memory, token_budget

#: How many random batches are regrouped by length together.
_POOLED_BATCHES = 16

Sequences = Sequence[Sequence[int] | np.ndarray]


def by_length(rows: np.ndarray, lengths: np.ndarray, budget: int) -> Iterator[np.ndarray]:
    """Cut rows into batches of at most `budget` padded tokens, longest first."""
    rows = rows[np.argsort(-lengths[rows], kind="stable")]
    while len(rows):
        batch = rows[: max(1, budget // lengths[rows[0]])]
        yield batch
        rows = rows[len(batch) :]


def shuffled_batches(
    rows: np.ndarray, lengths: np.ndarray, n_batches: int, generator: np.random.Generator
) -> Iterator[np.ndarray]:
    """Random batches, regrouped by length a few at a time: little padding, and little order."""
    batches = np.array_split(generator.permutation(rows), n_batches)
    for start in range(0, n_batches, _POOLED_BATCHES):
        group = batches[start : start + _POOLED_BATCHES]
        pool = np.concatenate(group)
        regrouped = np.array_split(pool[np.argsort(lengths[pool], kind="stable")], len(group))
        yield from (regrouped[i] for i in generator.permutation(len(group)))


def lengths_of(sequences: Sequences) -> np.ndarray:
    return np.array([len(sequence) for sequence in sequences], dtype=np.intp)


def pad(
    sequences: Sequences, rows: np.ndarray, filler: int, device: torch.device
) -> tuple[torch.Tensor, torch.Tensor]:
    """The chosen sequences as one matrix of ids, and the mask of its real tokens."""
    chosen = [sequences[row] for row in rows]
    lengths = lengths_of(chosen)
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.full(mask.shape, filler, dtype=np.int64)
    ids[mask] = np.concatenate(chosen)
    return torch.from_numpy(ids).to(device), torch.from_numpy(mask).to(device)


def drop_tokens(
    ids: torch.Tensor, mask: torch.Tensor, states: torch.Tensor, share: float, n_first: int
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """A narrower batch, without a random share of each text's tokens.

    A text keeps its `n_first` tokens and its last one, which pooling may need. `ids` and `mask`
    have shape (n_texts, n_tokens), padded on the right, and `states` has a width too.
    """
    lengths, places = mask.sum(dim=1, keepdim=True), torch.arange(mask.shape[1], device=mask.device)
    is_needed = (places < n_first) | (places == lengths - 1)
    lots = torch.rand(mask.shape, device=mask.device) - is_needed.float() + 2 * ~mask
    n_kept = (lengths * (1 - share)).round().clamp(min=n_first + 1).minimum(lengths)
    is_dropped = lots.argsort().argsort() >= n_kept
    order = is_dropped.int().argsort(stable=True)[:, : int(n_kept.max())]
    texts = torch.arange(len(mask), device=mask.device)[:, None]
    return ids[texts, order], ~is_dropped[texts, order], states[texts, order]


def masked_mean(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)


def infer(
    forward: Callable[[np.ndarray], Any],
    lengths: np.ndarray,
    device: torch.device,
    verbose: Verbose,
    budget: int | None = None,
) -> list[Any]:
    """Run rows in batches, and give each one's result. If memory runs out, halve the batches."""
    results: list[Any] = [None] * len(lengths)
    budget, pending = budget or token_budget(device), np.ones(len(lengths), dtype=bool)
    with (
        torch.no_grad(),
        autocast(device, None),
        progress(len(lengths), "Encoding", verbose) as bar,
    ):
        while pending.any():
            for rows in by_length(np.flatnonzero(pending), lengths, budget):
                try:
                    found = forward(rows)
                except RuntimeError as error:
                    if len(rows) == 1 or not is_out_of_memory(error):
                        raise
                    budget = len(rows) * lengths[rows[0]] // 2
                    break
                for row, result in zip(rows, found, strict=True):
                    results[row] = result
                pending[rows] = False
                bar.update(len(rows))
    return results
