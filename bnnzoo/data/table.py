"""What goes into reading a table, and what comes out."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

import pandas as pd

from bnnzoo.data.columns import numbers_in
from bnnzoo.data.names import pick_column, pick_columns
from bnnzoo.runtime.errors import DataWarning, InputError, warn


@dataclass(frozen=True)
class Reading:
    """The options that settle how a file is read. `read_table` describes them."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | str | None = "auto"
    sheet: str | int | None = None
    na: tuple[str, ...] = ()
    categorical: tuple[str | int, ...] = ()


@dataclass(frozen=True)
class Expected:
    """The columns of a training table, so that a second file is typed as that one was.

    Attributes
    ----------
    levels
        For each column, its categories, or None if it holds numbers.
    named
        Whether the names are the user's. If not, columns may be matched by position.
    verbatim
        Further columns to keep as they are written, in `FileTable.verbatim`.
    """

    levels: Mapping[str, tuple[object, ...] | None]
    named: bool = True
    verbatim: tuple[str, ...] = ()

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        """The columns of `frame`."""

        def levels(values: pd.Series) -> tuple[object, ...] | None:
            numeric = not isinstance(values.dtype, pd.CategoricalDtype) and numbers_in(values) is not None
            return None if numeric else tuple(values.dropna().unique())

        return cls({str(name): levels(values) for name, values in frame.items()})


@dataclass(frozen=True)
class Note:
    """A guess or a change that the user should know of. It concerns one column, or the whole table."""

    text: str
    column: str | None = None


@dataclass
class ReadingLog:
    """What the steps of a reading found: plain facts by topic, and notes that deserve a warning."""

    facts: dict[str, str] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)

    def note(self, text: str, column: str | None = None) -> None:
        """Add a note."""
        self.notes.append(Note(text, column))


@dataclass(frozen=True, eq=False)
class FileTable:
    """A file's typed columns, indexed by line where it has lines, and how they were read."""

    frame: pd.DataFrame
    log: ReadingLog
    verbatim: pd.DataFrame

    def warn(self, columns: Collection[object] | None = None) -> None:
        """Raise the notes as warnings, less those on columns other than `columns`."""
        for note in self.log.notes:
            if columns is None or note.column is None or note.column in columns:
                warn(note.text, DataWarning)

    def inputs(
        self, target: str | None, features: Iterable[str] | None, ignore: Iterable[str] | None
    ) -> list[str]:
        """The names of the input columns: `features` or all, less `ignore` and the column named `target`."""
        names = list(self.frame.columns)
        chosen, ignored = pick_columns(features or (), names), pick_columns(ignore or (), names)
        for option, picked in (("--features", chosen), ("--ignore", ignored)):
            if target in picked:
                raise InputError(f"{target!r} is the target, so it cannot be in {option} too.")
        inputs = [name for name in (chosen if features else names) if name != target and name not in ignored]
        if not inputs:
            hint = " If the file has more than one column, name its separator with --sep." * (len(names) == 1)
            raise InputError(f"No input columns are left beside the target.{hint}")
        return inputs

    def select(
        self, target: str | int, features: Iterable[str] | None = None, ignore: Iterable[str] | None = None
    ) -> tuple[pd.DataFrame, pd.Series]:
        """The inputs and the target, each given by name or position."""
        try:
            name = pick_column(target, list(self.frame.columns))
        except InputError as error:
            raise InputError(f"{error} `bnnzoo inspect` shows how the file was read.") from None
        return self.frame[self.inputs(name, features, ignore)], self.frame[name]
