"""The order in which a stack fits its members, and how it shares out a time limit.

This is the only module that decides either. It knows nothing of how scores are combined.
"""

from dataclasses import replace

import numpy as np

from .._core.base import Estimator, nested_of
from .._core.budget import ENDLESS, Budget, Cut, Status, Stopwatch
from .._core.foreign import naming_errors
from .._core.splitting import stratified_order
from ..members.base import is_native
from ._dataset import ENOUGH_SCORED_CELLS, ENOUGH_SCORED_ROWS, Dataset
from ._planning import REFIT, MemberPlan
from ._results import MemberResults, Round
from ._runner import Runner
from ._tasks import FitTask

#: Under a time limit, one tier is finished before the next starts. A heavy member needs time to
#: start, or watches the budget. Any other is light if it is native, and otherwise foreign.
_TIERS = ("light", "foreign", "heavy")
#: The share of the time left for one first fold, while others of its tier wait. Heavy members
#: would use all that they are given, so they share equally instead.
_SHARE_UNLESS_HEAVY = 0.6
#: A member starts only if it has this many times its startup time.
_STARTUP_MARGIN = 1.3
#: A first fold is of no use if it scored fewer rows, or trained on a smaller share of its rows.
_FEWEST_SCORED_ROWS, _LEAST_SHARE_OF_ROWS = 20, 1 / 20
#: How much longer than the first fold a later round may take: a refit has a quarter more rows.
_ROUND_MARGIN = 1.5
#: The combiner's fixed time, its time for each score, and its largest share of the limit.
_COMBINER_SECONDS, _COMBINER_SECONDS_A_CELL, _MOST_SHARE_OF_COMBINER = 0.1, 2e-6, 1 / 3

#: The rows of the first trial run, for each part.
_FIRST_TRIAL_ROWS = 64
#: How much longer than expected a trial may take.
_TRIAL_MARGIN = 1.25
#: Time is assumed to grow as this power of the rows. A foreign member may be a kernel SVM.
_NATIVE_POWER, _FOREIGN_POWER = 1.1, 2
#: Another trial needs this many times the rows. One that would need `_LEAP` times as many is too
#: uncertain, so a trial of `_STEP` times comes first.
_LEAST_GROWTH, _STEP, _LEAP = 1.5, 4, 16


def share_of_time(tier: str, n_waiting: int) -> float:
    """The share of the time left that the next member's first fold may take.

    `n_waiting` counts the members of the tier that have not started, including that one.
    """
    return 1 / n_waiting if tier == "heavy" or n_waiting == 1 else _SHARE_UNLESS_HEAVY


def seconds_for_combiner(data: Dataset, n_side_columns: int, time_limit: float | None) -> float:
    """The part of a time limit that the members must leave unused."""
    cells = min(min(len(data.all), ENOUGH_SCORED_ROWS) * data.target.n_classes, ENOUGH_SCORED_CELLS)
    seconds = _COMBINER_SECONDS + _COMBINER_SECONDS_A_CELL * cells * (1 + n_side_columns)
    return min(seconds, _MOST_SHARE_OF_COMBINER * (time_limit or 0))


def _tier(plan: MemberPlan) -> str:
    if plan.startup_seconds or plan.watches_budget:
        return "heavy"
    return "light" if is_native(plan.estimator) else "foreign"


