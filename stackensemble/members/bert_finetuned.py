"""A fine-tuned transformer encoder."""

import math
import os
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from .._core.base import draw_seed
from .._core.budget import Cut
from .._core.params import BOOLEAN, NONE, POSITIVE, Rule, integer, one_of
from .._core.splitting import stratified_order
from ..features.corpus import Corpus
from ..features.encoded import Encoded
from ..features.tokenized import Tokenized
from ..text.tidying import tidy
from ._class_names import DESCRIPTIONS, ClassNames, check_descriptions, phrases_for
from ._neural import (
    DEFAULT_ENCODER,
    NETWORK_RULES,
    READING_RULES,
    EncoderMixin,
    NeuralClassifier,
    fit_logistic,
)
from .training_set import TrainingSet

if TYPE_CHECKING:
    import torch

    from ..neural.encoder import Encoder
    from ..neural.fine_tuning import Head
    from ..neural.network import Network

#: Below this many rows, tuning makes the logits too confident. They are then rescaled to those of
#: the frozen head, on so many rows.
_FEW_ROWS, _ROWS_TO_RESCALE = 1_000, 64
#: The head starts from this many rows per class: at least `_FEW_ROWS`, and at most so many in all.
_HEAD_ROWS_PER_CLASS, _MOST_HEAD_ROWS = 30, 5_000
#: Each dimension's variance is shrunk towards the mean variance, which counts for so many rows.
_PRIOR_ROWS_OF_VARIANCE = 10
#: The frozen encoder's last layer starts with this weight, which falls to 0 at so many rows per
#: class. From there, it and the class names add nothing.
_WEIGHT_OF_LAST_LAYER, _MOST_ROWS_PER_CLASS = 0.5, 48

#: The default epochs for the top layers. All layers get one more, and so do this many classes.
_EPOCHS, _MANY_CLASSES = 2, 20
#: On few rows there are more epochs, to make this many updates.
_FEWEST_STEPS_OF_TOP_LAYERS, _FEWEST_STEPS_OF_ALL_LAYERS = 16, 40
#: With epochs="quick", the updates that make one epoch enough, and the tokens that it then skips.
_STEPS_FOR_ONE_EPOCH, _TOKEN_DROPOUT = 150, 0.3
#: The default peak learning rates. That of the top layers is divided by their number, or by two,
#: and falls for a model over so wide.
_RATE_OF_ALL_LAYERS, _RATE_OF_TOP_LAYERS, _RATE_OF_HEAD, _SMALL_WIDTH = 5e-5, 9e-4, 1e-3, 384

#: Under a time limit, each step's share of the time that is left. The frozen layers cost about as
#: much as an epoch; with few rows there are more epochs.
_TIME_FOR_FROZEN_LAYERS, _TIME_FOR_FEW_ROWS, _TIME_FOR_HEAD, _TIME_FOR_LAST_LAYER = (
    0.4,
    0.3,
    0.2,
    0.25,
)


