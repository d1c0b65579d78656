"""Read dates as people write them, into the local time of the place where they were written."""

import datetime
import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from .._core.persistence import Record
from .numbers import MOST_CELLS

#: The `timezone` of a column whose cells have several offsets. Each keeps its own clock.
LOCAL = "local"

_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)(?=$|[ T])|\d{4}[-/](?:0\d|1[0-2])$")
_YEAR_LAST = re.compile(r"(?!\d\.\d\d?\.\d\d$)(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?=$|[ T,])")
_COMPACT = re.compile(r"((?:19|20)\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(?:\.0)?")
_MONTHS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    "|nov(ember)?|dec(ember)?"
)
_NAMED = re.compile(rf"(?=.*\b(?:{_MONTHS})(?![a-z]))(?=.*(?:\d{{4}}|\d\D+\d))", re.IGNORECASE)
_FOREIGN_MONTH = r"[^\0-\x7f]|ene|gen|jan|f[eé]|m[aäe]|a[bvpgou]|ju|giu|lug|se|o[cktu]|nov|d[eéi]"
_NAMED_IN_ANY_LANGUAGE = re.compile(
    rf"\d\d?\.? (?:de )?(?:{_FOREIGN_MONTH})[^\W\d]*\.? (?:de )?(?:19|20)\d\d\b", re.IGNORECASE
)
#: What adds nothing to a date: a weekday before it, and "Uhr" or a zone's name after it.
_EXTRAS = re.compile(r"^(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? | (?:Uhr|\(.*\))$")
_EAST_ASIAN = re.compile(r"(\d{4})(?: ?[年년] ?|\. )(\d\d?) ?[月월.] ?(\d\d?) ?[日일.]")
_ZONE = re.compile(
    r"(:\d\d(?:\.\d+)?) ?(?:(Z|UTC|GMT)?([+-])(\d\d):?(\d\d)?|(Z|UTC|GMT)|[A-Z]{3,4})(?!\S)"
)
#: Seconds since 1970, from 1973 to 2128. Milliseconds and finer units follow by thousands.
_EPOCH_SECONDS = 1e8, 5e9


