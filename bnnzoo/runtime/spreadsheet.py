"""Writing CSV that a spreadsheet opens without running anything."""

import os
import re
from typing import TYPE_CHECKING, TextIO

from bnnzoo.runtime.files import atomic

if TYPE_CHECKING:
    import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_HARMLESS = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)?")


def as_text(cell: object) -> object:
    """`cell`, behind an apostrophe if it is text that a spreadsheet would take for a formula."""
    if isinstance(cell, str) and _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell):
        return "'" + cell
    return cell


def write_csv(frame: "pd.DataFrame", path_or_stream: str | os.PathLike[str] | TextIO) -> None:
    """Write `frame` as UTF-8 CSV, without its index. A file is written whole or not at all.

    Cells and headers such as ``=1+1`` get a leading apostrophe. Numbers, and labels such as ``-1``, do not.
    """
    import pandas as pd

    safe = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind in "OUS":
            cells = [as_text(cell) for cell in frame.iloc[:, position].tolist()]
            safe.isetitem(position, pd.Series(cells, index=frame.index, dtype=object))
    safe.columns = [as_text(name) for name in frame.columns]
    # The writer quotes a cell for a carriage return only if its line ending holds one.
    texts = [safe.columns, *(column for _, column in safe.items() if column.dtype.kind == "O")]
    returns = any(text.astype(str).str.contains("\r", regex=False).any() for text in texts)
    ending = "\r\n" if returns else "\n"
    if isinstance(path_or_stream, str | os.PathLike):
        with atomic(path_or_stream) as scratch:
            safe.to_csv(scratch, index=False, lineterminator=ending, compression=None)
    else:
        safe.to_csv(path_or_stream, index=False, lineterminator=ending)
