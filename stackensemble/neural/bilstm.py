"""A bidirectional LSTM over fixed word vectors."""

from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.backends import cudnn

from .._core.progress import Verbose
from .._reuse.fingerprint import data_digest
from .._reuse.store import keep_loaded
from .batching import Sequences, infer, lengths_of, masked_mean, pad
from .devices import autocast, token_budget
from .training import History, Options, Targets, seeded, to_array, train_classifier


class Inputs(NamedTuple):
    vectors: np.ndarray
    #: For each text, the rows of `vectors` that are its words.
    tokens: Sequences
    extra: np.ndarray


class _Network(torch.nn.Module):
    """Each direction is a one-way LSTM with the padding last, where it affects nothing.

    Packed sequences would give the same result, but miss the fast kernels on a CPU.
    """

    def __init__(
        self, dim: int, hidden: int, n_layers: int, n_extra: int, n_classes: int, dropout: float
    ) -> None:
        super().__init__()
        widths = [dim] + [2 * hidden] * (n_layers - 1)
        self.ahead, self.back = (
            torch.nn.ModuleList(torch.nn.LSTM(width, hidden, batch_first=True) for width in widths)
            for _ in range(2)
        )
        self.dropout = torch.nn.Dropout(dropout)
        self.output = torch.nn.Linear(4 * hidden + n_extra, n_classes)

    def forward(self, inputs: Inputs, rows: np.ndarray) -> torch.Tensor:
        device = self.output.weight.device
        ids, mask = pad(inputs.tokens, rows, 0, torch.device("cpu"))
        states, mask = torch.from_numpy(inputs.vectors)[ids].to(device), mask.to(device)
        places = torch.arange(mask.shape[1], device=device)
        mirror = (
            torch.arange(len(rows), device=device)[:, None],
            torch.where(mask, mask.sum(dim=1, keepdim=True) - 1 - places, places),
        )
        for ahead, back in zip(self.ahead, self.back, strict=True):
            states = self.dropout(states)
            # Under any autocast cuDNN takes float16, whose small gradients become zero.
            with autocast(device, None) if cudnn.is_acceptable(states) else nullcontext():
                states = torch.cat([ahead(states)[0], back(states[mirror])[0][mirror]], dim=2)
        peaks = states.masked_fill(~mask[..., None], -1).amax(dim=1)
        summary = self.dropout(torch.cat([peaks, masked_mean(states, mask)], dim=1))
        return self.output(torch.cat([summary, torch.tensor(inputs.extra[rows]).to(device)], dim=1))


def fit_bilstm(
    inputs: Inputs, targets: Targets, hidden: int, n_layers: int, dropout: float, options: Options
) -> tuple[dict[str, Any], History]:
    """Return the network as plain data, and the history."""
    sizes = {
        "dim": inputs.vectors.shape[1],
        "hidden": int(hidden),
        "n_layers": int(n_layers),
        "n_extra": inputs.extra.shape[1],
        "n_classes": targets.target.n_classes,
    }
    with seeded(options):
        network = _Network(**sizes, dropout=dropout)
        history = train_classifier(
            network, lambda rows: network(inputs, rows), targets, lengths_of(inputs.tokens), options
        )
    weights = {name: to_array(tensor) for name, tensor in network.state_dict().items()}
    return {"sizes": sizes, "weights": weights, "id": data_digest(weights)}, history


def bilstm_logits(
    stored: dict[str, Any], inputs: Inputs, device: torch.device, verbose: Verbose
) -> np.ndarray:
    @torch.inference_mode(False)
    def restore() -> _Network:
        with torch.device("meta"):
            network = _Network(**stored["sizes"], dropout=0.0)
        tensors = {name: torch.tensor(array) for name, array in stored["weights"].items()}
        network.load_state_dict(tensors, assign=True)
        return network.to(device).eval()

    network = keep_loaded("bilstm", (stored["id"], str(device)), restore)
    lengths, budget = lengths_of(inputs.tokens), 4 * token_budget(device)
    return np.array(
        infer(lambda rows: network(inputs, rows).cpu().numpy(), lengths, device, verbose, budget)
    )
