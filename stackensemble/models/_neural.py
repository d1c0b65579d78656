"""What the neural members share, none of which needs torch to be imported."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from .._base import TextClassifier
from .._params import (
    BOOLEAN,
    CLASS_WEIGHT,
    NON_NEGATIVE,
    NONE,
    PATH,
    POSITIVE,
    SEED,
    SHARE,
    VERBOSE,
    Rule,
    estimator_with,
    integer,
    one_of,
)
from .._splitting import text_groups

if TYPE_CHECKING:
    from ..neural.training import Options, Targets

DEFAULT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

DEVICE = Rule(
    "'auto', 'cpu', 'cuda', 'cuda:N', 'mps' or 'xpu'",
    lambda value: re.fullmatch(r"auto|cpu|(cuda|mps|xpu)(:\d+)?", str(value)),
)
ENCODER_RULES = {
    "model": Rule("a Hugging Face model's name or folder", PATH.accepts),
    "max_length": integer(3),
    "device": DEVICE,
    "verbose": VERBOSE,
}
TRAINING_RULES = {
    "epochs": integer(1),
    "batch_size": integer(1),
    "learning_rate": POSITIVE,
    "weight_decay": NON_NEGATIVE,
    "warmup": SHARE | integer(0),
    "schedule": one_of("linear", "cosine", "constant"),
    "max_grad_norm": POSITIVE | NONE,
    "validation_fraction": SHARE,
    "device": DEVICE,
    "random_state": SEED,
    "verbose": VERBOSE,
}
CLASSIFIER_RULES = TRAINING_RULES | {
    "label_smoothing": SHARE,
    "class_weight": CLASS_WEIGHT,
    "patience": integer(1) | NONE,
}
NETWORK_RULES = CLASSIFIER_RULES | {
    "extra_features": estimator_with("fit", "transform") | NONE,
    "mixed_precision": BOOLEAN,
}


class EncoderMixin:
    """For estimators whose ``model`` names files outside their parameters."""

    model: Any
    uses_all_cores = True

    def external_state(self) -> str:
        """Identify the weights that ``model`` names now, so that reuse can tell if they change."""
        from ..neural.encoder import load_encoder

        return (getattr(self, "encoder_", None) or load_encoder(self.model))["id"]


class NeuralClassifier(TextClassifier):
    extra_features: Any
    uses_all_cores = True

    def _training_setup(
        self, texts: list[str], codes: np.ndarray, weights: np.ndarray | None
    ) -> tuple["Targets", "Options"]:
        from ..neural.training import Options, Targets

        targets = Targets(codes, len(self.classes_), weights, text_groups(texts))
        return targets, Options.from_params(vars(self))

    def _fit_extra(self, texts: list[str], codes: np.ndarray) -> np.ndarray:
        self.extra_features_ = None
        if self.extra_features is not None:
            self.extra_features_ = clone(self.extra_features).fit(texts, self.classes_[codes])
        values = self._raw_extra(texts)
        self.extra_scaling_ = standard_scaling(values)
        return rescale(values, self.extra_scaling_)

    def _extra(self, texts: list[str]) -> np.ndarray:
        return rescale(self._raw_extra(texts), self.extra_scaling_)

    def _raw_extra(self, texts: list[str]) -> np.ndarray:
        if self.extra_features_ is None:
            return np.empty((len(texts), 0))
        values = self.extra_features_.transform(texts)
        values = np.asarray(values.toarray() if sparse.issparse(values) else values, dtype=float)
        if not np.isfinite(values).all():
            raise ValueError("'extra_features' gave a missing or infinite value.")
        return values.reshape(len(texts), -1)


def standard_scaling(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (offset, width) of each column that gives it mean 0 and variance 1."""
    return values.mean(axis=0), values.std(axis=0)


def rescale(values: np.ndarray, scaling: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    offset, width = scaling
    return ((values - offset) / np.where(width > 1e-6, width, 1)).astype(np.float32)
