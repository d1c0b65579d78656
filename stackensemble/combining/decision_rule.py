"""Per-class offsets that make the largest score the best choice under a metric."""

from collections.abc import Callable

import numpy as np
from scipy import special

from .._core.scoring import Metric
from .._core.target import Target

#: With fewer rows, there are no offsets.
_FEWEST_ROWS = 20
#: Each class gets an offset of its own only with so few classes, and so many rows for each.
_MOST_CLASSES_TO_TUNE_SINGLY, _ROWS_PER_CLASS_TO_TUNE_SINGLY = 20, 30
#: In logits: the width of the soft boundary between classes, and the largest offset.
_TEMPERATURE, _LARGEST_OFFSET = 0.15, 6.0
#: The hill climb's step sizes, and the gain in the metric that a step must bring.
_STEPS, _LEAST_GAIN = (0.8, 0.4, 0.2, 0.1), 1e-5
#: The starts that are tried: shares of the class imbalance to undo, and offsets for all tags.
_IMBALANCE_STARTS, _TAG_STARTS = np.linspace(0.1, 1.2, 12), (1.0, 2.0, 3.0)
#: How far from a cliff the rule stays, in logits: about the sampling error of a threshold.
_CLIFF_MARGIN = 0.5
#: Tags are tuned on a sample of at most this many cells, of rows by tags.
_MOST_CELLS = 400_000
#: A tag's F1 threshold: its lower bound, its start, and the iterations that it takes to settle.
_LOWEST_THRESHOLD, _FIRST_THRESHOLD, _THRESHOLD_ITERATIONS = 0.02, 0.1, 10
#: Classes of one row are lifted only if the false alarms would be at most one row in this many.
_ROWS_PER_FALSE_ALARM = 10
#: A class is new if it has at most so many texts, and the median class so many times more.
_MOST_TEXTS_OF_A_NEW_CLASS, _LEAST_RATIO_TO_A_NEW_CLASS = 5, 20
#: The right answers that new classes may take from the others: as a part of their own share of
#: the classes, and at most.
_COST_OF_A_NEW_CLASS, _MOST_COST_OF_NEW_CLASSES = 0.1, 0.007
#: They are lifted only if that finds this share of their held-out rows. A stray label is not found.
_LEAST_RECALL_OF_NEW_CLASSES = 0.2


def fit_offsets(
    logits: np.ndarray, target: Target, weights: np.ndarray, metric: Metric
) -> np.ndarray:
    """Climb a smoothed curve of the metric, whose raw form has a false peak at every few rows.

    Two things smooth it. A row near a boundary counts partly for both sides. And its truth is
    half its label and half its predicted probabilities, which steadies the rare classes.

    `logits` has shape (n_rows, n_classes), `weights` (n_rows,) and the result (n_classes,). The
    functions below take the same.
    """
    if np.count_nonzero(weights) < _FEWEST_ROWS or not metric.needs_only_labels:
        return np.zeros(target.n_classes)
    fit = _fit_thresholds if target.multilabel else _fit_class_offsets
    return fit(logits, target, weights, metric)


class _Climber:
    def __init__(self, value: Callable[[np.ndarray], float], n_classes: int) -> None:
        self.value, self.best = value, np.zeros(n_classes)
        self.best_value = value(self.best)

    def improves(self, offsets: np.ndarray) -> bool:
        if np.abs(offsets).max() > _LARGEST_OFFSET:
            return False
        if better := (value := self.value(offsets)) > self.best_value + _LEAST_GAIN:
            self.best, self.best_value = offsets, value
        return better

    def climb(self, directions: np.ndarray) -> None:
        for step in _STEPS:
            for move in step * directions:
                while self.improves(self.best + move) or self.improves(self.best - move):
                    pass

    def keep_from_cliffs(self, directions: np.ndarray) -> None:
        """For scorers with a cliff, such as "the recall if the precision is 0.9, or else 0".

        A climb never leaves the flat ground below a cliff. Or it ends at the very edge, where new
        rows would fall half of the time. So take the best of a running mean along the whole line.
        """
        is_stuck = not self.best.any()
        for direction in directions:
            nearby = [self.value(self.best + _CLIFF_MARGIN * s * direction) for s in (-1, 1)]
            is_flat = is_stuck and nearby == [self.best_value] * 2
            if is_flat or self.best_value - min(nearby) > abs(self.best_value) / 2:
                steps = np.arange(-_LARGEST_OFFSET, _LARGEST_OFFSET, _CLIFF_MARGIN / 2)
                line = [self.value(self.best + step * direction) for step in steps]
                means = np.convolve(line, np.ones(5) / 5, mode="valid")  # A margin each way.
                if np.ptp(means) > _LEAST_GAIN:
                    place = means.argmax() + 2
                    self.best, self.best_value = self.best + steps[place] * direction, line[place]


