"""Workbooks and Parquet files, through pandas' readers, after a look at their unpacked size."""

import datetime
import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd

from bnnzoo.data.files.grid import Grid
from bnnzoo.data.frames import listed, unique
from bnnzoo.data.names import find_name
from bnnzoo.data.table import Log
from bnnzoo.runtime import limits
from bnnzoo.runtime.errors import BnnzooError, InputError, require_extra, unknown


@contextmanager
def _damage(kind: str) -> Iterator[None]:
    """The readers report a damaged file with errors of many types."""
    try:
        yield
    except (BnnzooError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"The {kind} file is damaged or cut short ({error}). Save it again.") from error


def _as_text(cell: object) -> str:
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    return "#N/A" if cell != cell else str(cell)


def _pick_sheet(book: pd.ExcelFile, wanted: str | int | None, log: Log) -> pd.DataFrame:
    def parse(name: str, rows: int | None = None) -> pd.DataFrame:
        return book.parse(name, header=None, dtype=object, na_filter=False, nrows=rows)

    names = [str(name) for name in book.sheet_names]
    if wanted is not None:
        positions = {str(j): name for j, name in enumerate(names, start=1)}
        chosen = find_name(str(wanted), names) or positions.get(str(wanted))
        if chosen is None:
            raise unknown("sheet", wanted, names)
    else:
        visible = [name for name in names if book.book[name].sheet_state == "visible"] or names
        sizes = {name: int((parse(name, 200) != "").to_numpy().sum()) for name in visible}
        # A cover sheet or a few notes may come before the data.
        chosen = next(name for name in visible if sizes[name] >= max(sizes.values()) / 4)
        if others := [name for name in visible if sizes[name] and name != chosen]:
            log.note(f"Read the sheet {chosen!r}, not {listed(others)}. Choose another with --sheet.")
    log.facts["sheet"] = chosen
    return parse(chosen)


def read_workbook(data: bytes, sheet: str | int | None, log: Log) -> Grid:
    """The cells of one sheet. A formula gives the value that the spreadsheet last saved for it."""
    log.facts["format"] = "xlsx"
    with _damage("xlsx"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # of styles and extensions, which are not read
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if not any(name.startswith("xl/") and name.endswith(".xml") for name in archive.namelist()):
                raise InputError(
                    "This is a zip archive, but not an xlsx workbook. Give a table as CSV or xlsx."
                )
            size = sum(member.file_size for member in archive.infolist())
        limits.UNPACKED.check(size / limits.MEGABYTE, "The workbook unpacks to")
        with pd.ExcelFile(io.BytesIO(data), engine="openpyxl") as book:
            values = _pick_sheet(book, sheet, log).to_numpy()
    grid = Grid.of((line, list(map(_as_text, row))) for line, row in enumerate(values, start=1))
    stored = [[type(cell) in (int, float) and cell == cell for cell in row] for row in values]
    return replace(grid, stored=np.array(stored, dtype=bool))


def read_parquet(data: bytes, log: Log) -> pd.DataFrame:
    """A Parquet file's columns, with the types that it stores. A named index becomes a column."""
    log.facts["format"] = "Parquet"
    parquet = require_extra("pyarrow.parquet", "parquet", "Reading Parquet")
    with _damage("Parquet"):
        meta = parquet.read_metadata(io.BytesIO(data))
        stated = sum(meta.row_group(j).total_byte_size for j in range(meta.num_row_groups))
        size = max(stated, 8 * meta.num_rows * meta.num_columns)
        limits.UNPACKED.check(size / limits.MEGABYTE, "The Parquet file unpacks to")
        frame = pd.read_parquet(io.BytesIO(data), engine="pyarrow")
    if len(frame) == 0:
        raise InputError("The table has no rows.")
    named = any(name is not None and name not in frame for name in frame.index.names)
    frame = frame.reset_index(drop=not named, allow_duplicates=True)
    return frame.set_axis(unique(str(name).strip() for name in frame.columns), axis="columns")