class Scheduler:
    """For each of `tiers`, call `start` and then `finish`. Members may be dropped in between.

    Attributes
    ----------
    budget : Budget
        For all the members. It grows by the time spent waiting for downloads.
    """

    def __init__(self, runner: Runner, budget: Budget, *, search_once: bool) -> None:
        self.runner, self.budget, self.search_once = runner, budget, search_once
        self._has_a_model = False

    def tiers(self, plans: list[MemberPlan]) -> list[list[MemberPlan]]:
        """With endless time all the members go together, so that they can run in parallel."""
        if self.budget.is_endless:
            return [plans]
        return [[plan for plan in plans if _tier(plan) == tier] for tier in _TIERS]

    def start(self, plans: list[MemberPlan], *, first_folds: bool) -> list[MemberResults]:
        """Do what must come first: any searches, and the `first_folds` if they are asked for.

        A time limit always asks for them. Each measures its member's speed, and is a usable model.
        """
        members = list(map(MemberResults, plans))
        if not self.budget.is_endless:
            members = [self._first_fold_in_time(m, len(plans) - i) for i, m in enumerate(members)]
            return list(map(self._settled, members))
        if self.search_once:
            members = self._run(members, [[REFIT if plan.refit else 0] for plan in plans])
            members = list(map(self._settled, members))
        return self._run(members, [[0]] * len(members)) if first_folds else members

    def finish(self, members: list[MemberResults]) -> list[MemberResults]:
        """Do the other rounds, of the members that were neither dropped nor short of time."""

        def rounds(member: MemberResults) -> list[int]:
            has_time = self.budget.is_endless or member.status == Status.COMPLETE
            return member.plan.rounds if has_time and not member.is_dropped else []

        return self._run(members, list(map(rounds, members)), is_last=True)

    def _run(
        self, members: list[MemberResults], rounds: list[list[int]], *, is_last: bool = False
    ) -> list[MemberResults]:
        """Do each member's listed rounds together, and keep those that had all their rows."""

        def order(work: tuple[int, int]) -> float:
            # Refits improve the model more than folds do. But one that watches the budget would
            # use all of it, so it goes last.
            place, number = work
            is_greedy = members[place].plan.watches_budget and not self.budget.is_endless
            return np.inf if number == REFIT and is_greedy else number

        todo = [(i, n) for i, m in enumerate(members) for n in rounds[i] if n not in m.rounds]
        todo.sort(key=order)
        for plan in (members[place].plan for place, _ in todo):
            # Prepare every encoder before any is fitted, so that they can share frozen layers.
            if plan.watches_budget:
                with naming_errors(plan.layout.name):
                    plan.layout.templates[0].source.get()
        tasks = [self._tasks(members[place], number) for place, number in todo]
        flat = [task for own in tasks for task in own]
        results = iter(self.runner.run(flat, self.budget, is_last=is_last))
        members = list(members)
        for (place, number), own in zip(todo, tasks, strict=True):
            done = Round(members[place].plan.split(number), [next(results) for _ in own])
            if done.status < Status.PARTIAL:
                members[place] = members[place].with_round(number, done)
        return members

    def _tasks(self, member: MemberResults, number: int) -> list[FitTask]:
        plan = member.plan
        tasks = plan.tasks(number, plan.split(number), may_be_last=not self.budget.is_endless)
        first = member.rounds[0].results if 0 in member.rounds else []
        # A subset, and a worker in another process, may have to compute its features again.
        has_features = tasks[0].is_native and tasks[0].source.value is not None
        seconds = max((r.seconds - has_features * r.feature_seconds for r in first), default=0)
        return [replace(task, expected_seconds=_ROUND_MARGIN * seconds) for task in tasks]

    def _settled(self, member: MemberResults) -> MemberResults:
        """With ``search_once``, later rounds use what the search of the only round has found."""
        if not (self.search_once and member.rounds):
            return member
        (done,) = member.rounds.values()
        layout = member.plan.layout.settled(done.results)
        return replace(member, plan=replace(member.plan, layout=layout))

    def _first_fold_in_time(self, member: MemberResults, n_waiting: int) -> MemberResults:
        plan = member.plan
        budget = self.budget.share(share_of_time(_tier(plan), n_waiting))
        if self._has_a_model and budget.seconds_left <= _STARTUP_MARGIN * plan.startup_seconds:
            return member
        watch = Stopwatch()
        with naming_errors(member.name):
            for part in nested_of(Estimator, plan.estimator):
                part._download()
        budget, self.budget = budget.plus(watch.idle_seconds), self.budget.plus(watch.idle_seconds)
        fit = self._self_paced_fold if plan.watches_budget else self._growing_fold
        member = fit(member, budget)
        if not (member.rounds or self._has_a_model):  # It ran out of time, but a model is needed.
            member = self._growing_fold(member, budget)
        self._has_a_model |= bool(member.rounds)
        return member

    def _self_paced_fold(self, member: MemberResults, budget: Budget) -> MemberResults:
        """The first fold of a member that watches the budget. It scores rows while it has time."""
        plan = member.plan
        train, test = plan.split(0)
        split = train, test[stratified_order(plan.layout.data.target.strata()[test], 0)]
        results = self.runner.run(plan.tasks(0, split, may_be_last=True), budget)
        n_scored = min(np.isfinite(result.scores[: len(test), 0]).sum() for result in results)
        is_enough = n_scored >= min(len(test), _FEWEST_SCORED_ROWS)
        return member.with_round(0, Round(split, results)) if is_enough else member

    def _growing_fold(self, member: MemberResults, budget: Budget) -> MemberResults:
        """The first fold, on more and more rows while their cost, as measured so far, fits."""
        plan, strata = member.plan, member.plan.layout.data.target.strata()
        train, test = (rows[stratified_order(strata[rows], 0)] for rows in plan.split(0))
        whole = plan.tasks(0, plan.split(0), may_be_last=True)
        size = max(_FIRST_TRIAL_ROWS, 2 * len(np.unique(strata))) * len(whole)
        if size > len(train) / 2 or all(self.runner.store.load(task.key) for task in whole):
            size = len(train)
        trials: list[Round] = []
        power = _NATIVE_POWER if is_native(plan.estimator) else _FOREIGN_POWER
        while True:
            split, tasks, cuts, watch = plan.split(0), whole, (), Stopwatch()
            if size < len(train):
                n_test = max(_FEWEST_SCORED_ROWS, size * len(test) // len(train))
                split = np.sort(train[:size]), np.sort(test[:n_test])
                tasks = [task.as_a_trial() for task in plan.tasks(0, split, may_be_last=True)]
                cuts = (Cut(size, len(train), "rows", Status.PARTIAL),)  # type: ignore[assignment]
            # One that watches the budget is here only as a last resort, so it must not stop early.
            results = self.runner.run(tasks, ENDLESS if plan.watches_budget else budget)
            trials.append(Round(split, [replace(r, cuts=cuts + r.cuts) for r in results]))
            affordable = _affordable_rows(size, watch.seconds, budget.seconds_left, power)
            if len(trials) == 1 and is_native(plan.estimator) and not budget.is_spent:
                affordable = max(affordable, 2 * size)  # The first also paid for compiling.
            if size == len(train) or affordable < min(len(train), _LEAST_GROWTH * size):
                break
            wanted = int(min(affordable, len(train)))
            size = _STEP * size if wanted > _LEAP * size else wanted
        if not self._has_a_model or size >= _LEAST_SHARE_OF_ROWS * len(train):
            member = member.with_round(0, trials.pop())
        return replace(member, wasted_seconds=sum(trial.seconds for trial in trials))


def _affordable_rows(size: int, spent: float, seconds_left: float, power: float) -> float:
    """The rows that the time left allows, if `size` rows took `spent` seconds."""
    return size * (max(seconds_left, 0) / (_TRIAL_MARGIN * spent)) ** (1 / power)
