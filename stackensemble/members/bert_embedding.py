"""A frozen transformer encoder: as a source of vectors, and under a trained head."""

import os
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from .._core.base import Estimator, atomic, per_class
from .._core.params import (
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
from .._reuse.store import Store
from ..features.corpus import Corpus
from ..features.encoded import Encoded
from ..features.tokenized import Tokenized
from ..text.tidying import check_texts
from ._neural import (
    CLASSIFIER_RULES,
    DEFAULT_ENCODER,
    READING_RULES,
    EncoderMixin,
    NeuralClassifier,
    fit_logistic,
    rescale,
    standard_scaling,
)
from .training_set import TrainingSet

_RULES = READING_RULES | {"layer": Rule("an integer", is_integer)}
#: Under a time limit, by head, the share of the time for embedding the training texts.
_TIME_FOR_VECTORS = {"logistic": 0.9, "mlp": 0.7}


class _FrozenEncoderMixin(EncoderMixin):
    layer: int

    def _featurise(self, corpus: Corpus) -> Encoded:
        from ..neural.encoder import first_layers

        whole = self._load()
        depth = whole["depth"]
        check_params(type(self).__name__, {"layer": integer(-depth - 1, depth)}, vars(self))
        encoded = self._encoded(corpus, first_layers(whole, int(self.layer) % (depth + 1)))
        encoded.warn_of_cut_texts()
        return encoded

    def _adopt_encoder(self, encoded: Encoded) -> None:
        self.encoder_, self.prompt_ = encoded.encoder, encoded.reading.prompt
        self.pooling_ = self._choose_pooling(self._load(), encoded.encoder["depth"])


class BertEmbedder(_FrozenEncoderMixin, TransformerMixin, Estimator):
    """Embed each text with a Hugging Face encoder, at its last layer or an earlier one.

    Training texts are embedded once for each encoder, however many folds and candidates ask.

    Parameters
    ----------
    model : str or path, default="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
        The encoder's name on the Hugging Face Hub, or its folder.
    layer : int, default=-1
        0 is the input embeddings, 1 the first layer and -1 the last. Later layers are neither
        run nor stored. A model with a final norm, such as ModernBERT, applies it to any layer.
    pooling : {"auto", "mean", "cls", "max", "lasttoken"}, default="auto"
        How token vectors become one. At the last layer "auto" follows the model's
        sentence-transformers description, with its dense layers and normalising. Elsewhere, or
        without one, it is the mean.
    prompt : str, default=None
        Put before every text, as E5 needs "query: ". None is the model's default prompt, if any.
    revision : str, default=None
        The model's branch, tag or commit on the Hub.
    mixed_precision : bool, default=True
        Compute in 16 bits on CUDA and on processors with native bfloat16, if the model allows.
    max_length : int, default=256
        The tokens in one window of a text, or the model's own limit if that is lower.
    max_windows : int, default=1
        A longer text is read in up to this many windows, spread over all of it, and their
        vectors are averaged. 1 reads only its start, as sentence-transformers does.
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
        pooling: str = "auto",
        prompt: str | None = None,
        revision: str | None = None,
        mixed_precision: bool = True,
        max_length: int = 256,
        max_windows: int = 1,
        device: str = "auto",
        verbose: bool | str = "auto",
    ) -> None:
        self.model = model
        self.layer = layer
        self.pooling = pooling
        self.prompt = prompt
        self.revision = revision
        self.mixed_precision = mixed_precision
        self.max_length = max_length
        self.max_windows = max_windows
        self.device = device
        self.verbose = verbose

    @atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        """Load the encoder, which from then on is part of this estimator and of its pickle."""
        self._adopt_encoder(self._featurise(Corpus(check_texts(X))))
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, and return the vectors of the same texts, which are kept for other fits."""
        return self.fit(X)._transform(X, Store())

    def transform(self, X: Any) -> np.ndarray:
        """Return the vectors, of shape (n_texts, width)."""
        check_is_fitted(self)
        X = self._with_fitted_names(X)
        return self._transform(X, Store(self._is_being_scored()))

    def _transform(self, X: Any, store: Store) -> np.ndarray:
        corpus = Corpus.read(X)
        return (
            self._text_vectors(corpus, store) if len(corpus) else self._transform([""], store)[:0]
        )

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns of `transform`."""
        check_is_fitted(self)
        width = self._transform([], Store(None)).shape[1]
        return np.array([f"bert{i}" for i in range(width)], dtype=object)


class BertEmbeddingClassifier(_FrozenEncoderMixin, NeuralClassifier):
    """Logistic regression, or a small PyTorch network, on the vectors of a `BertEmbedder`.

    Parameters
    ----------
    model, layer, pooling, prompt, revision, mixed_precision, max_length, device, verbose
        As in `BertEmbedder`.
    max_windows : int, default=4
        As in `BertEmbedder`, but by default a long text is read in several windows.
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

    _stored = ("scaling_", "layers_")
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
        pooling: str = "auto",
        prompt: str | None = None,
        revision: str | None = None,
        mixed_precision: bool = True,
        max_length: int = 256,
        max_windows: int = 4,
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
        self.pooling = pooling
        self.prompt = prompt
        self.revision = revision
        self.mixed_precision = mixed_precision
        self.max_length = max_length
        self.max_windows = max_windows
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

    def _learn(self, features: Encoded, training: TrainingSet) -> None:
        self._adopt_encoder(features)
        share = _TIME_FOR_VECTORS[self.head]
        training = self._rows_in_time(training, lambda rows: self._vectors(features, rows), share)
        vectors = self._vectors(features, training.rows)
        self.scaling_ = np.zeros(1), np.ones(1)
        if self.scaling == "standard":
            self.scaling_ = standard_scaling(vectors)
        elif self.scaling == "minmax":
            self.scaling_ = vectors.min(axis=0), np.ptp(vectors, axis=0)
        vectors = rescale(vectors, self.scaling_)
        if self.head == "mlp":
            from ..neural.mlp import fit_mlp

            targets, options = self._training_setup(
                features.corpus, training, mixed_precision=False
            )
            self.layers_, self.history_ = fit_mlp(
                vectors, targets, self.hidden_layer_sizes, self.dropout, options
            )
        else:
            self.layers_ = [fit_logistic(vectors, training.target, training.weights, self.C)]

    def _score(self, features: Tokenized, rows: np.ndarray) -> np.ndarray:
        values = rescale(self._vectors(features, rows), self.scaling_).astype(float)
        for weights, bias in self.layers_[:-1]:
            values = np.maximum(values @ weights + bias, 0)
        weights, bias = self.layers_[-1]
        return per_class(values @ weights + bias, len(self.classes_))