@dataclass(frozen=True)
class DateFormat(Record, tag="date format"):
    """How a column writes its dates.

    Attributes
    ----------
    day_first : bool or None
        Whether 05/01/2024 is in January. None if the training rows did not show it.
    timezone : str or None
        The name of the zone in which times are read, `LOCAL`, or None if they had no zone.
    has_utc : bool
        With `LOCAL`, whether some were in UTC. If not, a new one in UTC has lost its local time.
    """

    day_first: bool | None = None
    timezone: str | None = None
    has_utc: bool = False

    @classmethod
    def detect(cls, cells: pd.Index) -> Self:
        """From a column's distinct cells."""
        texts = list(map(_plain, cells)) if _is_mixed(cells) else []
        matches = list(filter(None, map(_YEAR_LAST.match, texts)))
        days_first, days_second = (sum(int(m[place]) > 12 for m in matches) for place in (1, 3))
        day_first = days_first >= days_second if days_first or days_second else None
        if day_first is None and any(match[2] == "." for match in matches):
            day_first = True  # No country that writes the month first uses full stops.
        zone = getattr(cells, "tz", None)
        if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
            return cls(day_first, name)
        clocks, offsets = cls(day_first)._clocks_and_offsets(cells)
        offsets = offsets[clocks.notna()].unique()
        if offsets.isna().all():
            return cls(day_first, None)
        if len(offsets) == 1:
            return cls(day_first, str(datetime.timezone(offsets[0])))
        return cls(day_first, LOCAL, has_utc=pd.Timedelta(0) in offsets)

    def read(self, cells: pd.Index) -> pd.DatetimeIndex:
        """Local times, without a zone. What is no date is NaT."""
        clocks, offsets = self._clocks_and_offsets(cells)
        no_offset = pd.Timedelta(0)
        if self.timezone == LOCAL:
            doubtful = (offsets == no_offset) & (not self.has_utc)
        elif self.timezone in (None, "UTC"):
            doubtful = (offsets.fillna(no_offset) != no_offset) & (self.timezone is None)
        else:
            doubtful = offsets.isna() & clocks.notna()
        if doubtful.any():
            was = f"in {self.timezone} time" if self.timezone else "without a zone"
            raise ValueError(
                f"its times were {was} in fit, so the local time of {cells[doubtful][0]!r} is "
                "not known. Pass them as they were then, with .dt.tz_localize or .dt.tz_convert."
            )
        if self.timezone == LOCAL:
            return clocks
        instants = (clocks - offsets.fillna(no_offset)).tz_localize("UTC")
        return instants.tz_convert(self.timezone or "UTC").tz_localize(None)

    def _clocks_and_offsets(self, cells: pd.Index) -> tuple[pd.DatetimeIndex, pd.TimedeltaIndex]:
        """Each cell's time on its own clock; and how far that is ahead of UTC, or NaT."""
        if not _is_mixed(cells):
            clocks = cells.tz_localize(None)
            if cells.tz is None:
                return clocks, pd.to_timedelta(np.full(len(cells), np.nan), "min")
            return clocks, clocks - cells.tz_convert(None)
        parts = [self._split(cell) for cell in cells]
        texts = pd.Series([text for text, _ in parts], dtype=object)
        times = pd.to_datetime(texts, format="ISO8601", errors="coerce").dt.as_unit("us")
        if (left := times.isna() & texts.notna()).any():
            found = pd.to_datetime(texts[left], format="mixed", errors="coerce", utc=True)
            times[left] = found.dt.tz_localize(None).dt.as_unit("us")
        unread = texts[times.isna() & texts.notna()]
        for text in unread:
            if _NAMED_IN_ANY_LANGUAGE.match(text):
                raise ValueError(f"the month of {text!r} is not in English. {_CONVERT}")
        if len(unread) > max(1, (1 - MOST_CELLS) * len(texts)):  # A few are typing errors.
            raise ValueError(f"the format of {unread.iloc[0]!r} is not known. {_CONVERT}")
        return pd.DatetimeIndex(times), pd.to_timedelta([minutes for _, minutes in parts], "min")

    def _split(self, cell: Any) -> tuple[str | None, float]:
        """A text that pandas can read in only one way, or None; and its offset in minutes."""
        if compact := _COMPACT.fullmatch(str(cell).strip()):
            return "-".join(compact.groups()), np.nan
        if isinstance(cell, str) and cell.strip().isdecimal() and units_a_second(float(cell)):
            cell = float(cell)
        if pd.api.types.is_number(cell):
            if not (units := units_a_second(cell)):
                raise ValueError(f"{cell!r} is neither a date nor seconds since 1970. {_CONVERT}")
            return pd.Timestamp(cell / units, unit="s").isoformat(), 0
        text, minutes = _plain(cell), np.nan
        if not looks_like_a_date(text):
            return None, minutes
        if zone := _ZONE.search(text):
            clock, _, sign, hours, rest, utc = zone.groups("")
            text = text[: zone.start()] + clock + text[zone.end() :]
            if sign or utc:
                minutes = int(f"{sign}1") * (60 * int(hours or 0) + int(rest or 0))
        if match := _YEAR_LAST.match(text):
            text = self._year_first(match) + text[match.end() :].removeprefix(",")
        return text, minutes

    def _year_first(self, match: re.Match[str]) -> str:
        first, second, year = int(match[1]), int(match[3]), match[4]
        if self.day_first is None and first != second and max(first, second) <= 12:
            raise ValueError(f"it is not known if {match.string!r} starts with the day. {_CONVERT}")
        day_first = first > 12 if self.day_first is None else self.day_first
        day, month = (first, second) if day_first else (second, first)
        if day <= 12 < month <= 31:
            order = "day" if day_first else "month"
            raise ValueError(f"{match.string!r} does not start with the {order}, as its others do.")
        if len(year) == 2:
            year = str(datetime.datetime.strptime(year, "%y").year)
        return f"{year}-{month:02}-{day:02}"


_CONVERT = "Convert the column with pd.to_datetime."


def _plain(cell: Any) -> str:
    return _EAST_ASIAN.sub(r"\1-\2-\3", _EXTRAS.sub("", " ".join(str(cell).split())))


def looks_like_a_date(cell: Any) -> bool:
    if _COMPACT.fullmatch(str(cell).strip()):  # pandas loads 20240531 as a number.
        return True
    if not isinstance(cell, str):
        return isinstance(cell, datetime.date | np.datetime64)
    if match := _YEAR_LAST.match(text := _plain(cell)):
        low, high = sorted([int(match[1]), int(match[3])])
        return 0 < low <= 12 and high <= 31
    return any(p.match(text) for p in (_YEAR_FIRST, _NAMED, _NAMED_IN_ANY_LANGUAGE))


def units_a_second(number: float) -> int | None:
    """The unit in which a number is a recent time since 1970, if there is one."""
    low, high = _EPOCH_SECONDS
    return next((u for u in (1, 10**3, 10**6, 10**9) if low <= number / u < high), None)


def seconds_since_1970(times: pd.DatetimeIndex) -> np.ndarray:
    return (times - pd.Timestamp(0).as_unit("s")).total_seconds().to_numpy(float)


def _is_mixed(cells: pd.Index) -> bool:
    return not isinstance(cells, pd.DatetimeIndex)
