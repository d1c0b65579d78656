"""A multilayer perceptron on fixed vectors."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch

from .training import History, Options, Targets, seeded, to_array, train_classifier


def fit_mlp(
    vectors: np.ndarray, targets: Targets, hidden: Sequence[int], dropout: float, options: Options
) -> tuple[list[tuple[np.ndarray, np.ndarray]], History]:
    """Return the (weights, bias) of each layer. A ReLU goes between them."""
    with seeded(options):
        inputs = torch.tensor(vectors, dtype=torch.float32, device=options.device)
        sizes = [vectors.shape[1], *hidden, targets.target.n_classes]
        layers = [torch.nn.Linear(*pair) for pair in pairwise(sizes)]
        network = torch.nn.Sequential(layers[0])
        for layer in layers[1:]:
            network.extend([torch.nn.ReLU(), torch.nn.Dropout(dropout), layer])
        lengths = np.ones(len(vectors), dtype=int)
        history = train_classifier(
            network, lambda rows: network(inputs[rows]), targets, lengths, options
        )
    return [(to_array(layer.weight.T), to_array(layer.bias)) for layer in layers], history
