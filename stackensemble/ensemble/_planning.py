"""Which members a stack fits, on which splits, and which of them again on all rows."""

from collections.abc import Collection
from typing import Any

from .._core.foreign import naming_errors
from .._core.splitting import Split
from .._core.validation import TEXT_PREFIX, text_columns
from ..members.base import is_native
from ._dataset import Dataset, RelabelledSplits, input_for
from ._frozen import are_most_rows, is_frozen, seen_rows, thawed
from ._members import Member

#: With cv="auto", the rows from which a costly member gets a hold-out, and then no refit.
_ROWS_FOR_A_HOLD_OUT, _ROWS_TO_SKIP_A_REFIT = 1_000, 2_000


def plan_members(
    estimators: dict[str, Any],
    methods: dict[str, str],
    refitted: Collection[str],
    cv: Any,
    data: Dataset,
    seed: int,
) -> list[Member]:
    word = cv if isinstance(cv, str) else None
    splits = [] if word == "in_sample" else data.splits(cv, seed)
    members = []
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
            member = Member(name + suffix, estimator, methods[name], data, column)
            member.splits, member.refit = rounds
            member.labels = dict(enumerate(cv.values)) if isinstance(cv, RelabelledSplits) else {}
            members.append(_without_leak(member) if splits and is_frozen(estimator) else member)
    return members


def _without_leak(member: Member) -> Member:
    """A frozen member's scores for its own training rows are not held out."""
    data, estimator = member.data, member.parts.estimator
    with naming_errors(member.name):
        X = input_for(estimator, data.X)
        frozen = data.fit_rows(estimator, X, data.all)
        seen = seen_rows(frozen, X, data)
    if not are_most_rows(seen, data):
        member.seen = seen
        return member
    twin = Member(member.name, thawed(estimator), member.method, data)
    twin.splits, twin.refit, twin.frozen = member.splits, False, frozen
    return twin


def _rounds_of_a_costly_member(
    folds: list[Split], data: Dataset, seed: int
) -> tuple[list[Split], bool]:
    if len(data.all) < _ROWS_FOR_A_HOLD_OUT:
        return folds, True
    return data.small_hold_out(seed) or folds[:1], len(data.all) < _ROWS_TO_SKIP_A_REFIT


def _views(estimator: Any, data: Dataset) -> dict[str, str | None]:
    """The column that each reads, by the end of its name. Cheap members read each one too."""
    columns = text_columns(data.X)
    if len(columns) < 2 or not is_native(estimator) or estimator.uses_all_cores:
        return {"": None}
    return {"": None} | {f"[{column.removeprefix(TEXT_PREFIX)}]": column for column in columns}
