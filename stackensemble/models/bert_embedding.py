"""A frozen transformer encoder: as a source of vectors, and under a trained head."""

import os
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.linear_model import LogisticRegression
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from .._base import Estimator, atomic, per_class
from .._params import (
    NONE,
    POSITIVE,
    SHARE,
    Rule,
    check_params,
    integer,
    is_integer,
    list_of,
    one_of,
)
from .._validation import check_texts, read_texts
from ._neural import (
    CLASSIFIER_RULES,
    DEFAULT_ENCODER,
    ENCODER_RULES,
    EncoderMixin,
    NeuralClassifier,
    rescale,
    standard_scaling,
)

_RULES = ENCODER_RULES | {"layer": Rule("an integer", is_integer)}


class _FrozenEncoderMixin(EncoderMixin):
    layer: int
    max_length: int
    device: str
    verbose: bool | str

    def _load(self) -> dict[str, Any]:
        from ..neural.devices import pick_device
        from ..neural.encoder import first_layers, load_encoder

        pick_device(self.device)
        encoder = load_encoder(self.model)
        depth = encoder["depth"]
        check_params(type(self).__name__, {"layer": integer(-depth - 1, depth)}, vars(self))
        return first_layers(encoder, int(self.layer) % (depth + 1))

    def _embed(self, encoder: dict[str, Any], texts: list[str]) -> np.ndarray:
        from ..neural.devices import pick_device
        from ..neural.embedding import embed

        device = pick_device(self.device, fitting=False)
        return embed(encoder, texts, self.max_length, device, self.verbose)


class BertEmbedder(_FrozenEncoderMixin, TransformerMixin, Estimator):
    """Embed each text as the mean of its token vectors in one layer of a Hugging Face encoder.

    A text is embedded once for each encoder, and then comes from the cache.

    Parameters
    ----------
    model : str or path, default="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
        The encoder's name on the Hugging Face Hub, or its folder.
    layer : int, default=-1
        0 is the input embeddings, 1 the first layer and -1 the last. Later layers are neither
        run nor stored. A model with a final norm, such as ModernBERT, applies it to any layer.
    max_length : int, default=256
        Texts are cut to this many tokens, or to the model's own limit if that is lower.
    device : str, default="auto"
        A torch device. "auto" takes a GPU if there is one.
    verbose : bool or "auto", default="auto"
        Show progress. "auto" does so for long work in a terminal or a notebook.

    Examples
    --------
    >>> from stackensemble import BertEmbedder
    >>> BertEmbedder("FacebookAI/xlm-roberta-base", layer=4)
    BertEmbedder(layer=4, model='FacebookAI/xlm-roberta-base')
    """

    _rules: ClassVar[dict[str, Rule]] = _RULES

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_ENCODER,
        *,
        layer: int = -1,
        max_length: int = 256,
        device: str = "auto",
        verbose: bool | str = "auto",
    ) -> None:
        self.model = model
        self.layer = layer
        self.max_length = max_length
        self.device = device
        self.verbose = verbose

    @atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        """Load the encoder, which from then on is part of this estimator and of its pickle."""
        read_texts(X)
        self.encoder_ = self._load()
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the vectors, of shape (n_texts, width)."""
        check_is_fitted(self)
        return self._embed(self.encoder_, check_texts(X))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns of `transform`."""
        check_is_fitted(self)
        return np.array([f"bert{i}" for i in range(self.encoder_["width"])], dtype=object)


