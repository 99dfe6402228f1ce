"""Finding the columns that a user means, however they were typed."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from bnnzoo.runtime.errors import InputError, unknown


def loose(name: str) -> str:
    """`name` without letter case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def find_name(name: str, names: Sequence[str]) -> str | None:
    """`name` among `names`: itself, else the only one that differs in letter case, spaces or underscores."""
    if name in names:
        return name
    wanted = loose(name)
    close = [other for other in names if loose(other) == wanted]
    return close[0] if len(close) == 1 else None


def pick_column(given: str | int, names: Sequence[str]) -> str:
    """The column with this name or, failing that, at this position: 1 is the first and -1 the last."""
    text = str(given).strip()
    if (found := find_name(text, names)) is not None:
        return found
    if not re.fullmatch(r"-?[0-9]{1,9}", text):
        raise unknown("column", given, names)
    position = int(text)
    if not 1 <= abs(position) <= len(names):
        raise InputError(
            f"There is no column {position}: positions run from 1 to {len(names)}, and -1 is the last."
        )
    return names[position - 1 if position > 0 else position]


def pick_columns(given: Iterable[str | int] | str, names: Sequence[str]) -> list[str]:
    """The columns in `given`. An entry that is not a name itself may be a comma-separated list."""
    picked: list[str] = []
    for entry in map(str, [given] if isinstance(given, str) else given):
        parts = [entry] if find_name(entry, names) else [part for part in entry.split(",") if part.strip()]
        picked += [pick_column(part, names) for part in parts]
    return list(dict.fromkeys(picked))
