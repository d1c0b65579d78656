"""The order in which a stack fits its members, and what it gives up to meet a deadline."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._core.splitting import Split, stratified_order
from ._members import REFIT, Member
from ._tasks import Runner

#: Given members that have scored their first fold, the names of those not worth finishing.
Hopeless = Callable[[list[Member]], list[str]]

_PILOT_ROWS = 64
_FEWEST_SCORED_ROWS = 20
_SAFETY = 1.25
#: The least that any work is taken to last, in seconds, however coarse the clock.
_CLOCK_TICK = 1e-4


def fit_members(
    members: list[Member], runner: Runner, hopeless: Hopeless | None, search_once: bool
) -> None:
    """Do every round of every member, in as few flat lists of tasks as possible."""
    runner.expect(sum(len(member.rounds) * len(member.parts.masks) for member in members))
    for member in members:
        member.announce()
    if search_once:
        _run(runner, [(member, REFIT if member.refit else 0) for member in members])
        for member in members:
            member.settle()
    folded = [member for member in members if len(member.splits) > 1]
    if hopeless and len(folded) > 1:
        _run(runner, [(member, 0) for member in folded])
        _drop(folded, hopeless, runner)
    # The largest fits go first, so that the last ones to finish are short.
    rounds = [(m, number) for m in members if m.finished for number in m.rounds]
    _run(runner, sorted(rounds, key=lambda work: work[1]))


def fit_members_in_time(
    members: list[Member], runner: Runner, hopeless: Hopeless | None, search_once: bool
) -> list[Member]:
    """Finish the cheap kinds of member before starting on the next kind.

    Within a kind, each member first fits one fold, as large as time allows, which is already a
    usable model. Refits and further folds follow for as long as they fit. The result is the
    members that had no time for that one fold whole.
    """

    def cost(member: Member) -> int:
        return 2 if member.startup_seconds or member.paces_itself else 0 if member.is_native else 1

    starved = []
    for kind in sorted(set(map(cost, members))):
        group = [member for member in members if cost(member) == kind]
        for place, member in enumerate(group):
            left, n_waiting = runner.deadline - time.time(), len(group) - place
            share = 1 if n_waiting == 1 else 1 / n_waiting if kind == 2 else 0.6
            must = not any(other.done for other in members)
            if must or left * share > 1.3 * member.startup_seconds:
                start = _paced_fold if member.paces_itself else _piloted_fold
                until, waited = time.time() + left * share, member.download()
                runner.postpone(waited)
                start(member, runner, until + waited, must)
            if not member.done:
                member.finished, member.cut = False, "skipped"
            elif search_once:
                member.settle()
        whole = [member for member in group if member.done and not member.cut]
        starved += [member for member in group if member not in whole]
        if hopeless and kind < 2 and len(folded := [m for m in whole if len(m.splits) > 1]) > 1:
            _drop(folded, hopeless, runner)
        _finish([member for member in whole if member.finished], runner)
    return starved


def _run(
    runner: Runner,
    work: list[tuple[Member, int]],
    expected: Callable[[Member], float] | None = None,
) -> None:
    """Do those of some (member, round) that are not done. A round counts only if it is whole."""
    work = [(member, number) for member, number in work if number not in member.done]
    rounds = [member.tasks(number, deadline=runner.deadline) for member, number in work]
    if expected:
        for (member, _), tasks in zip(work, rounds, strict=True):
            tasks[:] = [replace(task, expected_seconds=expected(member)) for task in tasks]
    results = iter(runner.run([task for tasks in rounds for task in tasks]))
    for (member, number), tasks in zip(work, rounds, strict=True):
        found = [result for _ in tasks if (result := next(results))]
        if len(found) == len(tasks) and all(result.has_all_rows for result in found):
            member.done[number] = member.split(number), found
            member.cut = member.cut or found[0].cut


def _drop(members: list[Member], hopeless: Hopeless, runner: Runner) -> None:
    names = hopeless(members)
    for member in members:
        if member.name in names:
            member.finished, member.cut = False, "dropped after one fold"
            runner.expect((len(member.done) - len(member.rounds)) * len(member.parts.masks))


def _paced_fold(member: Member, runner: Runner, deadline: float, must: bool) -> None:
    """The first fold of a member that watches the clock, and scores rows for as long as it can."""
    train, test = member.split(0)
    split = train, test[stratified_order(member.data.target.strata()[test], 0)]
    results = [result for result in runner.run(member.tasks(0, split, deadline)) if result]
    n_scored = min((np.isfinite(r.scores[: len(test), 0]).sum() for r in results), default=0)
    if len(results) == len(member.parts.masks) and n_scored >= min(len(test), _FEWEST_SCORED_ROWS):
        member.done[0] = split, results
        member.cut = results[0].cut or (
            f"{n_scored:,} held-out rows" if n_scored < len(test) else ""
        )
    elif must:
        _piloted_fold(member, runner, deadline, must)


def _piloted_fold(member: Member, runner: Runner, deadline: float, must: bool) -> None:
    """The first fold, on more and more rows while their cost, as measured so far, fits."""
    train, test = member.split(0)
    strata = member.data.target.strata()
    train, test = (rows[stratified_order(strata[rows], 0)] for rows in (train, test))
    whole = member.tasks(0, deadline=deadline)
    size = max(_PILOT_ROWS, 2 * len(np.unique(strata))) * len(whole)
    if size > len(train) / 2 or all(runner.store.load(task.key) for task in whole):
        size = len(train)
    timings: list[tuple[int, float]] = []
    while size:
        split: Split = member.split(0)
        tasks, start = whole, time.perf_counter()
        if size < len(train):
            n_test = max(_FEWEST_SCORED_ROWS, size * len(test) // len(train))
            split = np.sort(train[:size]), np.sort(test[:n_test])
            tasks = [task.on_its_own_rows() for task in member.tasks(0, split, deadline)]
        if member.paces_itself:  # It is the only hope, and has already run out of time.
            tasks = [replace(t, training=replace(t.training, deadline=math.inf)) for t in tasks]
        results = [result for result in runner.run(tasks) if result]
        member.spent_seconds += sum(result.seconds for result in member.done.get(0, ((), []))[1])
        member.done[0] = split, results
        member.cut = f"{size:,} of {len(train):,} rows" if size < len(train) else results[0].cut
        timings.append((size, max(time.perf_counter() - start, _CLOCK_TICK)))
        size = _next_size(timings, len(train), deadline - time.time(), member.is_native)
    if not must and len(member.done[0][0][0]) < len(train) / 20:
        member.spent_seconds += sum(result.seconds for result in member.done.pop(0)[1])


def _next_size(timings: list[tuple[int, float]], most: int, seconds: float, linear: bool) -> int:
    """The rows to try next, or 0 to stop, given the (rows, seconds) so far."""
    size, spent = timings[-1]
    if size >= most or seconds <= 0:
        return 0
    if len(timings) == 1 and (linear or 2 * spent < seconds):
        return min(most, 2 * size)  # The first run also paid for imports and compiling.
    power = 1.0
    if len(timings) > 1 and not linear:
        earlier, before = timings[-2]
        power = float(np.clip(math.log(spent / before) / math.log(size / earlier), 1, 3))

    def affordable(power: float) -> float:
        return size * (seconds / (_SAFETY * spent)) ** (1 / power)

    if affordable(power + (0.1 if linear else 0.8)) >= most:
        return most
    if affordable(power) > 16 * size:  # Measure again before leaping so far.
        return min(most, 4 * size)
    wanted = min(most, int(affordable(power)), (most if linear else 4 * size))
    return wanted if wanted >= min(most, 1.5 * size) else 0


def _finish(members: list[Member], runner: Runner) -> None:
    """Refits, which improve the model, come before further folds, which improve the combiner."""

    def expected(member: Member) -> float:
        return 1.2 * _SAFETY * max(r.seconds - r.feature_seconds for r in member.done[0][1])

    def urgency(work: tuple[Member, int]) -> float:
        member, number = work
        return math.inf if number == REFIT and member.paces_itself else number  # It takes all.

    _run(
        runner, sorted(((m, number) for m in members for number in m.rounds), key=urgency), expected
    )
    for member in members:
        n_folds = len(member.done.keys() - {REFIT})
        notes = [member.cut] if member.cut else []
        if n_folds < len(member.splits):
            notes.append(f"{n_folds} of {len(member.splits)} folds")
        if member.refit and REFIT not in member.done:
            notes.append("no refit")
        member.cut = ", ".join(notes)