class BertEmbeddingClassifier(_FrozenEncoderMixin, NeuralClassifier):
    """Logistic regression, or a small PyTorch network, on the vectors of a `BertEmbedder`.

    Parameters
    ----------
    model, layer, max_length, device, verbose
        As in `BertEmbedder`.
    head : {"logistic", "mlp"}, default="logistic"
        The classifier on the vectors.
    scaling : {"standard", "minmax"} or None, default="standard"
        How each dimension is rescaled before the head.
    C : float, default=None
        The logistic head's inverse regularisation. None follows the width of the vectors and
        the number of classes, and suits standard scaling.
    hidden_layer_sizes : list of int, default=(100,)
        The layers of the MLP head.
    dropout : float, default=0.2
        Its dropout.
    epochs, batch_size, learning_rate, weight_decay, warmup, schedule, label_smoothing
        Its training, as in `FineTunedBertClassifier`.
    max_grad_norm, validation_fraction, patience
        Its training, as in `FineTunedBertClassifier`.
    class_weight : dict or "balanced", default=None
        A weight for each class.
    random_state : int, RandomState or None, default=0
        Seeds the MLP head.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    history_ : list of dict
        With the MLP head, each epoch's ``loss`` and ``validation_loss``.

    Examples
    --------
    >>> from stackensemble import BertEmbeddingClassifier
    >>> BertEmbeddingClassifier("FacebookAI/xlm-roberta-base", head="mlp")
    BertEmbeddingClassifier(head='mlp', model='FacebookAI/xlm-roberta-base')
    """

    _rules: ClassVar[dict[str, Rule]] = {
        **_RULES,
        **CLASSIFIER_RULES,
        "head": one_of("logistic", "mlp"),
        "scaling": one_of("standard", "minmax") | NONE,
        "C": POSITIVE | NONE,
        "hidden_layer_sizes": list_of(integer(1)),
        "dropout": SHARE,
    }

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_ENCODER,
        *,
        head: str = "logistic",
        layer: int = -1,
        max_length: int = 256,
        scaling: str | None = "standard",
        C: float | None = None,
        hidden_layer_sizes: Sequence[int] = (100,),
        dropout: float = 0.2,
        epochs: int = 40,
        batch_size: int = 64,
        learning_rate: float = 1e-3,
        weight_decay: float = 0.01,
        warmup: float = 0.0,
        schedule: str = "linear",
        label_smoothing: float = 0.0,
        class_weight: Any = None,
        max_grad_norm: float | None = None,
        validation_fraction: float = 0.1,
        patience: int | None = 5,
        device: str = "auto",
        random_state: Any = 0,
        verbose: bool | str = "auto",
    ) -> None:
        self.model = model
        self.head = head
        self.layer = layer
        self.max_length = max_length
        self.scaling = scaling
        self.C = C
        self.hidden_layer_sizes = hidden_layer_sizes
        self.dropout = dropout
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.warmup = warmup
        self.schedule = schedule
        self.label_smoothing = label_smoothing
        self.class_weight = class_weight
        self.max_grad_norm = max_grad_norm
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _fit(self, texts: list[str], codes: np.ndarray, weights: np.ndarray | None) -> None:
        self.encoder_ = self._load()
        vectors = self._embed(self.encoder_, texts)
        self.scaling_ = np.zeros(1), np.ones(1)
        if self.scaling == "standard":
            self.scaling_ = standard_scaling(vectors)
        elif self.scaling == "minmax":
            self.scaling_ = vectors.min(axis=0), np.ptp(vectors, axis=0)
        vectors = rescale(vectors, self.scaling_)
        if self.head == "mlp":
            from ..neural.mlp import fit_mlp

            targets, options = self._training_setup(texts, codes, weights)
            self.layers_, self.history_ = fit_mlp(
                vectors, targets, self.hidden_layer_sizes, self.dropout, options
            )
        else:
            C = self.C or max(1, len(self.classes_) / 5) / vectors.shape[1]
            with threadpool_limits(1):  # So that the result is the same in any worker.
                head = LogisticRegression(C=C, max_iter=2000).fit(vectors, codes, weights)
            self.layers_ = [(head.coef_.T, head.intercept_)]

    def _score_texts(self, texts: list[str]) -> np.ndarray:
        values = rescale(self._embed(self.encoder_, texts), self.scaling_).astype(float)
        for weights, bias in self.layers_[:-1]:
            values = np.maximum(values @ weights + bias, 0)
        weights, bias = self.layers_[-1]
        return per_class(values @ weights + bias)
