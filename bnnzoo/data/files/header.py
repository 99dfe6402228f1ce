"""Finding the line of column names among titles, notes and data."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from bnnzoo.data.files.markers import AMONG_NUMBERS
from bnnzoo.data.files.numbers import is_number
from bnnzoo.data.names import loose
from bnnzoo.runtime.errors import InputError

_UNIT = re.compile(r"[(\[].*[)\]]|[-=:+]*")


def is_units(cells: Sequence[str]) -> bool:
    """Whether a row holds only bracketed units, such as (kg), or a rule of dashes."""
    ordinary = all(cell == "" or is_number(cell) for cell in cells)
    return not ordinary and all(map(_UNIT.fullmatch, cells))


def _counts_up(head: np.ndarray, numeric: np.ndarray) -> bool:
    """Whether the first row's numbers are names: years in a row, or the 0, 1, 2 that pandas writes."""
    first = head[0, numeric].tolist()
    first = first[1:] if first[:1] == [""] else first
    if len(first) < 2 or len(head) < 3 or not all(cell.isascii() and cell.isdigit() for cell in first):
        return False
    steps = [int(cell) for cell in first]
    if not all(b == a + 1 for a, b in itertools.pairwise(steps)) or 1 < steps[0] < 1900 or steps[0] > 2100:
        return False
    return len(steps) > 4 or not all(cell.isdigit() for cell in head[1:, numeric].ravel())


def _among_text(head: np.ndarray, filled: np.ndarray) -> tuple[int | None, int]:
    """With no numbers to go by, names are the first full row, unless its cells recur below it."""
    full = filled.sum(axis=1) + (~filled[:, 0] & filled[:, 1:].any(axis=1))
    first = int(np.argmax(full >= np.median(full)))
    below = head[first + 1 :]
    recurring = (below[(below != head[first]).any(axis=1)] == head[first]).any(axis=0) & filled[first]
    return (None, first) if recurring.sum() > filled[first].sum() / 2 else (first, first + 1)


def find_header(head: np.ndarray, lines: np.ndarray, known: Sequence[str]) -> tuple[int | None, int]:
    """The position in `head` of the names (None if there are none), and that of the first row of data.

    `head` holds the first rows that are not empty, and `known` any names that are expected. Names are words
    that stand above columns of numbers.
    """
    wanted = set(map(loose, known))
    for row, cells in enumerate(head[:50] if wanted else ()):
        if wanted <= set(map(loose, cells)):
            return row, row + 1
    filled = head != ""
    number = np.array([[is_number(cell) for cell in cells] for cells in head.tolist()])
    word = ~number & np.array([[cell not in AMONG_NUMBERS for cell in cells] for cells in head.tolist()])
    lower = slice(len(head) // 2, None)
    numeric = number[lower].any(axis=0) & (number[lower].sum(axis=0) >= word[lower].sum(axis=0))
    if not numeric.any():
        return _among_text(head, filled)
    words, numbers, sizes = word[:, numeric].sum(axis=1), number[:, numeric].sum(axis=1), filled.sum(axis=1)
    wide = sizes > np.median(sizes[lower]) / 2
    clean = (words == 0) & (numbers > 0) & wide
    data = int(clean.argmax()) if clean.any() else len(head)
    # An unnamed index may leave a header with half of the cells of a two-column table.
    indexed = ~filled[:, 0] & (sizes + 1 >= np.median(sizes[lower]))
    rows = [r for r in range(data) if words[r] and (wide[r] or indexed[r]) and not is_units(head[r])]
    if not rows:
        if data < len(head) and _counts_up(head[data:], numeric):
            return data, data + 1
        return None, int(np.argmax((words == 0) & ((numbers > 0) | wide)))
    best = max((words[r], sizes[r]) for r in rows)
    rows = [r for r in rows if (words[r], sizes[r]) == best]
    last = rows[-1]
    rivals = [r for r in rows[:-1] if lines[last] - lines[r] == last - r and (head[r] != head[last]).any()]
    if rivals := [r for r in rivals if not head[r, 0].startswith("#")]:
        raise InputError(
            f"Lines {lines[rivals[-1]]} and {lines[last]} could each hold the column names. Give the right "
            "one with --header, and delete the other if it lies below."
        )
    return last, last + 1
