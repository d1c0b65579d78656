"""A fine-tuned transformer encoder."""

import os
from typing import Any, ClassVar

import numpy as np

from .._params import NONE, Rule, integer
from ._neural import DEFAULT_ENCODER, ENCODER_RULES, NETWORK_RULES, EncoderMixin, NeuralClassifier


class FineTunedBertClassifier(EncoderMixin, NeuralClassifier):
    """Fine-tune any Hugging Face encoder, with a fresh output layer on its mean token vector.

    The table of token vectors stays frozen, and is held once however many models use it.

    Parameters
    ----------
    model : str or path, default="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
        The encoder's name on the Hugging Face Hub, or its folder.
    n_layers : int, default=None
        Keep only this many of its first layers. None keeps them all.
    extra_features : transformer, default=None
        Turns texts into numbers, as `RuleFeatures` does. They are standardised and joined to
        the text's vector before the output layer.
    max_length : int, default=128
        Texts are cut to this many tokens, or to the model's own limit if that is lower.
    epochs : int, default=3
        The most passes over the training rows.
    batch_size : int, default=32
        Rows for each update. They are run in pieces of similar length, so memory hardly
        depends on it.
    learning_rate : float, default=5e-5
        AdamW's peak rate.
    weight_decay : float, default=0.01
        AdamW's decay, on matrices only.
    warmup : float or int, default=0.1
        How long the rate rises: a share of all steps if below 1, else a number of steps.
    schedule : {"linear", "cosine", "constant"}, default="linear"
        How the rate falls afterwards.
    label_smoothing : float, default=0.0
        The share of each label that is spread over all classes.
    class_weight : dict or "balanced", default=None
        A weight for each class.
    max_grad_norm : float or None, default=1.0
        Gradients are clipped to this norm.
    validation_fraction : float, default=0.1
        The share of rows set aside to choose the best epoch, if that makes 20 rows or more.
    patience : int or None, default=2
        Stop after this many epochs without a lower validation loss.
    mixed_precision : bool, default=True
        Train in 16 bits on CUDA, and on processors with native bfloat16. Prediction uses 32.
    device : str, default="auto"
        A torch device. "auto" takes a GPU if there is one.
    random_state : int, RandomState or None, default=0
        Seeds the output layer, dropout, the order of rows and the validation split.
    verbose : bool or "auto", default="auto"
        Show progress. "auto" does so for long work in a terminal or a notebook.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    history_ : list of dict
        For each epoch, its ``loss`` and, with validation rows, its ``validation_loss``.

    Examples
    --------
    >>> from stackensemble import FineTunedBertClassifier, RuleFeatures
    >>> FineTunedBertClassifier(n_layers=4, extra_features=RuleFeatures())
    FineTunedBertClassifier(extra_features=RuleFeatures(), n_layers=4)
    """

    _rules: ClassVar[dict[str, Rule]] = (
        ENCODER_RULES | NETWORK_RULES | {"n_layers": integer(1) | NONE}
    )

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_ENCODER,
        *,
        n_layers: int | None = None,
        extra_features: Any = None,
        max_length: int = 128,
        epochs: int = 3,
        batch_size: int = 32,
        learning_rate: float = 5e-5,
        weight_decay: float = 0.01,
        warmup: float = 0.1,
        schedule: str = "linear",
        label_smoothing: float = 0.0,
        class_weight: Any = None,
        max_grad_norm: float | None = 1.0,
        validation_fraction: float = 0.1,
        patience: int | None = 2,
        mixed_precision: bool = True,
        device: str = "auto",
        random_state: Any = 0,
        verbose: bool | str = "auto",
    ) -> None:
        self.model = model
        self.n_layers = n_layers
        self.extra_features = extra_features
        self.max_length = max_length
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
        self.mixed_precision = mixed_precision
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _fit(self, texts: list[str], codes: np.ndarray, weights: np.ndarray | None) -> None:
        from ..neural.encoder import first_layers, load_encoder
        from ..neural.fine_tuning import fine_tune
        from ..neural.hub import check_depth

        targets, options = self._training_setup(texts, codes, weights)
        encoder = load_encoder(self.model)
        encoder = first_layers(encoder, check_depth(self.n_layers, encoder["depth"]))
        self.encoder_, self.output_layer_, self.history_ = fine_tune(
            encoder, texts, self._fit_extra(texts, codes), targets, self.max_length, options
        )

    def _score_texts(self, texts: list[str]) -> np.ndarray:
        from ..neural.devices import pick_device
        from ..neural.encoder import encode

        device = pick_device(self.device, fitting=False)
        vectors = encode(self.encoder_, texts, self.max_length, device, self.verbose)
        weights, bias = self.output_layer_
        return np.hstack([vectors, self._extra(texts)], dtype=float) @ weights + bias
