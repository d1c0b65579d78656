"""A bidirectional LSTM over fixed word vectors."""

from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.backends import cudnn

from .._core.progress import Verbose
from .._reuse.fingerprint import data_digest
from .._reuse.store import keep_loaded
from ..runtime.graph import Graph
from .batching import Sequences, infer, lengths_of, masked_mean, pad
from .devices import autocast, token_budget
from .graphs import export
from .training import History, Options, Targets, seeded, to_array, train_classifier


class Inputs(NamedTuple):
    vectors: np.ndarray
    #: For each text, the rows of `vectors` that are its words.
    tokens: Sequences
    extra: np.ndarray


class _Lstm(torch.nn.LSTM):
    """One layer in one direction. torch's own export of it can fix the length of the text."""

    def forward(self, states: torch.Tensor) -> Any:  # type: ignore[override]
        if not torch.onnx.is_in_onnx_export():
            return super().forward(states)
        # torch's gates are input, forget, cell, output. ONNX has the output second.
        inner, recurrent, *biases = (
            torch.cat([weight.chunk(4)[gate] for gate in (0, 3, 1, 2)])[None]
            for weight in self.parameters()
        )
        outputs = torch.onnx.ops.symbolic(
            "LSTM",
            [states.transpose(0, 1), inner, recurrent, torch.cat(biases, dim=1)],
            {"hidden_size": self.hidden_size},
            dtype=states.dtype,
            shape=[states.shape[1], 1, states.shape[0], self.hidden_size],
        )
        return outputs[:, 0].transpose(0, 1), None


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
            torch.nn.ModuleList(_Lstm(width, hidden, batch_first=True) for width in widths)
            for _ in range(2)
        )
        self.dropout = torch.nn.Dropout(dropout)
        self.output = torch.nn.Linear(4 * hidden + n_extra, n_classes)

    def logits(self, inputs: Inputs, rows: np.ndarray) -> torch.Tensor:
        ids, mask = pad(inputs.tokens, rows, 0, torch.device("cpu"))
        batch = torch.from_numpy(inputs.vectors)[ids], mask, torch.tensor(inputs.extra[rows])
        return self(*(tensor.to(self.output.weight.device) for tensor in batch))

    def forward(
        self, states: torch.Tensor, mask: torch.Tensor, extra: torch.Tensor
    ) -> torch.Tensor:
        """The shapes are (n_texts, n_words, dim), (n_texts, n_words) and (n_texts, n_extra)."""
        device = states.device
        places = torch.arange(mask.shape[1], device=device)
        mirror = (
            torch.arange(len(mask), device=device)[:, None],
            torch.where(mask, mask.sum(dim=1, keepdim=True) - 1 - places, places),
        )
        for ahead, back in zip(self.ahead, self.back, strict=True):
            states = self.dropout(states)
            # Under any autocast cuDNN takes float16, whose small gradients become zero.
            with autocast(device, None) if cudnn.is_acceptable(states) else nullcontext():
                states = torch.cat([ahead(states)[0], back(states[mirror])[0][mirror]], dim=2)
        peaks = states.masked_fill(~mask[..., None], -1).amax(dim=1)
        summary = self.dropout(torch.cat([peaks, masked_mean(states, mask)], dim=1))
        return self.output(torch.cat([summary, extra], dim=1))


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
            network, partial(network.logits, inputs), targets, lengths_of(inputs.tokens), options
        )
    weights = {name: to_array(tensor) for name, tensor in network.state_dict().items()}
    return {"sizes": sizes, "weights": weights, "id": data_digest(weights)}, history


@torch.inference_mode(False)
def _restore(stored: dict[str, Any], device: torch.device) -> _Network:
    with torch.device("meta"):
        network = _Network(**stored["sizes"], dropout=0.0)
    tensors = {name: torch.tensor(array) for name, array in stored["weights"].items()}
    network.load_state_dict(tensors, assign=True)
    return network.to(device).eval()


def bilstm_logits(
    stored: dict[str, Any], inputs: Inputs, device: torch.device, verbose: Verbose
) -> np.ndarray:
    network = keep_loaded("bilstm", (stored["id"], str(device)), lambda: _restore(stored, device))

    def forward(rows: np.ndarray) -> np.ndarray:
        return network.logits(inputs, rows).cpu().numpy()

    lengths, budget = lengths_of(inputs.tokens), 4 * token_budget(device)
    return np.array(infer(forward, lengths, device, verbose, budget))


def export_bilstm(stored: dict[str, Any], max_length: int) -> Graph:
    """Its inputs are those of `_Network.forward`, for one text."""
    sizes, generator = stored["sizes"], torch.Generator().manual_seed(0)

    def text(n_words: int) -> dict[str, torch.Tensor]:
        return {
            "states": torch.randn(1, n_words, sizes["dim"], generator=generator),
            "mask": torch.ones(1, n_words, dtype=torch.bool),
            "extra": torch.randn(1, sizes["n_extra"], generator=generator),
        }

    return export(_restore(stored, torch.device("cpu")), text, [1, max_length], "BiLSTM")
