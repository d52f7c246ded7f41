"""Numbers as people write them: either decimal mark, thousands separators and a unit."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .table import matches

MARKS = (".", ",")
# Where a column's suffixes differ, these are units in conflict. Others make codes, as in 2010FAIL.
KNOWN_UNIT = r"\W.*|[kcmμ]?[glm][23]?|[kmgt]b?|bn|m?s|min|h|lbs?|oz|in|ft|mi|[km]?wh?"
_CURRENCY = "[$€£¥₹]"
MONEY = rf"[+-]?{_CURRENCY} ?[+-]?[\d.,]+ ?[^\d\s]{{0,8}}"  # in any unit, such as $5.4M
_QUANTITY = (
    rf"^(?P<sign>[+-]?)(?P<currency>{_CURRENCY}?) ?(?P<digits>[+-]?[\d.,'’ ]*\d(?:e[+-]?\d+)?) ?"
    r"(?P<suffix>(?:[^\d\s.,/:+-][^\d\s]{0,7}\d?)?)$"
)


def _pattern(mark: str, other: str) -> str:
    group, fraction = f"[{other} '’]", rf"(?:[{mark}]\d*)?"
    grouped = rf"[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}}{fraction}"
    return rf"[+-]?(?:{grouped}|(?:\d+{fraction}|[{mark}]\d+)(?:e[+-]?\d+)?)"


def look_like_numbers(words: pa.Array) -> np.ndarray:
    """Numbers in any style, read or not, so that a column of them is never taken for text."""
    number = f"(?:{_pattern('.', ',')}|{_pattern(',', '.')})"
    return matches(words, rf"\(?{_CURRENCY}?{number} ?[%$€£]?[-)]?")


def parse_quantities(words: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The readings of each word's number, and its currency sign and suffix as a unit, or ""."""
    sign, currency, digits, suffix = pc.extract_regex(words, _QUANTITY).flatten()
    nothing = pa.scalar("", words.type)
    units = pc.binary_join_element_wise(currency, suffix, nothing).fill_null("")
    return parse_numbers(pc.binary_join_element_wise(sign, digits, nothing)), np.array(units)


def parse_numbers(words: pa.Array) -> np.ndarray:
    """[2, words]: the values with a decimal point and with a decimal comma, or NaN."""
    values = np.full((2, len(words)), np.nan)
    for reading, (mark, other) in enumerate([MARKS, MARKS[::-1]]):
        if (valid := matches(words, _pattern(mark, other))).any():
            digits = pc.replace_substring_regex(words.filter(valid), f"[{other} '’+]", "")
            values[reading, valid] = pc.replace_substring(digits, mark, ".").cast(pa.float64())
    return values
