"""What the neural members share, none of which needs torch to be imported."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from .._core.base import clone_member, draw_seed, per_class
from .._core.budget import Cut, OutOfTimeError, Status
from .._core.params import (
    BOOLEAN,
    CLASS_WEIGHT,
    NON_NEGATIVE,
    NONE,
    PATH,
    POSITIVE,
    SEED,
    SHARE,
    STRING,
    VERBOSE,
    Rule,
    estimator_with,
    integer,
    one_of,
)
from .._core.splitting import Splitter, stratified_order
from .._core.target import Target
from .._core.validation import chunks
from .._reuse.fingerprint import HasExternalState
from .._reuse.store import Store
from ..features.corpus import Corpus
from ..features.encoded import Computing, Encoded
from ..features.exported import Exported
from ..features.tokenized import Reading, Tokenized
from ..runtime.pooling import Pooling, check_followable, plain_pooling
from .base import TextClassifier
from .training_set import TrainingSet

if TYPE_CHECKING:
    from ..neural.encoder import Encoder
    from ..neural.training import Options, Targets

DEFAULT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
#: An encoder's prior weight in a blend: the least, the extra with few rows, and the rows per
#: class at which that extra has halved.
_LEAST_WEIGHT, _FEW_SHOT_WEIGHT, _ROWS_TO_HALVE = 2, 9, 30
#: Roughly the seconds to start an encoder, or another network: before and after the imports.
_ENCODER_STARTUP, _NETWORK_STARTUP = (10.0, 3.0), (5.0, 1.0)
#: The default C is 1 / width, and more with over so many classes. A tag counts as so many.
_CLASSES_FOR_C, _CLASSES_OF_A_TAG = 5, 20

DEVICE = Rule(
    "'auto', 'cpu', 'cuda', 'cuda:N', 'mps' or 'xpu'",
    lambda value: re.fullmatch(r"auto|cpu|(cuda|mps|xpu)(:\d+)?", str(value)),
)
ENCODER_RULES = {
    "model": Rule("a Hugging Face model's name or folder", PATH.accepts),
    "revision": STRING | NONE,
    "max_length": integer(3),
    "device": DEVICE,
    "verbose": VERBOSE,
}
READING_RULES = ENCODER_RULES | {
    "pooling": one_of("auto", "mean", "cls", "max", "lasttoken"),
    "max_windows": integer(1),
    "prompt": STRING | NONE,
    "mixed_precision": BOOLEAN,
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


_reusable_vectors: ContextVar[dict[Any, np.ndarray]] = ContextVar("reusable_vectors")


@contextmanager
def reusing_vectors() -> Iterator[None]:
    """Within it, a fitted encoder that is asked again for the same texts is not run again."""
    with _reusable_vectors.set({}):
        yield


class EncoderMixin(HasExternalState):
    """For estimators whose ``model`` names files outside their parameters."""

    _stored: ClassVar[tuple[str, ...]] = ("encoder_", "pooling_", "prompt_")

    model: Any
    revision: str | None
    pooling: str
    prompt: str | None
    max_length: int
    max_windows: int
    mixed_precision: bool
    device: str
    verbose: bool | str
    encoder_: Encoder
    pooling_: Pooling
    prompt_: str
    #: The layers whose states are kept apart, because only later ones learn.
    boundary_ = 0
    _uses_all_cores = True
    _chunk_characters = 100_000

    def external_state(self) -> str:
        """Identify the weights that ``model`` names now, so that reuse can tell if they change."""
        return (getattr(self, "encoder_", None) or self._load())["id"]

    def _download(self) -> None:
        from ..neural.encoder import load_encoder

        if not hasattr(self, "encoder_"):
            load_encoder(self.model, self.revision)

    def _load(self) -> Encoder:
        from ..neural.devices import pick_device
        from ..neural.encoder import load_encoder

        pick_device(self.device)
        return load_encoder(self.model, self.revision)

    def _choose_pooling(self, whole: Encoder, depth: int) -> Pooling:
        """A model's own description is of its last layer."""
        if self.pooling == "auto" and depth == whole["depth"]:
            return check_followable(whole["pooling"])
        return plain_pooling("mean" if self.pooling == "auto" else self.pooling)

    def _reading(self, encoder: Encoder) -> Reading:
        prompt = vars(self).get("prompt_", self.prompt)
        prompt = encoder["prompt"] if prompt is None else prompt
        return Reading(prompt, int(self.max_length), int(self.max_windows))

    def _encoded(self, corpus: Corpus, encoder: Encoder, boundary: int = 0) -> Encoded:
        from ..neural.devices import pick_device

        device = pick_device(self.device, fitting=False)
        computing = Computing(device, bool(self.mixed_precision), self.verbose)
        return Encoded(corpus, encoder, self._reading(encoder), computing, boundary)

    def _read(self, corpus: Corpus) -> Tokenized:
        if "graph" in self.encoder_:
            return Exported(corpus, self.encoder_, self._reading(self.encoder_))
        return self._encoded(corpus, self.encoder_, self.boundary_)

    def _forms_for_inference(self) -> list[dict[str, Any]]:
        return self._exported_forms([])

    def _exported_forms(self, others: list[tuple[Encoder, Pooling]]) -> list[dict[str, Any]]:
        """The `others` become the later outputs of the same graph."""
        from ..neural.exporting import export_encoders
        from ..runtime.tokenizing import prompt_length

        parts = [(self.encoder_, self.pooling_), *others]
        n_prompt = prompt_length(self.encoder_["tokenizer"], self.prompt_)
        exported = export_encoders(parts, self.boundary_, n_prompt, int(self.max_length))
        return [{"encoder_": encoder} for encoder in exported]

    @property
    def _is_tuned(self) -> bool:
        """Whether the encoder is this fit's own, so that its vectors are not worth caching."""
        return False

    @property
    def _tunes_text_vectors(self) -> bool:
        """Whether `_text_vectors` have learnt from the labels."""
        return self._is_tuned

    def _vectors(self, features: Tokenized, rows: np.ndarray) -> np.ndarray:
        """Shape (n_rows, width)."""
        return self._vectors_of(self.encoder_, self.pooling_, features, rows, not self._is_tuned)

    def _general_vectors(self, features: Tokenized, rows: np.ndarray) -> np.ndarray:
        """Those that best show what a text means, for uses other than its own classes."""
        return self._vectors(features, rows)

    def _vectors_of(
        self,
        encoder: Encoder,
        pooling: Pooling,
        features: Tokenized,
        rows: np.ndarray,
        frozen: bool,
    ) -> np.ndarray:
        if (known := _reusable_vectors.get(None)) is None:
            return features.vectors(rows, encoder, pooling, frozen=frozen)
        key = id(self), id(encoder), features.corpus.digest, rows.tobytes()
        if key not in known:
            known[key] = features.vectors(rows, encoder, pooling, frozen=frozen)
        return known[key]

    def _text_vectors(self, whole: Corpus, store: Store) -> np.ndarray:
        """The `_general_vectors` of any texts, in shape (n_texts, width)."""
        parts = (np.arange(c.start, c.stop) for c in chunks(whole.texts, self._chunk_characters))
        read = ((self._read(whole.take(rows, store)), rows - rows[0]) for rows in parts)
        return np.concatenate([self._general_vectors(*part) for part in read])

    def _letters_a_token(self, texts: list[str]) -> np.ndarray:
        from ..runtime.tokenizing import letters_a_token

        return letters_a_token(self.encoder_["tokenizer"], texts)

    def _prior_weight(self, rows_per_class: float) -> float:
        """With few rows, what it learnt in pre-training outweighs all the n-gram members."""
        return _LEAST_WEIGHT + _FEW_SHOT_WEIGHT * _ROWS_TO_HALVE / (rows_per_class + _ROWS_TO_HALVE)

    def _startup_seconds(self) -> float:
        return _ENCODER_STARTUP["transformers.modeling_utils" in sys.modules]


