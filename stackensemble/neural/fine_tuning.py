"""Train an encoder's layers together with an output layer."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from .devices import autocast, tune_attention
from .encoder import Encoder, layer_of, revised
from .network import Network
from .training import History, Options, Targets, seeded, to_array, train_classifier

#: The (weights, bias) of a linear layer, of shapes (n_inputs, n_classes) and (n_classes,).
Layer = tuple[np.ndarray, np.ndarray]


class Head(NamedTuple):
    """An output layer to start from, on vectors that are first standardised."""

    layer: Layer
    offset: np.ndarray
    width: np.ndarray


def fine_tune(
    encoder: Encoder,
    first_trained: int | None,
    pooled: Callable[[Network, np.ndarray, bool], torch.Tensor],
    lengths: np.ndarray,
    extra: np.ndarray,
    head: Head,
    targets: Targets,
    options: Options,
) -> tuple[Encoder, Layer, History]:
    """Return the changed encoder, its output layer, and the history.

    The layers from `first_trained` on learn, without dropout; with None, everything does but the
    table of token vectors. That is two thirds of a multilingual model, and its gradient and
    optimiser state would take most of the time and memory. `pooled` gives the vectors of some
    rows, by their place in `lengths`, `extra` and `targets`. It is told whether they are for an
    update, and not for validation.
    """
    device = options.device
    with seeded(options):
        network = Network(encoder, device)
        if options.mixed_precision:
            network.try_reduced_precision()
        tune_attention(network.module, device)
        table = network.module.get_input_embeddings().weight
        # ALBERT has one layer, which it repeats.
        everything = first_trained is None or network.layers is None
        trained = {
            name: parameter
            for name, parameter in network.module.named_parameters()
            if parameter is not table
            and parameter.is_floating_point()
            and (everything or layer_of(name) >= (first_trained or 0))
        }
        for parameter in trained.values():
            parameter.data = parameter.data.clone()
            parameter.requires_grad_(True)
        output = torch.nn.Linear(len(head.offset), targets.target.n_classes, device=device)
        weights, bias, offset, width, extras = (
            torch.tensor(array, dtype=torch.float32, device=device)
            for array in (*head.layer, head.offset, head.width, extra)
        )
        output.weight.data, output.bias.data = weights.T.contiguous(), bias

        def logits(rows: np.ndarray) -> torch.Tensor:
            if first_trained is not None:
                network.module.eval()
            vectors = torch.cat([pooled(network, rows, output.training), extras[rows]], dim=1)
            with autocast(device, None):
                return output((vectors - offset) / width)

        whole = torch.nn.ModuleList([network.module, output])
        history = train_classifier(whole, logits, targets, lengths, options, head=output)
    changed = encoder["weights"] | {name: to_array(p) for name, p in trained.items()}
    layer = unstandardised(head._replace(layer=(to_array(output.weight.T), to_array(output.bias))))
    return revised(encoder, weights=changed), layer, history


def unstandardised(head: Head) -> Layer:
    """The same function, as one layer on the raw vectors."""
    weights = head.layer[0] / head.width[:, None].astype(float)
    return weights, head.layer[1] - head.offset @ weights
