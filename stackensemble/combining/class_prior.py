"""Make held-out rows, and the probabilities learnt from them, stand for other class shares."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from .._core.evidence import Evidence
from .._core.params import NON_NEGATIVE, NONE, Rule
from .._core.persistence import Record
from .._core.target import Target, probabilities

CLASS_PRIOR = (
    Rule(
        "a dict or Series from each label to its share",
        lambda value: isinstance(value, Mapping | pd.Series),
    )
    | NONE
)
#: Stands for a share of 0, whose logarithm would be infinite.
_LEAST_SHARE = 1e-12
#: The rounds of iterative proportional fitting.
_ROUNDS = 20
#: A tag's odds change by at most this many logits, even if no weighting can give all the rates.
_LARGEST_TILT = 10


def check_class_prior(class_prior: Any, like: Target) -> np.ndarray:
    """The shares, in shape (n_classes,). Those of labels are rescaled to a sum of 1."""
    given, known = dict(class_prior.items()), like.classes.tolist()
    if len(given) < len(class_prior):
        raise ValueError("'class_prior' names a class twice.")
    if unknown := [label for label in given if label not in known]:
        raise ValueError(f"'class_prior' names {unknown}, but the classes are {known!r:.500}.")
    if absent := [label for label in known if label not in given]:
        raise ValueError(f"'class_prior' misses {absent!r:.500}. Give every class a share.")
    for label, share in given.items():
        if not NON_NEGATIVE.accepts(share) or (like.multilabel and share > 1):
            allowed = "a tag's rate is from 0 to 1" if like.multilabel else "it cannot be negative"
            raise ValueError(
                f"'class_prior' gives {label!r} a share of {share!r}. It must be a number, and "
                f"{allowed}."
            )
    shares = np.array([given[label] for label in known], dtype=float)
    if not shares.any():
        raise ValueError("'class_prior' gives every class a share of 0.")
    shares = shares if like.multilabel else shares / shares.sum()
    return shares.clip(_LEAST_SHARE, 1 - _LEAST_SHARE)


@dataclass(frozen=True)
class ClassPrior(Record, tag="class prior"):
    """Both arrays have shape (n_classes,).

    Attributes
    ----------
    shares : ndarray
        Of each class or tag, in live traffic.
    tilt : ndarray
        The logarithm of the weight that a class, or each of a row's tags, gives a held-out row.
    """

    shares: np.ndarray
    tilt: np.ndarray

    @classmethod
    def fit(cls, shares: np.ndarray, target: Target, weights: np.ndarray) -> Self:
        """For held-out rows with these `weights`, of shape (n_rows,)."""
        weights = weights if weights.any() else np.ones(len(weights))
        totals = target.counts(weights)
        if not target.multilabel:  # A class without rows is taken to be like the rarest.
            totals = np.maximum(totals, totals[totals > 0].min())
            return cls(shares, np.log(shares * totals.sum() / totals))
        tilt, weights = np.zeros(len(shares)), weights / weights.sum()
        rows_of = {tag: np.flatnonzero(target.values[:, tag]) for tag in np.flatnonzero(totals)}
        for _ in range(_ROUNDS):  # Raking, since to change one tag's rate changes the others.
            for tag, rows in rows_of.items():
                rate = np.clip(weights[rows].sum(), _LEAST_SHARE, 1 - _LEAST_SHARE)
                wanted = tilt[tag] + special.logit(shares[tag]) - special.logit(rate)
                step = np.clip(wanted, -_LARGEST_TILT, _LARGEST_TILT) - tilt[tag]
                tilt[tag] += step
                weights[rows] *= np.exp(step)
                weights /= weights.sum()
        return cls(shares, tilt)

    def factors(self, target: Target) -> np.ndarray:
        """What each row's weight is multiplied by, in shape (n_rows,). Their mean is 1."""
        logs = target.sparse_indicator() @ self.tilt
        return len(logs) * special.softmax(logs) if len(logs) else logs

    def shift(self, logits: np.ndarray, target: Target, weights: np.ndarray) -> np.ndarray:
        """What to add to logits, of shape (n_rows, n_classes), for live traffic.

        It starts from Bayes' rule. That is only right where the logits are calibrated far into
        their tails, so it then moves until the held-out rows give the stated mean probabilities.
        """
        shift, weights = self.tilt.copy(), weights * self.factors(target)
        is_seen = target.counts(weights) > 0
        if not is_seen.any() or not (target.multilabel or is_seen.all()):
            return shift
        for _ in range(_ROUNDS):
            means = weights @ probabilities(logits + shift, target.multilabel) / weights.sum()
            link = special.logit if target.multilabel else np.log
            shift += is_seen * (link(self.shares) - link(means.clip(1e-300, 1 - _LEAST_SHARE)))
        return shift


def as_live_traffic(evidence: Evidence, target: Target, prior: ClassPrior | None) -> Evidence:
    """The same rows, weighted so that their classes have the stated shares."""
    if prior is None:
        return evidence
    given = 1 if evidence.sample_weight is None else evidence.sample_weight
    return replace(evidence, sample_weight=given * prior.factors(target))
