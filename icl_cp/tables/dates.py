"""Dates and timestamps as day numbers."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .table import matches

_DAYS_TO_1970 = 25_569  # as in a spreadsheet
_TIME = r"(?:[ t,]+\d{1,2}:\d\d.*)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_FIRST = rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?{_TIME}|(?:19|20)\d\d-(?:0\d|1[0-2])"
_YEAR_LAST = rf"(\d\d?)[-/.](\d\d?)[-/.](\d{{4}}|\d\d)({_TIME})"
_NAMED = rf"(?:\d\d?[ -]{_MONTH}|{_MONTH} \d\d?),?[ -](?:\d{{4}}|\d\d){_TIME}|{_MONTH}[ -]\d{{4}}"
DATE = f"{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED}"
CLOCK = r"(?:[01]?\d|2[0-4])\.[0-5]\d\.[0-5]\d"  # such as 10.11.12, which is a date too


def day_numbers(times: pa.Array) -> np.ndarray:
    """NaN for a null. Times without a zone count as UTC."""
    microseconds = times.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return np.array(microseconds, float) / 86_400e6 + _DAYS_TO_1970


def parse_dates(words: pa.Array) -> np.ndarray:
    """[2, words]: day numbers with the day first and with the month first, or NaN."""
    days = np.tile(_parse(words, r"\3-\2-\1\4"), (2, 1))
    year_last = matches(words, _YEAR_LAST)
    days[1, year_last] = _parse(words.filter(year_last), r"\3-\1-\2\4")
    return days


def _parse(words: pa.Array, year_month_day: str) -> np.ndarray:
    words = pc.replace_substring_regex(words, f"^{_YEAR_LAST}$", year_month_day)
    for century, years in [(19, r"69|[7-9]\d"), (20, r"\d\d")]:  # the POSIX rule for two digits
        words = pc.replace_substring_regex(words, rf"^((?:{years})-\d)", rf"{century}\1")
    text, days = pc.utf8_upper(words).to_pandas(), np.empty(len(words))
    wordy = matches(words, ".*[a-su-y].*")  # month names, AM and PM
    for rows, form in [(~wordy, "ISO8601"), (wordy, "mixed")]:
        times = pd.to_datetime(text[rows], format=form, errors="coerce", utc=True)
        days[rows] = day_numbers(pa.array(times))
    return days
