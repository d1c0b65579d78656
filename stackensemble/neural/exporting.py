"""An encoder as an ONNX graph, from one window's tokens to its pooled vector."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from .._core.shared import share
from .._reuse.fingerprint import data_digest
from ..runtime.graph import window_inputs
from ..runtime.pooling import Pooling
from .devices import tune_attention
from .encoder import Encoder, quantized_table
from .graphs import Inputs, export, in_8_bits
from .network import Network, replace_table, states_in
from .pooling import window_vectors

#: Keys: graph, output (which of the graph's), tokenizer, id, table (the token vectors, which stay
#: outside the graph so that they are held once), and table_scales (None for 32 bits).
ExportedEncoder = dict[str, Any]


class _Reader(torch.nn.Module):
    """Some encoders that share their token vectors, and their first `boundary` layers."""

    def __init__(self, parts: list[tuple[Encoder, Pooling]], boundary: int, n_prompt: int) -> None:
        super().__init__()
        self.networks = [Network(encoder, torch.device("cpu")) for encoder, _ in parts]
        self.poolings, self.n_prompt = [pooling for _, pooling in parts], n_prompt
        self.parts = torch.nn.ModuleList(network.module for network in self.networks)
        for network in self.networks:
            tune_attention(network.module, network.device)
        is_shared = len(parts) > 1 and all(n.can_resume(boundary) for n in self.networks)
        self.boundary = boundary if is_shared else 0
        self.table = self.networks[0].module.get_input_embeddings().weight.detach().numpy()
        given = self.given = _Given()
        for module in self.parts:
            replace_table(module, lambda table, ids: given.vectors)

    def forward(self, ids: torch.Tensor, token_vectors: torch.Tensor) -> list[torch.Tensor]:
        self.given.vectors = token_vectors
        outputs: list[Any] = []
        first, vectors = self.networks[0], []
        with first.noting_outputs(self.boundary, outputs) if self.boundary else nullcontext():
            for network, pooling in zip(self.networks, self.poolings, strict=True):
                resume = (self.boundary, states_in(outputs[0])) if outputs else None
                vectors.append(window_vectors(network, ids, None, resume, pooling, self.n_prompt))
        return vectors


class _Given:
    """The token vectors of the run that is going on."""

    vectors: torch.Tensor


def export_encoders(
    parts: list[tuple[Encoder, Pooling]], boundary: int, n_prompt: int, max_length: int
) -> list[ExportedEncoder]:
    """The graph in 8 bits, and then in 32. It has an output for each of the `parts`."""
    encoder, reader = parts[0][0], _Reader(parts, boundary, n_prompt)
    if scales := encoder.get("table_scales"):
        small = exact = encoder["weights"][encoder["table"]], scales
    else:
        small, exact = quantized_table(reader.table), (share(reader.table), None)

    def window(n_tokens: int) -> Inputs:
        words = np.setdiff1d(np.arange(len(small[0]["array"])), encoder["tokenizer"]["control"])
        ids = np.random.default_rng(n_tokens).choice(words, n_tokens)
        return {name: torch.from_numpy(own) for name, own in window_inputs(*small, ids).items()}

    longest = min(max_length, encoder["tokenizer"]["limit"])
    name = reader.networks[0].module.config.model_type
    graph = export(reader, window, [2, longest], name)
    return [
        {"graph": own, "output": 0, "tokenizer": encoder["tokenizer"], "id": data_digest(own.onnx)}
        | dict(zip(["table", "table_scales"], table, strict=True))
        for own, table in [(in_8_bits(graph), small), (graph, exact)]
    ]
