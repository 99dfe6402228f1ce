"""Numbers as people write them: 1,234.5 and 1.234,5, with signs, percentages and currencies."""

import re
from dataclasses import dataclass
from decimal import Context, Decimal

import numpy as np

MARKS = {".": "point", ",": "comma"}
_EXACT = Context(prec=50, traps=[])
_GAPS = " \u00a0\u202f\u2009'’"
_MONEY = "$€£¥₹"
_FULL_WIDTH = dict(zip("０１２３４５６７８９．，－＋％", "0123456789.,-+%", strict=True))
_TIDY = str.maketrans({"−": "-", "–": "-", **dict.fromkeys(_GAPS, " "), **_FULL_WIDTH})
_SHAPE = str.maketrans("12345678", "9" * 8)
_LONG_RUN = re.compile(r"(?<=[09]{4})[09]+")
_BARE = str.maketrans({"(": "-", **dict.fromkeys(f") %{_MONEY}")})


def _pattern(decimal: str) -> re.Pattern[str]:
    point, group = re.escape(decimal), re.escape("," if decimal == "." else ".")
    whole = rf"[1-9]\d{{0,2}}(({group}\d{{3}})+|( \d{{3}})+)|[1-9]\d?({group}\d{{2}})+{group}\d{{3}}|\d+"
    digits = rf"(({whole})({point}\d*)?|{point}\d+)([eE][-+]?\d{{1,3}})?|(?i:inf|infinity)"
    amount = rf"([{_MONEY}] ?)?({digits})( ?[%{_MONEY}])?"
    return re.compile(rf" ?([-+]?{amount}|[{_MONEY}] ?-({digits})|\({amount}\)|{amount}-) ?", re.ASCII)


_PATTERNS = {mark: _pattern(mark) for mark in MARKS}


def is_number(cell: str) -> bool:
    """Whether `cell` is a number in either style."""
    tidy = cell.translate(_TIDY)
    return any(pattern.fullmatch(tidy) for pattern in _PATTERNS.values())


@dataclass(frozen=True, eq=False)
class Spelling:
    """How a column's cells are written.

    Attributes
    ----------
    text
        The cells, joined by NUL, so that a million of them are rewritten in one call.
    marks
        The decimal marks under which every cell is a number: none, one or both.
    units
        Each "%" or currency sign, and "" if some cells have none.
    padded
        Whether whole numbers have leading zeros, as codes do.
    """

    text: str
    marks: tuple[str, ...]
    units: frozenset[str] = frozenset()
    padded: bool = False

    @property
    def ambiguous(self) -> bool:
        """Whether the values depend on the decimal mark, and the cells do not tell which it is."""
        return len(self.marks) == 2 and ("." in self.text or "," in self.text)

    def values(self, mark: str) -> np.ndarray:
        """The cells as floats. A percentage becomes a fraction, as it is in a spreadsheet."""
        bare = self.text.replace("," if mark == "." else ".", "").replace(",", ".").translate(_BARE)
        cells = bare.split("\0")
        if "-\0" in bare or bare.endswith("-"):
            cells = ["-" + cell[:-1] if cell.endswith("-") else cell for cell in cells]
        if "%" not in self.units:
            return np.fromiter(map(float, cells), np.float64, len(cells))
        # Decimal arithmetic keeps 7.1% equal to 0.071 to the last bit.
        return np.array([float(Decimal(cell).scaleb(-2, _EXACT)) for cell in cells])


def spelling_of(cells: list[str]) -> Spelling:
    """Study the cells of one column, none of which is missing."""
    if not cells or not is_number(cells[0]):
        return Spelling("", ())
    text = "\0".join(cells).translate(_TIDY)
    # With every digit but 0 made a 9, a column of plain numbers has few distinct shapes to check.
    shapes = {_LONG_RUN.sub("", shape) for shape in set(text.translate(_SHAPE).split("\0"))}
    marks = tuple(mark for mark, pattern in _PATTERNS.items() if all(map(pattern.fullmatch, shapes)))
    if not marks:
        return Spelling("", ())
    units = frozenset("".join(sign for sign in shape if sign in f"%{_MONEY}") for shape in shapes)
    if len(units - {""}) > 1 or ("%" in units and "" in units):
        return Spelling("", ())
    return Spelling(text, marks, units, any(re.fullmatch("0[09]+", shape) for shape in shapes))
