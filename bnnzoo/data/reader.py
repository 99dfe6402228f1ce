"""Reading a table from a file as people really save it."""

import os
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from bnnzoo.data.files import binary, formats, source, values
from bnnzoo.data.files.grid import Grid
from bnnzoo.data.files.layout import Layout, find_layout
from bnnzoo.data.files.numbers import MARKS
from bnnzoo.data.files.text import read_text
from bnnzoo.data.frames import LINE, counted, listed
from bnnzoo.data.names import find_name, pick_columns
from bnnzoo.data.table import Expected, FileTable, Reading, ReadingLog
from bnnzoo.runtime.errors import InputError, unknown

_NOT_FOR = {
    "text": ("sheet",),
    "xlsx": ("sep", "encoding"),
    **dict.fromkeys(["Parquet", "Stata"], ("sep", "encoding", "decimal", "header", "sheet", "na")),
    **dict.fromkeys(["SAS", "SAS transport"], ("sep", "decimal", "header", "sheet", "na")),
}


def _choose(names: Sequence[str], like: Expected | None, has_header: bool, log: ReadingLog) -> dict[str, str]:
    """The columns to return, each with its name in the file."""
    if like is None:
        return {name: name for name in names}
    spare = [name for name in names if name not in like.levels]
    found = {name: name if name in names else find_name(name, spare) for name in like.levels}
    absent = [name for name, match in found.items() if match is None]
    by_position = not (like.named and has_header)
    if absent and by_position and len(names) == len(found):
        log.note(f"The columns were matched by position, as {listed(found)}.")
        return dict(zip(found, names, strict=True))
    if absent:
        raise InputError(
            f"The table lacks {counted(len(absent), 'column')} that the model needs: {listed(absent)}. It "
            "has "
            f"{listed(names)}." + f" Without names to match, it must have just {len(found)}." * by_position
        )
    return {name: match for name, match in found.items() if match is not None}


def _given_mark(decimal: str | None) -> str | None:
    marks = {**{mark: mark for mark in MARKS}, **{name: mark for mark, name in MARKS.items()}}
    if decimal is not None and decimal not in marks:
        raise unknown("decimal mark", decimal, MARKS.values())
    return None if decimal is None else marks[decimal]


def _typed(
    columns: Sequence[values.Cells], reading: Reading, like: Expected | None, log: ReadingLog
) -> dict[str, pd.Series | np.ndarray]:
    names = [cells.name for cells in columns]
    declared = pick_columns(reading.categorical, names) if like is None else []
    given, shown, undecided = _given_mark(reading.decimal), set[str](), []
    typed: dict[str, pd.Series | np.ndarray] = {}
    for cells in columns:
        if like is not None and (levels := like.levels[cells.name]) is not None:
            typed[cells.name] = values.as_levels(cells, levels)
        elif cells.name in declared:
            typed[cells.name] = values.as_categories(cells, log)
        else:
            present, spelling = cells.study()
            marks = [mark for mark in spelling.marks if given in (None, mark)]
            if not marks:
                typed[cells.name] = values.as_words(cells, log)
            elif spelling.ambiguous and not given:
                undecided.append((cells, present, spelling))
            else:
                shown.update(marks if len(marks) == 1 else ())
                typed[cells.name] = values.as_numbers(cells, present, spelling, marks[0], log)
    for cells, present, spelling in undecided:
        mark = values.settle_mark(cells, shown, log.facts.get("separator"), log)
        typed[cells.name] = values.as_numbers(cells, present, spelling, mark, log)
    if shown:
        log.facts["decimal mark"] = " and ".join(MARKS[mark] for mark in sorted(shown))
    return {name: typed[name] for name in names}


def _note_totals(frame: pd.DataFrame, log: ReadingLog) -> None:
    numbers = frame.select_dtypes("number")
    last = numbers.iloc[-1].dropna()
    if len(frame) > 5 and last.any():
        with np.errstate(all="ignore"):
            sums = numbers.iloc[:-1].sum()[last.index]
            adds_up = np.isclose(last, sums, rtol=1e-4, atol=0).all()
        if adds_up and (numbers.iloc[:-1] != 0).sum().max() > 4:
            log.note(f"Line {frame.index[-1]} is the sum of the rows above. If it is a total, delete it.")


