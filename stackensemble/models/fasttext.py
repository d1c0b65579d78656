"""Supervised fastText."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any, ClassVar

import numpy as np

from .._base import decision_values, per_class
from .._params import BOOLEAN, CLASS_WEIGHT, NONE, PATH, POSITIVE, Rule, integer, one_of
from ..text._patterns import split_marks
from . import _fasttext_library as library
from ._search import SEARCH_RULES, SearchingClassifier, Settings, UnusableSettingsError, pick
from ._subwords import defuse, mean_rows
from ._vec_files import checked_vectors

_SPACE: dict[str, tuple[Any, ...]] = {
    "epoch": (2, 3, 5, 8, 12, 20, 35, 60),
    "lr": (0.05, 0.1, 0.2, 0.35, 0.6, 1.0, 2.0),
    "dim": (8, 16, 32, 64),
    "wordNgrams": (1, 2, 3, 4),
    "minn": (1, 2, 3),
    "maxn": (0, 3, 4, 5, 6),
    "bucket": (50_000, 100_000, 250_000, 500_000, 1_000_000, 2_000_000),
}
# A text's vector is the mean of its rows, so one with few rows takes huge steps: a handful of
# empty texts ruins the model. Short texts are filled out with the end of these nonsense words.
_FILLER = " ¤a¦ ¤b¦ ¤c¦ ¤d¦"
# Most weights are tiny, so the levels of a quantised one are spaced as cubes.
_LEVELS = np.linspace(-1, 1, 255, dtype=np.float32) ** 3


class FastTextClassifier(SearchingClassifier):
    """Supervised fastText, with defaults that follow the size of the data.

    It is trained by the fastText library, on one thread so that results repeat. Sample weights
    are applied by repeating rows in proportion.

    Parameters
    ----------
    epoch : int, default=None
        Passes over the rows. None makes about 10,000 updates (more with many classes), within
        2 to 100 passes.
    lr : float, default=None
        The learning rate. None falls from 2 to 0.3 as the updates grow in number, and is
        halved for as long as training diverges.
    dim : int, default=None
        The size of the vectors. None is that of ``pretrainedVectors``; or 16, or 32 with over
        16 classes.
    wordNgrams : int, default=2
        The longest run of words with a vector of its own.
    minn, maxn : int, default=3 and 5
        The lengths of subwords. ``maxn=0`` uses none.
    minCount : int, default=1
        The fewest times that a word must occur to have a vector of its own.
    bucket : int, default=None
        Hash buckets for subwords and runs of words. None sizes them to the corpus.
    loss : {"softmax", "ova"}, default="softmax"
        fastText's loss. Probabilities sum to 1 with either.
    pretrainedVectors : path, default=None
        A ``.vec`` text file of word vectors to start from.
    preprocess : bool, default=True
        Lower the case, and set punctuation, emoji and Chinese and Japanese characters apart.
    quantize : bool, default=False
        Store about a quarter as much: a byte for each weight, and the most telling words only.
    max_memory_mb : float, default=2048
        The most memory that the vectors may take in training. A search skips larger settings.
    class_weight : dict or "balanced", default=None
        A weight for each class.
    n_trials : int, default=0
        Settings to try: the given ones, then random ones for half of the trials, then steps
        from the best so far. They cover epoch, lr, dim, wordNgrams, minn, maxn and bucket.
    scoring, time_limit, random_state, verbose
        As in `MicroTCClassifier`.
    cv : int or float, default=0.2
        The search's number of folds, or its share of rows to hold out.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    trials_, best_params_, best_score_
        As in `MicroTCClassifier`.

    Examples
    --------
    >>> from stackensemble import FastTextClassifier
    >>> from stackensemble.datasets import load_sample_reviews
    >>> model = FastTextClassifier().fit(*load_sample_reviews(target="type", return_X_y=True))
    >>> model.predict(["La comida y el mesero, delicious tacos"]).tolist()
    ['Restaurant']
    """

    _rules: ClassVar[dict[str, Rule]] = {
        **library.RULES,
        **SEARCH_RULES,
        "lr": POSITIVE | NONE,
        "dim": integer(1) | NONE,
        "wordNgrams": integer(1),
        "loss": one_of("softmax", "ova"),
        "pretrainedVectors": PATH | NONE,
        "preprocess": BOOLEAN,
        "quantize": BOOLEAN,
        "max_memory_mb": POSITIVE,
        "class_weight": CLASS_WEIGHT,
    }

    def __init__(
        self,
        *,
        epoch: int | None = None,
        lr: float | None = None,
        dim: int | None = None,
        wordNgrams: int = 2,
        minn: int = 3,
        maxn: int = 5,
        minCount: int = 1,
        bucket: int | None = None,
        loss: str = "softmax",
        pretrainedVectors: str | os.PathLike[str] | None = None,
        preprocess: bool = True,
        quantize: bool = False,
        max_memory_mb: float = 2048,
        class_weight: Any = None,
        n_trials: int = 0,
        scoring: Any = "f1_macro",
        cv: float = 0.2,
        time_limit: float | None = None,
        random_state: Any = 0,
        verbose: bool | str = "auto",
    ) -> None:
        self.epoch = epoch
        self.lr = lr
        self.dim = dim
        self.wordNgrams = wordNgrams
        self.minn = minn
        self.maxn = maxn
        self.minCount = minCount
        self.bucket = bucket
        self.loss = loss
        self.pretrainedVectors = pretrainedVectors
        self.preprocess = preprocess
        self.quantize = quantize
        self.max_memory_mb = max_memory_mb
        self.class_weight = class_weight
        self.n_trials = n_trials
        self.scoring = scoring
        self.cv = cv
        self.time_limit = time_limit
        self.random_state = random_state
        self.verbose = verbose

    def _settings(self) -> Settings:
        return {name: getattr(self, name) for name in (*_SPACE, "preprocess")}

    def _prepare(self, texts: list[str], settings: Settings, *, remember: bool = False) -> Any:
        if settings["preprocess"]:
            texts = [split_marks(text.lower()) for text in texts]
        return np.array([f"{defuse(text)} {_FILLER[len(text) :]}" for text in texts], dtype=object)

    def _learn(self, inputs: Any, codes: np.ndarray, weights: Any, settings: Settings) -> Any:
        n_classes = codes.max() + 1
        rows = _training_order(codes, weights, settings["seed"])
        lines = [
            f"__label__{code} {text}"
            for code, text in zip(codes[rows].tolist(), inputs[rows], strict=True)
        ]
        updates = 10_000 * math.sqrt(max(1, n_classes / 5))
        epoch = settings["epoch"] or int(np.clip(round(updates / len(rows)), 2, 100))
        arguments = {name: settings[name] for name in (*_SPACE, "seed")} | {
            "epoch": epoch,
            "bucket": settings["bucket"] or library.bucket_count(inputs, most=1_000_000),
            "dim": settings["dim"] or (16 if n_classes <= 16 else 32),
            "minCount": min(self.minCount, len(lines)),  # So the vocabulary is never empty.
            "loss": self.loss,
        }
        with ExitStack() as files:
            if self.pretrainedVectors is not None:
                arguments["dim"], vectors = checked_vectors(self.pretrainedVectors)
                if self.dim not in (None, arguments["dim"]):
                    raise ValueError(
                        f"'dim' must be None or {arguments['dim']}, as in the vectors."
                    )
                arguments["pretrainedVectors"] = files.enter_context(library.text_file(vectors))
            self._check_memory(inputs, arguments)
            # What is learnt goes by the rate times the updates, so more of them need less of it.
            rate = float(np.clip(2.5 * updates / (epoch * len(rows)), 0.3, 2))
            rates = [settings["lr"]] if settings["lr"] else [rate / 2**i for i in range(6)]
            model = _compact(_train_stably(lines, arguments, rates))
        return _quantized(model) if self.quantize else model

    def _check_memory(self, texts: Any, arguments: Settings) -> None:
        hashes = arguments["maxn"] > 0 or arguments["wordNgrams"] > 1
        n_rows = arguments["bucket"] * hashes + len({w for text in texts for w in text.split()})
        megabytes = 2 * n_rows * arguments["dim"] * 4 / 2**20  # The library's matrix, and a copy.
        if megabytes > self.max_memory_mb:
            raise UnusableSettingsError(
                f"These settings need {megabytes:,.0f} MB, and 'max_memory_mb' is "
                f"{self.max_memory_mb}. Raise it, or lower 'dim' or 'bucket'."
            )

    def _apply(self, model: Any, inputs: Any) -> np.ndarray:
        def fetch(rows: np.ndarray) -> np.ndarray:
            values = model["table"].take(rows, axis=0)
            return values if model["scale"] is None else _LEVELS[values] * model["scale"]

        means = mean_rows(inputs, model["layout"], fetch)
        return per_class(means) if model["outputs"] is None else means @ model["outputs"]

    def _draw(self, generator: np.random.Generator) -> Settings:
        return {name: pick(values, generator) for name, values in self._space().items()}

    def _neighbours(self, point: Settings) -> Iterator[Settings]:
        for name, values in self._space().items():
            if point[name] in values:
                place = values.index(point[name])
                values = values[max(place - 1, 0) : place + 2]
            yield from ({name: value} for value in values)

    def _space(self) -> dict[str, tuple[Any, ...]]:
        fixed = () if self.pretrainedVectors is None else ("dim",)
        return {name: values for name, values in _SPACE.items() if name not in fixed}


def _training_order(codes: np.ndarray, weights: np.ndarray | None, seed: int) -> np.ndarray:
    """Shuffled rows, since fastText never shuffles; with weights, repeated in proportion."""
    generator = np.random.default_rng(seed)
    rows = generator.permutation(len(codes))
    if weights is None:
        return rows
    # Evenly spaced draws along the running total give each row its share, to within one.
    draws = (np.arange(len(rows)) + 0.5) * weights.mean()
    drawn = rows[weights[rows].cumsum().searchsorted(draws)]
    one_of_each = np.unique(codes, return_index=True)[1]
    unseen = one_of_each[~np.isin(codes[one_of_each], codes[drawn])]
    return generator.permutation(np.concatenate([drawn, unseen]))


def _train_stably(lines: list[str], arguments: Settings, rates: list[float]) -> library.Trained:
    """Train at the first of the rates that does not diverge."""
    *risky, last = rates
    for rate in risky:
        with suppress(UnusableSettingsError):
            return library.train(lines, supervised=True, **arguments | {"lr": rate})
    return library.train(lines, supervised=True, **arguments | {"lr": last})


def _compact(trained: library.Trained) -> dict[str, Any]:
    """The model is linear, so with few classes each row can hold its class scores directly."""
    model = {"layout": trained.layout, "scale": None}
    outputs = trained.outputs.T
    if outputs.shape[1] > max(2, outputs.shape[0]):
        return model | {"table": trained.inputs, "outputs": outputs}
    outputs = decision_values(outputs).reshape(len(outputs), -1)
    return model | {"table": np.einsum("rd,dk->rk", trained.inputs, outputs), "outputs": None}


def _quantized(model: dict[str, Any]) -> dict[str, Any]:
    words, table = model["layout"]["keys"], model["table"]
    strength = np.linalg.norm(table[: len(words)], axis=1)
    kept = np.sort(np.argsort(-strength, kind="stable")[: max(500, len(words) // 5)])
    table = np.concatenate([table[kept], table[len(words) :]])
    scale = np.abs(table).max() or np.float32(1)
    return model | {
        "layout": model["layout"] | {"keys": words[kept]},
        "table": np.rint(127 * (np.cbrt(table / scale) + 1)).astype(np.uint8),
        "scale": float(scale),
    }
