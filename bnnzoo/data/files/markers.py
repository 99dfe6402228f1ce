"""How missing values are written."""

_SPREADSHEET_ERRORS = ("#N/A", "#NA", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!")


def _spellings(*words: str) -> frozenset[str]:
    return frozenset(form for word in words for form in (word, word.lower(), word.upper(), word.title()))


ANYWHERE = frozenset(
    {"", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "\\N", *_SPREADSHEET_ERRORS}
)
"""Missing in any column."""

AMONG_NUMBERS = ANYWHERE | _spellings(
    "na", "n/a", "n.a.", "nan", "-nan", "null", "none", "missing", "-", "--", "–", "—", "."
)
"""Missing in a column of numbers or booleans. Elsewhere "None" and "-" are levels like any other."""