class FineTunedBertClassifier(EncoderMixin, NeuralClassifier):
    """Fine-tune any Hugging Face encoder, or only its top layers, under a linear output layer.

    The table of token vectors stays frozen, and is held once however many models use it. By
    default the output layer starts as logistic regression on the frozen encoder, so a handful of
    rows is enough.

    Parameters
    ----------
    model : str or path, default="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
        The encoder's name on the Hugging Face Hub, or its folder.
    n_layers : int, default=None
        Keep only this many of its first layers. None keeps them all.
    trainable_layers : int, default=None
        How many of the top layers learn, without dropout. The others run once for each text,
        whatever the epochs, folds and candidates. None trains all, with dropout.
    descriptions : "labels", dict or None, default=None
        Below 48 rows a class, also consult the last layer of the whole frozen encoder: through
        logistic regression, and through what the classes mean, if the rows agree with it.
        "labels" reads the labels as words. A dict gives some labels a phrase, or a list of them.
    pooling, prompt, revision
        As in `BertEmbedder`, except that a model's dense layers are left out.
    quantize : bool, default=False
        Keep the table of token vectors in a byte for each weight, which more than halves a
        multilingual model.
    extra_features : transformer, default=None
        Turns texts into numbers, as `RuleFeatures` does. They are standardised and joined to
        the text's vector before the output layer.
    max_length : int, default=128
        The tokens in one window of a text, or the model's own limit if that is lower.
    max_windows : int, default=4
        A longer text is read in up to this many windows, spread over all of it, and their
        vectors are averaged. 1 reads only its start.
    epochs : int or "quick", default=None
        The most passes over the training rows. None is 2 with ``trainable_layers`` and 3
        without, one more with over 20 classes, and more on very few rows. "quick" is 2, or 1 if
        that makes 150 updates. That one pass also takes two shortcuts: ``trainable_layers`` skip
        30% of the tokens, and the mean is taken before the last feed-forward block.
    batch_size : int, default=32
        Rows for each update. They are run in pieces of similar length, so memory hardly
        depends on it.
    learning_rate : float, default=None
        AdamW's peak rate, with an output layer that starts at random. None starts it from the
        frozen encoder, and suits the rate to the model's width and the layers that learn.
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
        Compute in 16 bits on CUDA and on processors with native bfloat16, if the model allows.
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

    _stored = ("boundary_", "output_layer_", "whole_encoder_", "names_")
    _is_costly = True
    _rules: ClassVar[dict[str, Rule]] = (
        READING_RULES
        | NETWORK_RULES
        | dict.fromkeys(["n_layers", "trainable_layers"], integer(1) | NONE)
        | {"epochs": integer(1) | one_of("quick") | NONE}
        | {"learning_rate": POSITIVE | NONE, "descriptions": DESCRIPTIONS, "quantize": BOOLEAN}
    )

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_ENCODER,
        *,
        n_layers: int | None = None,
        trainable_layers: int | None = None,
        descriptions: Any = None,
        pooling: str = "auto",
        prompt: str | None = None,
        revision: str | None = None,
        quantize: bool = False,
        extra_features: Any = None,
        max_length: int = 128,
        max_windows: int = 4,
        epochs: int | str | None = None,
        batch_size: int = 32,
        learning_rate: float | None = None,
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
        self.trainable_layers = trainable_layers
        self.descriptions = descriptions
        self.pooling = pooling
        self.prompt = prompt
        self.revision = revision
        self.quantize = quantize
        self.extra_features = extra_features
        self.max_length = max_length
        self.max_windows = max_windows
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

    def _check_classes(self, classes: np.ndarray) -> None:
        super()._check_classes(classes)
        check_descriptions(self.descriptions, classes)

    def _load(self) -> Encoder:
        whole = super()._load()
        from ..neural.encoder import quantized

        return quantized(whole) if self.quantize else whole

    def _featurise(self, corpus: Corpus) -> Encoded:
        whole = self._load()
        from ..neural.encoder import first_layers
        from ..neural.hub import check_depth

        encoder = first_layers(whole, check_depth(self.n_layers, whole["depth"]))
        encoded = self._encoded(corpus, encoder, self._first_trained(encoder) or 0)
        encoded.warn_of_cut_texts()
        return encoded

    def _first_trained(self, encoder: Encoder) -> int | None:
        return self.trainable_layers and max(0, int(encoder["depth"] - self.trainable_layers))

    def _learn(self, features: Encoded, training: TrainingSet) -> None:
        from ..neural.fine_tuning import unstandardised

        whole, base = self._load(), features.encoder
        self.encoder_, self.boundary_ = base, features.boundary
        self.prompt_ = features.reading.prompt
        self.pooling_ = self._choose_pooling(whole, base["depth"]) | {"steps": []}
        if self._is_one_pass(training):
            self.pooling_ = features.pooled_early(self.pooling_)
        is_few = training.full_size < _FEW_ROWS and self.learning_rate is None
        if features.boundary:
            share = _TIME_FOR_FEW_ROWS if is_few else _TIME_FOR_FROZEN_LAYERS
            training = self._rows_in_time(
                training, lambda rows: features.states(rows, base, features.boundary), share
            )
        extra = self._fit_extra(features.corpus, training)
        head = self._initial_head(features, training, extra)
        self.output_layer_, self.history_ = unstandardised(head), []
        self._consult_whole_encoder(features, training, whole)
        self._tune(features, training, extra, head)
        if is_few and not training.budget.is_spent:
            rows = training.rows[stratified_order(training.target.strata(), 0)[:_ROWS_TO_RESCALE]]
            weights, bias = self.output_layer_
            pooled = slice(len(weights) - extra.shape[1])
            frozen = features.vectors(rows, base, self.pooling_) @ unstandardised(head)[0][pooled]
            tuned = self._vectors(features, rows) @ weights[pooled]
            factor = min(1, _spread(frozen) / max(_spread(tuned), 1e-9)) or 1
            self.output_layer_ = weights * factor, bias * factor

    def _initial_head(self, features: Encoded, training: TrainingSet, extra: np.ndarray) -> Head:
        """The output layer to start from. `extra` has shape (n_rows, n_extra_features)."""
        from ..neural.fine_tuning import Head

        k, order = training.target.n_classes, stratified_order(training.target.strata(), 0)

        def inputs(places: np.ndarray) -> np.ndarray:
            vectors = features.vectors(training.rows[places], self.encoder_, self.pooling_)
            return np.hstack([vectors, extra[places]])

        if self.learning_rate is not None:
            width = inputs(order[:1]).shape[1]
            draws = np.random.default_rng(draw_seed(self.random_state)).uniform(-1, 1, (width, k))
            return Head((draws / width**0.5, np.zeros(k)), np.zeros(width), np.ones(width))
        order = order[: max(_FEW_ROWS, min(_HEAD_ROWS_PER_CLASS * k, _MOST_HEAD_ROWS))]
        n_done = sum(
            len(inputs(part)) for part in training.budget.share(_TIME_FOR_HEAD).batches(order)
        )
        if n_done < len(order):
            training.on_cut(Cut(n_done, len(order), "texts for the head"))
        order = order[: max(n_done, 2 if training.target.multilabel else k)]
        return self._logistic_head(inputs(order), training.take(order))

    def _logistic_head(self, vectors: np.ndarray, training: TrainingSet) -> Head:
        """Logistic regression on standardised `vectors`, of shape (n_rows, width)."""
        from ..neural.fine_tuning import Head

        offset, variance, n = vectors.mean(axis=0), vectors.var(axis=0), len(vectors)
        prior = _PRIOR_ROWS_OF_VARIANCE
        width = np.sqrt(np.maximum((n * variance + prior * variance.mean()) / (n + prior), 1e-12))
        layer = fit_logistic((vectors - offset) / width, training.target, training.weights, None)
        return Head(layer, offset, width)

    def _consult_whole_encoder(
        self, features: Encoded, training: TrainingSet, whole: Encoder
    ) -> None:
        """For few-shot learning, add a head on the frozen last layer, and use the class names."""
        from ..neural.fine_tuning import unstandardised

        self.whole_encoder_, self.names_ = None, None
        rows_per_class = training.full_size / len(self.classes_)
        if not self.descriptions or rows_per_class >= _MOST_ROWS_PER_CLASS:
            return
        pooling = self._choose_pooling(whole, whole["depth"])
        order = stratified_order(training.target.strata(), 0)
        pieces = training.budget.share(_TIME_FOR_LAST_LAYER).batches(training.rows[order])
        found = [features.vectors(rows, whole, pooling) for rows in pieces]
        if (n_done := sum(map(len, found))) < len(order):
            training.on_cut(Cut(n_done, len(order), "texts for the last layer"))
        if n_done < min(len(order), len(self.classes_)):
            return
        vectors, part = np.concatenate(found), training.take(order[:n_done])
        share = _WEIGHT_OF_LAST_LAYER * (1 - rows_per_class / _MOST_ROWS_PER_CLASS)
        layer = unstandardised(self._logistic_head(vectors, part))
        self.whole_encoder_ = whole, pooling, layer, share

        def embed(texts: list[str]) -> np.ndarray:
            encoded = self._encoded(Corpus(list(map(tidy, texts)), features.corpus.store), whole)
            return encoded.vectors(np.arange(len(texts)), whole, pooling)

        if sum(map(bool, phrases := phrases_for(self.descriptions, self.classes_))) > 1:
            self.names_ = ClassNames.fit(phrases, embed, vectors, part.target, rows_per_class)

    def _tune(
        self, features: Encoded, training: TrainingSet, extra: np.ndarray, head: Head
    ) -> None:
        """Train the layers and the head. `extra` has shape (n_rows, n_extra_features)."""
        from ..neural.fine_tuning import fine_tune

        base, rows, first = features.encoder, training.rows, self._first_trained(features.encoder)
        options: dict[str, Any] = {"epochs": self._n_epochs(training)}
        if self.learning_rate is None:
            rate = _RATE_OF_TOP_LAYERS / max(2, base["depth"] - (first or 0))
            rate *= min(1, _SMALL_WIDTH / base["width"])
            options["learning_rate"] = _RATE_OF_ALL_LAYERS if first is None else rate
            options["head_rate"] = _RATE_OF_HEAD
        source = features.states(rows, base, features.boundary) if features.boundary else None

        def pooled(network: Network, places: np.ndarray, is_learning: bool) -> torch.Tensor:
            dropout = _TOKEN_DROPOUT if is_learning and self._is_one_pass(training) else 0
            return features.pooled(network, rows[places], self.pooling_, source, dropout)

        self.encoder_, self.output_layer_, self.history_ = fine_tune(
            base,
            first,
            pooled,
            features.lengths(rows),
            extra,
            head,
            *self._training_setup(features.corpus, training, **options),
        )

    def _is_one_pass(self, training: TrainingSet) -> bool:
        return (
            self.epochs == "quick" and training.full_size / self.batch_size >= _STEPS_FOR_ONE_EPOCH
        )

    def _n_epochs(self, training: TrainingSet) -> int:
        if self.epochs not in (None, "quick"):
            return int(self.epochs)
        if self._is_one_pass(training):
            return 1
        steps = math.ceil(training.full_size / self.batch_size)
        is_whole = self.trainable_layers is None
        has_many_classes = len(self.classes_) > _MANY_CLASSES and not self._multilabel
        extra = 0 if self.epochs == "quick" else is_whole + has_many_classes
        fewest = _FEWEST_STEPS_OF_ALL_LAYERS if is_whole else _FEWEST_STEPS_OF_TOP_LAYERS
        return max(_EPOCHS + extra, round(fewest / steps))

    def _forms_for_inference(self) -> list[dict[str, Any]]:
        if self.whole_encoder_ is None:
            return self._exported_forms([])
        whole, pooling, *head = self.whole_encoder_
        second_output = {"whole_encoder_": ({"output": 1}, pooling, *head)}
        return [form | second_output for form in self._exported_forms([(whole, pooling)])]

    @property
    def _is_tuned(self) -> bool:
        return bool(self.history_)

    @property
    def _tunes_text_vectors(self) -> bool:
        return self._is_tuned and self.whole_encoder_ is None

    def _general_vectors(self, features: Tokenized, rows: np.ndarray) -> np.ndarray:
        if self.whole_encoder_ is None:
            return self._vectors(features, rows)
        whole, pooling, *_ = self.whole_encoder_
        return self._vectors_of(whole, pooling, features, rows, frozen=True)

    def _score(self, features: Tokenized, rows: np.ndarray) -> np.ndarray:
        inputs = [self._vectors(features, rows), self._extra(features.corpus.take(rows).texts)]
        weights, bias = self.output_layer_
        logits = np.hstack(inputs, dtype=float) @ weights + bias
        if self.whole_encoder_ is None:
            return logits
        *_, (weights, bias), share = self.whole_encoder_
        vectors = self._general_vectors(features, rows)
        logits += share * (vectors @ weights + bias - logits)
        return logits if self.names_ is None else logits + self.names_.logits(vectors)


def _spread(logits: np.ndarray) -> float:
    """How much each class's logit varies over the rows. `logits` has shape (n_rows, n_classes)."""
    return float(np.sqrt(logits.var(axis=0).mean()))
