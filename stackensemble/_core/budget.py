"""Time limits and timings. No other module reads the clock."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

#: The least that any work is taken to last, in seconds, however coarse the clock is.
_TICK = 1e-4
_FIRST_BATCH = 4


def now() -> float:
    """Seconds on a monotonic clock. Tests replace this function."""
    return time.perf_counter()


class Stopwatch:
    def __init__(self) -> None:
        self._start, self._start_of_work = now(), time.thread_time()

    @property
    def seconds(self) -> float:
        return max(now() - self._start, _TICK)

    @property
    def idle_seconds(self) -> float:
        """The time in which this thread only waited, as it does for a download."""
        return max(0, self.seconds - (time.thread_time() - self._start_of_work))


@dataclass(frozen=True)
class Budget:
    """The time that some work may take. ``Budget()`` is endless."""

    deadline: float = math.inf

    @staticmethod
    def of(seconds: float | None) -> Budget:
        return Budget(now() + (math.inf if seconds is None else seconds))

    @property
    def is_endless(self) -> bool:
        return self.deadline == math.inf

    @property
    def seconds_left(self) -> float:
        return self.deadline - now()

    @property
    def is_spent(self) -> bool:
        return self.seconds_left <= 0

    def share(self, fraction: float) -> Budget:
        """A budget for this fraction of the time that is left."""
        return Budget.of(fraction * self.seconds_left)

    def plus(self, seconds: float) -> Budget:
        return Budget(self.deadline + seconds)

    def batches(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Leading batches of the rows, while the caller's work on them is likely to end in time."""
        watch, done, size = Stopwatch(), 0, len(rows) if self.is_endless else _FIRST_BATCH
        if self.is_spent:
            return
        while size > 0 and done < len(rows):
            yield rows[done : done + size]
            done += size
            # Use at most half of the time left, in case the next rows are slower.
            size = math.ceil(min(2 * done, self.seconds_left * done / watch.seconds / 2 - 1))

    def __reduce__(self) -> Any:
        """Another machine's monotonic clock has another zero, so send the time of day."""
        return _until, (time.time() + self.seconds_left,)


ENDLESS = Budget()


def _until(time_of_day: float) -> Budget:
    return Budget.of(time_of_day - time.time())


class Status(IntEnum):
    """How much of a fit was done. A larger value is worse."""

    COMPLETE = 0
    #: It used all its rows, but took fewer steps or trials.
    SHORTENED = 1
    #: It learnt from, or scored, only some of its rows.
    PARTIAL = 2
    SKIPPED = 3


class Cut(NamedTuple):
    """Work that a time limit reduced, such as ``Cut(200, 1_600, "rows", Status.PARTIAL)``."""

    done: int
    wanted: int
    #: Only for the leaderboard.
    unit: str
    status: Status = Status.SHORTENED


class OutOfTimeError(Exception):
    """Nothing usable can be learnt within the budget."""
