"""Train an encoder's layers together with a fresh output layer."""

import numpy as np
import torch

from .batching import lengths_of, pad
from .devices import tune_attention
from .encoder import Encoder, build, pooled, revised
from .tokenizing import tokenize
from .training import History, Options, Targets, seeded, to_array, train_classifier


def fine_tune(
    encoder: Encoder,
    texts: list[str],
    extra: np.ndarray,
    targets: Targets,
    max_length: int,
    options: Options,
) -> tuple[Encoder, tuple[np.ndarray, np.ndarray], History]:
    """Return the changed encoder, the (weights, bias) of the output layer, and the history.

    The table of token vectors stays frozen and shared. It is two thirds of a multilingual
    model, and its gradient and optimiser state would take most of the time and memory.
    """
    tokens = tokenize(encoder["tokenizer"], texts, max_length)
    device, padding = options.device, encoder["tokenizer"]["padding"]
    extra_inputs = torch.tensor(extra, device=device)
    with seeded(options):
        body = build(encoder)
        tune_attention(body, device)
        body.get_input_embeddings().requires_grad_(False)
        trained = {name: p for name, p in body.named_parameters() if p.requires_grad}
        for parameter in trained.values():
            parameter.data = parameter.data.clone()
        head = torch.nn.Linear(encoder["width"] + extra.shape[1], targets.n_classes)
        torch.nn.init.zeros_(head.bias)

        def logits(rows: np.ndarray) -> torch.Tensor:
            vectors = pooled(body, encoder["depth"], *pad(tokens, rows, padding, device))
            return head(torch.cat([vectors, extra_inputs[rows]], dim=1))

        network = torch.nn.ModuleList([body, head])
        history = train_classifier(network, logits, targets, lengths_of(tokens), options)
    weights = encoder["weights"] | {name: to_array(p) for name, p in trained.items()}
    return (
        revised(encoder, weights=weights),
        (to_array(head.weight.T), to_array(head.bias)),
        history,
    )