def _from_grid(
    grid: Grid, layout: Layout, reading: Reading, like: Expected | None, log: ReadingLog
) -> FileTable:
    rows, lines = layout.rows, grid.lines[layout.rows]
    span = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows  # a slice copies nothing
    stored = np.zeros(grid.cells.shape, dtype=bool) if grid.stored is None else grid.stored
    names, index = list(layout.columns), pd.Index(lines, name=LINE)
    columns = [
        values.Cells(name, grid.cells[span, j], lines, stored[span, j], reading.na)
        for name, own in _choose(names, like, layout.has_header, log).items()
        for j in [layout.columns[own]]
    ]
    frame = pd.DataFrame(_typed(columns, reading, like, log)).set_axis(index)
    _note_totals(frame, log)
    copied = pick_columns(like.verbatim if like else (), names)
    verbatim = {name: grid.cells[span, layout.columns[name]].astype(object) for name in copied}
    return FileTable(frame, log, pd.DataFrame(verbatim, index=index))


def _from_typed(whole: pd.DataFrame, reading: Reading, like: Expected | None, log: ReadingLog) -> FileTable:
    names = list(whole.columns)
    chosen = _choose(names, like, True, log)
    frame = whole[list(chosen.values())].set_axis(list(chosen), axis="columns")
    declared = pick_columns(reading.categorical, names) if like is None else []
    copied = pick_columns(like.verbatim if like else (), names)
    return FileTable(frame.astype(dict.fromkeys(declared, "category")), log, whole[copied])


def read(path: str | os.PathLike[str], reading: Reading, like: Expected | None = None) -> FileTable:
    """Read `path`, keeping notes instead of warning. With `like`, return just those columns, typed alike."""
    log = ReadingLog()
    try:
        data = source.load(path)
        kind = log.facts["format"] = formats.format_of(data)
        for option in _NOT_FOR[kind]:
            if getattr(reading, option) != getattr(Reading(), option):
                raise InputError(f"--{option} does not apply to a file in {kind} format. Leave it out.")
        if kind == "text":
            grid = read_text(data, reading, log)
        elif kind == "xlsx":
            grid = binary.read_workbook(data, reading.sheet, log)
        else:
            return _from_typed(binary.read_typed(data, kind, reading.encoding, log), reading, like, log)
        del data
        layout = find_layout(grid, reading.header, list(like.levels) if like else [], log)
        return _from_grid(grid, layout, reading, like, log)
    except InputError as error:
        name, encoding = "Standard input" if path == "-" else path, log.facts.get("encoding", "utf-8")
        hint = "" if encoding == "utf-8" else f" The file was read as {encoding}: see --encoding."
        raise InputError(f"{name}: {error}{hint}") from error.__cause__


def read_table(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: int | str | None = "auto",
    sheet: str | int | None = None,
    na: Iterable[str | float] | str = (),
    categorical: Iterable[str | int] | str = (),
) -> pd.DataFrame:
    """Read a CSV, TSV, xlsx, Parquet, Stata or SAS file into a DataFrame.

    The options are detected unless given. A row left out or a guess made raises a `DataWarning`.
    An ambiguous file raises an `InputError`. Messages name the options as flags, such as `--sep`.

    Parameters
    ----------
    sep
        What separates cells: one character, "tab" or "space".
    decimal
        The decimal mark: "." or ",".
    encoding
        Such as "cp1250". UTF-8, UTF-16, UTF-32 and Windows-1252 need not be named.
    header
        The line with the column names, counted from 1, or None if there is none.
    sheet
        A workbook's sheet, by name or by position from 1.
    na
        Further markers of a missing value, such as -999.
    categorical
        Columns to read as categories, whatever they hold.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"read_table takes the path of a file, not {type(path).__name__}.")
    markers = tuple(map(str, na if isinstance(na, Iterable) and not isinstance(na, str) else [na]))
    declared = (categorical,) if isinstance(categorical, str) else tuple(categorical)
    table = read(path, Reading(sep, decimal, encoding, header, sheet, markers, declared))
    table.warn()
    return table.frame.reset_index(drop=True)