def _fit_class_offsets(
    logits: np.ndarray, target: Target, weights: np.ndarray, metric: Metric
) -> np.ndarray:
    """For single labels. The shapes are as in `fit_offsets`."""
    totals = target.counts(weights)
    seen = np.flatnonzero(totals)
    if len(seen) < 2:
        return np.zeros(len(totals))
    # Classes before rows, since NumPy is slow along a short last axis.
    scores = np.ascontiguousarray(logits.T[seen])
    truth = (special.softmax(scores, axis=0) + target.indicator(seen).T) * weights
    odds = special.softmax(scores / _TEMPERATURE, axis=0)
    agreement, true, row_totals = truth * odds, truth.sum(axis=1), truth.sum(axis=0)

    def value(offsets: np.ndarray) -> float:
        boost = np.exp(offsets / _TEMPERATURE)
        norms = 1 / (boost @ odds)
        if metric.of_totals:
            hits, said = agreement @ norms * boost, odds @ (norms * row_totals) * boost
            return metric.of_totals(hits, true, said)
        confusion = np.zeros((len(totals), len(totals)))
        confusion[np.ix_(seen, seen)] = (truth * norms) @ odds.T * boost
        return metric.of_confusion(confusion)

    # First undo part of the imbalance, which moves all classes at once; then each by itself.
    climber, rarity = _Climber(value, len(seen)), -np.log(totals[seen] + 1)
    for strength in _IMBALANCE_STARTS:
        climber.improves(strength * (rarity - rarity.mean()))
    if len(
        seen
    ) <= _MOST_CLASSES_TO_TUNE_SINGLY and weights.sum() >= _ROWS_PER_CLASS_TO_TUNE_SINGLY * len(
        seen
    ):
        directions = np.eye(len(seen))[int(len(seen) == 2) :]
        climber.climb(directions)
        if not metric.of_totals:
            climber.keep_from_cliffs(directions)
    offsets = np.full(len(totals), climber.best.mean())
    offsets[seen] = climber.best
    return offsets


def _fit_thresholds(
    logits: np.ndarray, target: Target, weights: np.ndarray, metric: Metric
) -> np.ndarray:
    """A tag is given where its logit plus its offset is above 0.

    The shapes are as in `fit_offsets`.
    """
    if metric.scoring in ("f1_macro", "f1_weighted", "f1_micro"):
        return _best_f1_offsets(logits, target, weights, pooled=metric.scoring == "f1_micro")
    rows = slice(None, None, -(-logits.size // _MOST_CELLS))
    logits, truth, weights = logits[rows], target.values[rows], weights[rows]

    def value(offsets: np.ndarray) -> float:
        weighed = weights if metric.takes_weights else None
        return metric.of_predictions(truth, logits + offsets > 0, weighed)

    # All tags move together, or by their rarity: two numbers, which cannot be overfitted.
    climber, rarity = _Climber(value, target.n_classes), -np.log(weights @ truth + 1)
    for offset in _TAG_STARTS:
        climber.improves(np.full(target.n_classes, offset))
    climber.climb(np.array([np.ones(len(rarity)), (rarity - rarity.mean()) / 2]))
    climber.keep_from_cliffs(np.ones((1, len(rarity))))
    return climber.best


def _best_f1_offsets(
    logits: np.ndarray, target: Target, weights: np.ndarray, *, pooled: bool
) -> np.ndarray:
    """For calibrated probabilities the best threshold is half of the F1 that it achieves.

    That fixed point depends on totals and not on the order of a few rows, so it is steady.

    The shapes are as in `fit_offsets`.
    """
    chances = special.expit(logits)
    truth = (chances + target.values) / 2
    true, thresholds = weights @ truth, np.full(target.n_classes, _FIRST_THRESHOLD)
    for _ in range(_THRESHOLD_ITERATIONS):
        said = chances > thresholds
        hits, sizes = weights @ (truth * said), true + weights @ said
        f1 = 2 * hits.sum() / sizes.sum() if pooled else 2 * hits / np.maximum(sizes, 1e-12)
        # A tag that is never given says nothing of its F1, so it tries lower.
        thresholds = np.clip(np.where(f1 > 0, f1, thresholds) / 2, _LOWEST_THRESHOLD, 1 / 2)
    return -special.logit(thresholds)


def lift_single_rows(
    scores: np.ndarray, weights: np.ndarray, class_sizes: np.ndarray
) -> np.ndarray:
    """An offset for the classes of one text, which cannot be held out.

    Only their false alarms can be seen, so they are lifted until they cause a few. The budget
    follows their share of the classes: many such classes are the task, and a lone one is a stray.
    """
    single = class_sizes == 1
    budget = single.sum() * single.mean()
    if budget < 1 or single.all() or weights.sum() < _ROWS_PER_FALSE_ALARM * budget:
        return np.zeros(len(single))
    gaps = scores[:, ~single].max(axis=1) - scores[:, single].max(axis=1)
    order = gaps.argsort()
    return single * max(0, gaps[order][weights[order].cumsum().searchsorted(budget)])


def lift_new_classes(
    scores: np.ndarray, target: Target, weights: np.ndarray, class_sizes: np.ndarray
) -> np.ndarray:
    """An offset for classes that have a few examples, beside classes that have many.

    Such a class was probably just added, and is not as rare in traffic as in the training rows.
    So it is lifted until the other classes lose a little.
    """
    most = min(_MOST_TEXTS_OF_A_NEW_CLASS, np.median(class_sizes) / _LEAST_RATIO_TO_A_NEW_CLASS)
    new = (class_sizes > 1) & (class_sizes <= most)
    is_new, is_right = new[target.values], scores.argmax(axis=1) == target.values
    if not (weights @ is_new and weights @ (is_right & ~is_new)):
        return np.zeros(len(new))
    gaps = (scores[:, ~new].max(axis=1) - scores[:, new].max(axis=1))[is_right & ~is_new]
    cost = min(_COST_OF_A_NEW_CLASS * new.mean(), _MOST_COST_OF_NEW_CLASSES)
    lift = new * np.quantile(gaps, cost, weights=weights[is_right & ~is_new], method="inverted_cdf")
    is_found = (scores + lift)[is_new].argmax(axis=1) == target.values[is_new]
    return lift * (np.average(is_found, weights=weights[is_new]) >= _LEAST_RECALL_OF_NEW_CLASSES)
