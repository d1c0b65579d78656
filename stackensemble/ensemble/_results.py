"""What has been done of a member's plan."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from .._core.budget import Status
from .._core.splitting import Split
from ._planning import REFIT, MemberPlan
from ._tasks import FitResult


class Round(NamedTuple):
    """The rows that a round really used, and the result for each part."""

    split: Split
    results: list[FitResult]

    @property
    def status(self) -> Status:
        return max(result.status for result in self.results)

    @property
    def seconds(self) -> float:
        return sum(result.seconds for result in self.results)


@dataclass(frozen=True)
class MemberResults:
    """What has been done of one member's plan.

    Attributes
    ----------
    rounds : dict
        By number, the rounds that can be used.
    wasted_seconds : float
        The time of trial runs, whose results were not kept.
    is_dropped : bool
        Whether pruning stopped it after its first fold.
    """

    plan: MemberPlan
    rounds: dict[int, Round] = field(default_factory=dict)
    wasted_seconds: float = 0.0
    is_dropped: bool = False

    @property
    def name(self) -> str:
        return self.plan.layout.name

    @property
    def status(self) -> Status:
        """That of its first fold. Without a time limit, it ends as COMPLETE."""
        return self.rounds[0].status if 0 in self.rounds else Status.SKIPPED

    @property
    def is_usable(self) -> bool:
        return bool(self.rounds) and not self.is_dropped

    def with_round(self, number: int, done: Round) -> Self:
        return replace(self, rounds=self.rounds | {number: done})

    def model(self) -> Any:
        if self.plan.frozen is not None:
            return self.plan.frozen
        return self.plan.layout.assemble(*self.rounds.get(REFIT) or self.rounds[0])

    @property
    def folds(self) -> list[Round]:
        return [done for number, done in self.rounds.items() if number != REFIT]