class NeuralClassifier(TextClassifier):
    _stored: ClassVar[tuple[str, ...]] = ("history_", "extra_features_", "extra_scaling_")

    history_: list[dict[str, float]]
    extra_features: Any
    random_state: Any
    _uses_all_cores = True

    def _startup_seconds(self) -> float:
        return _NETWORK_STARTUP["transformers" in sys.modules]

    def _training_setup(
        self, corpus: Corpus, training: TrainingSet, **options: Any
    ) -> tuple[Targets, Options]:
        from ..neural.training import Options, Targets

        target, seed = training.target, draw_seed(self.random_state)
        splitter = Splitter(target.strata(), training.evidence(corpus), seed)
        params = vars(self) | options | {"budget": training.budget, "on_cut": training.on_cut}
        return Targets(target, training.weights, splitter), Options.from_params(params)

    def _rows_in_time(self, training: TrainingSet, prepare: Any, share: float) -> TrainingSet:
        """Call `prepare` on as many training rows as a share of the budget allows. Give those."""
        if training.budget.is_endless:  # The order of the rows would change the rounding.
            prepare(training.rows)
            return training
        order, n_done = stratified_order(training.target.strata(), 0), 0
        for places in training.budget.share(share).batches(order):
            prepare(training.rows[places])
            n_done += len(places)
        part = training.take(np.sort(order[:n_done]))
        if not n_done or not (part.target.multilabel or part.target.counts().all()):
            raise OutOfTimeError
        if n_done < len(order):
            training.on_cut(Cut(n_done, len(order), "rows", Status.PARTIAL))
        return part

    def _fit_extra(self, corpus: Corpus, training: TrainingSet) -> np.ndarray:
        self.extra_features_, texts = None, corpus.take(training.rows).texts
        if self.extra_features is not None:
            labels = training.target.to_sklearn()
            self.extra_features_ = clone_member(self.extra_features).fit(texts, labels)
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


def fit_logistic(
    vectors: np.ndarray, target: Target, weights: np.ndarray, C: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """The (weights, bias) of logistic regression, with a column for each class or tag.

    `vectors` has shape (n_rows, width), and `weights` is `TrainingSet.weights`.
    """

    def fit(labels: np.ndarray, row_weights: np.ndarray, n_classes: int) -> np.ndarray:
        if (labels == labels[0]).all():  # A tag that all or none of these rows have.
            bias = np.log(len(labels) + 1) * (2 * labels[0] - 1)
            return np.append(np.zeros(vectors.shape[1]), bias)[:, None]
        strength = C or max(1, n_classes / _CLASSES_FOR_C) / vectors.shape[1]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes is greater")
            model = LogisticRegression(alpha=1 / strength, max_iter=2000)
            model.fit(vectors, labels, row_weights)
        return np.vstack([model.coef_.T, model.intercept_])

    with threadpool_limits(1):  # So that the result is the same in any worker.
        if target.multilabel:
            cells = zip(target.values.T.astype(int), weights.T, strict=True)
            layer = np.hstack([fit(has_tag, own, _CLASSES_OF_A_TAG) for has_tag, own in cells])
        else:
            layer = per_class(fit(target.values, weights[:, 0], target.n_classes), target.n_classes)
    return layer[:-1], layer[-1]


def standard_scaling(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (offset, width) of each column that gives it mean 0 and variance 1."""
    return values.mean(axis=0), values.std(axis=0)


def rescale(values: np.ndarray, scaling: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    offset, width = scaling
    return ((values - offset) / np.where(width > 1e-6, width, 1)).astype(np.float32)
