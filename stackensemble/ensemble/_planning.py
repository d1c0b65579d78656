"""Which members a stack fits, on which splits, and which of them again on all rows."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._core.foreign import last_step, naming_errors
from .._core.splitting import N_FOLDS, Split
from .._core.validation import TEXT_PREFIX, text_columns
from ..members.base import TextClassifier, is_native
from ._dataset import FEWEST_HELD_OUT_ROWS, Dataset, RelabelledSplits, input_for
from ._frozen import are_most_rows, is_frozen, seen_rows, thawed
from ._layout import Layout
from ._tasks import FitTask

#: The number of the round that fits on all rows. The other rounds are numbered by their split.
REFIT = -1
#: With cv="auto", the rows from which a costly member is trained once, and not refitted.
_ROWS_TO_SKIP_A_REFIT = 2_000


@dataclass(frozen=True)
class MemberPlan:
    """The work for one member. It is a list of rounds, each of which fits every part once.

    Attributes
    ----------
    labels : dict
        By round, labels to train on in place of the data's, in shape (n_rows, ...).
    frozen : estimator or None
        A frozen model that is kept. The layout's estimator only stands in for it in the folds.
    seen : boolean ndarray of shape (n_rows,), or False
        The rows whose scores say nothing, because a frozen member was trained on them.
    """

    layout: Layout
    splits: list[Split]
    refit: bool
    labels: dict[int, np.ndarray] = field(default_factory=dict)
    frozen: Any = None
    seen: np.ndarray | bool = False

    @property
    def rounds(self) -> list[int]:
        return [*range(len(self.splits)), *[REFIT] * self.refit]

    @property
    def estimator(self) -> Any:
        """What its first part is a clone of."""
        return self.layout.templates[0].estimator

    @property
    def watches_budget(self) -> bool:
        return is_native(self.estimator) and self.estimator._uses_all_cores

    @property
    def startup_seconds(self) -> float:
        final = last_step(self.estimator)
        return final._startup_seconds() if isinstance(final, TextClassifier) else 0.0

    @property
    def prior_weight(self) -> float:
        """In the blend. One that reads a single column has seen less, and gets half."""
        if not isinstance(final := last_step(self.estimator), TextClassifier):
            return 1.0
        weight = final._prior_weight(float(np.median(self.layout.data.target.counts())))
        return weight / 2 if self.layout.templates[0].column else weight

    def split(self, number: int) -> Split:
        rows = self.layout.data.all
        return (rows, rows[:0]) if number == REFIT else self.splits[number]

    def tasks(self, number: int, split: Split, *, may_be_last: bool) -> list[FitTask]:
        """Of one round. If the refit may never come, the first fold's model is kept as well."""
        return self.layout.tasks(
            split,
            keep_model=number == REFIT or (number == 0 and (may_be_last or not self.refit)),
            labels=self.labels.get(number),
            is_fold=self.refit and number != REFIT,
        )


def plan_members(
    estimators: dict[str, Any],
    methods: dict[str, str],
    refitted: Collection[str],
    cv: Any,
    data: Dataset,
    seed: int,
) -> list[MemberPlan]:
    word = cv if isinstance(cv, str) else None
    splits = [] if word == "in_sample" else data.splits(cv, seed)
    labels = dict(enumerate(cv.values)) if isinstance(cv, RelabelledSplits) else {}
    plans = []
    for name, estimator in estimators.items():
        if not splits:  # Nothing is held out, so its scores give only their scale.
            rounds = [(data.all, data.all)], False
        elif name in refitted:
            rounds = splits, True
        elif word == "auto":
            rounds = _rounds_of_a_costly_member(splits, data, seed)
        elif len(splits) == 1:
            rounds = splits, False
        else:
            raise ValueError(
                f"'refit' leaves out {name!r}, which needs a 'cv' of one split, such as 0.2. "
                f"This one has {len(splits)}."
            )
        for suffix, column in _views(estimator, data).items():
            layout = Layout.of(name + suffix, estimator, methods[name], data, column)
            plan = MemberPlan(layout, *rounds, labels)
            plans.append(
                _without_leak(plan, estimator) if splits and is_frozen(estimator) else plan
            )
    return plans


def _without_leak(plan: MemberPlan, estimator: Any) -> MemberPlan:
    """A frozen member's scores for its own training rows are not held out."""
    name, data = plan.layout.name, plan.layout.data
    with naming_errors(name):
        X = input_for(estimator, data.X)
        frozen = data.fit_rows(estimator, X, data.all)
        seen = seen_rows(frozen, X, data)
    if not are_most_rows(seen, data):
        return replace(plan, seen=seen)
    stand_in = Layout.of(name, thawed(estimator), plan.layout.method, data)
    return MemberPlan(stand_in, plan.splits, refit=False, frozen=frozen)


def _rounds_of_a_costly_member(
    folds: list[Split], data: Dataset, seed: int
) -> tuple[list[Split], bool]:
    if len(data.all) >= _ROWS_TO_SKIP_A_REFIT:
        return data.small_hold_out(seed) or folds[:1], False
    return folds[: round(N_FOLDS * FEWEST_HELD_OUT_ROWS / len(data.all))], True


def _views(estimator: Any, data: Dataset) -> dict[str, str | None]:
    """The column that each reads, by the end of its name. Cheap members read each one too."""
    columns = text_columns(data.X)
    if len(columns) < 2 or not is_native(estimator) or estimator._uses_all_cores:
        return {"": None}
    return {"": None} | {f"[{column.removeprefix(TEXT_PREFIX)}]": column for column in columns}
