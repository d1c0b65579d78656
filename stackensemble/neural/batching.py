"""Group sequences by length, so that little work goes into padding."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from .._progress import Verbose, progress

Sequences = Sequence[Sequence[int]]


def by_length(
    rows: np.ndarray, lengths: np.ndarray, budget: int, *, exact: bool = False
) -> Iterator[np.ndarray]:
    """Cut rows into batches of at most `budget` padded tokens; if `exact`, with no padding."""
    rows = rows[np.argsort(-lengths[rows], kind="stable")]
    while len(rows):
        longest = lengths[rows[0]]
        batch = rows[: max(1, budget // longest)]
        if exact:
            batch = batch[lengths[batch] == longest]
        yield batch
        rows = rows[len(batch) :]


def shuffled_batches(
    rows: np.ndarray, lengths: np.ndarray, n_batches: int, generator: np.random.Generator
) -> Iterator[np.ndarray]:
    """Random batches, regrouped by length four at a time: little padding, and little order."""
    batches = np.array_split(generator.permutation(rows), n_batches)
    for start in range(0, n_batches, 4):
        group = batches[start : start + 4]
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


def masked_mean(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)


def infer(
    forward: Callable[[np.ndarray], torch.Tensor],
    batches: Iterator[np.ndarray],
    shape: tuple[int, int],
    verbose: Verbose,
) -> np.ndarray:
    """Run every batch, and put the results back in the order of the rows."""
    results = np.empty(shape, dtype=np.float32)
    with torch.inference_mode(), progress(shape[0], "Encoding", verbose) as bar:
        for rows in batches:
            results[rows] = forward(rows).cpu().numpy()
            bar.update(len(rows))
    return results
