"""What a column looks like, whatever its type says: numbers, dates or identifiers."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

FEW_LEVELS = 10
"""Up to this many distinct values may be categories, even if they are written as numbers."""

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"\d{1,2}:\d{2}(:\d{2}([.,]\d+)?)?\s?([ap]m)?\s?(z|utc|[+-]\d{2}:?\d{2})?"
_DAY = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/.]\d{1,2}[-/.](\d{4}|\d{2})|(19|20)\d{2}[-/](0\d|1[0-2])"
    rf"|\d{{1,2}}[-. ]+{_MONTH}[-, ]+\d{{2,4}}|{_MONTH}[- ](\d{{1,2}},? )?\d{{4}}"
)
_DATE = re.compile(rf"({_DAY})([t, ]+{_CLOCK})?|{_CLOCK}", re.IGNORECASE)
_NUMBER = re.compile(
    r"[-+−(]?[$€£¥]?\s?[-+−]?([.,]?\d[\d.,'’\s]*)([eE][-+]?\d+)?\s?([%$€£¥)]|(?<=\s)[^\s\d]{1,5})?"
)
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|key)|index|idx|row|rownames|no\.?|#|unnamed: \d+)|.*[a-z]I[dD]"
)
_SAMPLE = 2_000


def _share(values: pd.Series, pattern: re.Pattern[str]) -> float:
    sample = values.iloc[:: max(1, len(values) // _SAMPLE)].dropna()
    return sum(bool(pattern.fullmatch(str(cell).strip())) for cell in sample) / max(1, len(sample))


def like_dates(values: pd.Series) -> bool:
    """Whether `values` are dates, times or durations, by type or by how most of them are written."""
    if values.dtype.kind in "mM" or isinstance(values.dtype, pd.PeriodDtype):
        return True
    return values.dtype.kind in "OU" and _share(values, _DATE) > 0.8


def like_numbers(values: pd.Series) -> bool:
    """Whether most of these text `values` are written as numbers, in any country's style."""
    return _share(values, _NUMBER) > 0.5


def first_word(values: pd.Series) -> int | None:
    """The position of the first value that is not written as a number."""
    cells = zip(values, values.notna(), strict=True)
    odd = (i for i, (cell, there) in enumerate(cells) if there and not _NUMBER.fullmatch(str(cell).strip()))
    return next(odd, None)


def mostly_distinct(levels: int, rows: int) -> bool:
    """Whether text has too few repeats to be a category: most of its levels would be seen once."""
    return levels > FEW_LEVELS and levels > 0.7 * rows


def respellings(labels: Iterable[object]) -> list[str]:
    """The first group of `labels` that differ only in letter case, spaces or how an accent is stored."""
    groups = defaultdict[str, list[str]](list)
    for label in sorted({label for label in labels if isinstance(label, str)}):
        groups["".join(unicodedata.normalize("NFKC", label).casefold().split())].append(label)
    return next((group for group in groups.values() if len(group) > 1), [])


def like_class_codes(numbers: np.ndarray) -> bool:
    """Whether `numbers` repeat up to five whole values, or up to ten that count from 0 or 1."""
    codes = np.unique(numbers)
    if not 2 < len(codes) <= min(FEW_LEVELS, len(numbers) / 3) or (codes % 1).any():
        return False
    return len(codes) <= 5 or (codes[0] in (0, 1) and bool((np.diff(codes) == 1).all()))


def like_row_numbers(name: str, numbers: np.ndarray) -> bool:
    """Whether `numbers` count the rows, or are distinct whole numbers under a name such as "id"."""
    if len(numbers) <= FEW_LEVELS:
        return False
    if numbers[0] in (0, 1) and (np.diff(numbers) == 1).all():
        return True
    return bool(_ID_NAME.fullmatch(name) and (numbers % 1 == 0).all() and pd.Index(numbers).is_unique)
