"""Tables from NumPy, pandas, Polars or plain Python in one form, and the names of their columns and cells."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress

import narwhals as nw
import numpy as np
import pandas as pd

from bnnzoo.runtime.errors import InputError, unknown

MISSING_POLICIES = ("refuse", "drop", "impute")
LINE = "line"
"""The name of an index that holds each row's line in the file it came from."""


class UncutFrame(pd.DataFrame):
    """A table that prints every column, where pandas would hide some to fit a long label on the line."""

    def __repr__(self) -> str:
        with pd.option_context("display.max_columns", None, "display.expand_frame_repr", False):
            return super().__repr__()


def _from_narwhals(series: nw.Series) -> pd.Series:
    """Column by column, since `to_pandas` would need PyArrow."""
    name = series.name or None
    if isinstance(series.dtype, nw.Enum):
        return pd.Series(pd.Categorical(series.to_list(), series.dtype.categories, ordered=True), name=name)
    if series.dtype == nw.Categorical:
        return pd.Series(series.to_list(), name=name, dtype="category")
    if series.dtype.is_nested():
        return pd.Series(series.to_list(), name=name, dtype=object)
    return pd.Series(series.to_numpy(), name=name)


def as_pandas(value: object, what: str) -> pd.DataFrame | pd.Series | None:
    """`value` as a pandas object if it carries names or an index of its own, else None."""
    if isinstance(value, pd.DataFrame | pd.Series):
        return value
    if isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(value)
    table = nw.from_native(value, allow_series=True, pass_through=True)
    if isinstance(table, nw.Series):
        return _from_narwhals(table)
    if isinstance(table, nw.DataFrame | nw.LazyFrame):
        columns = table.lazy().collect().iter_columns()
        return pd.DataFrame({column.name: _from_narwhals(column) for column in columns})
    try:
        if isinstance(value, list) and value and all(isinstance(row, Mapping) for row in value):
            return pd.DataFrame(value)
        if not isinstance(value, Mapping) or hasattr(value, "toarray"):  # a sparse matrix can be a dict
            return None
        one_row = all(np.ndim(cell) == 0 for cell in value.values())
        return pd.DataFrame([value] if one_row else dict(value))
    except ValueError as error:
        raise InputError(f"The columns of {what} do not make a table: {error}.") from error


def as_array(value: object, what: str) -> np.ndarray:
    """`value` as a dense, real array. Masked entries become missing, and numbers beside text stay numbers."""
    if value is None or isinstance(value, str | bytes) or hasattr(value, "__fspath__"):
        hint = "" if value is None else " To read a file, use bnnzoo.read_table."
        raise InputError(f"{what} must be an array or a table, not {value!r:.60}.{hint}")
    if hasattr(value, "toarray"):
        raise InputError(f"{what} is a sparse matrix, which is not supported. Pass {what}.toarray().")
    if isinstance(value, np.ma.MaskedArray):
        array = np.array(value.tolist(), dtype=object) if np.ma.is_masked(value) else value.data
    else:
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise InputError(
                f"The rows of {what} differ in length. Give every row the same shape."
            ) from error
    if array.dtype.kind == "c":
        raise InputError(f"Complex data not supported: split {what} into its real and imaginary parts.")
    if array.dtype.kind in "US":
        return array.astype(str).astype(object) if hasattr(value, "dtype") else np.array(value, dtype=object)
    return array


def unique(names: Iterable[object]) -> list[str]:
    """`names` as text, with repeats told apart as a, a.1, a.2."""
    texts = [str(name) for name in names]
    taken, repeats, result = set(texts), dict[str, int](), []
    for text in texts:
        name = text
        while text in repeats and name in taken:
            repeats[text] += 1
            name = f"{text}.{repeats[text]}"
        repeats.setdefault(text, 0)
        taken.add(name)
        result.append(name)
    return result


def as_frame(X: object) -> tuple[pd.DataFrame, bool]:
    """`X` as a DataFrame with unique text names, and whether those names are the user's own."""
    table = as_pandas(X, "X")
    if isinstance(table, pd.Series):
        table = table.to_frame() if table.name is not None else table.to_frame(0)
    if table is None:
        array = as_array(X, "X")
        if array.ndim > 2:
            raise InputError(
                f"X has shape {array.shape}, but a table has rows and columns only. Flatten it with "
                "X.reshape(len(X), -1), or use a Keras model of your own as the network."
            )
        table = pd.DataFrame(array.ravel() if array.ndim < 2 else array, copy=False)
    if len(table) == 0:
        raise InputError("X has no rows.")
    if table.shape[1] == 0:
        raise InputError("X has no columns. At least one input is needed.")
    named = list(table.columns) != list(range(table.shape[1]))
    names = unique(table.columns) if named else [f"x{j}" for j in range(table.shape[1])]
    return table.set_axis(names, axis="columns"), named


def row_name(index: pd.Index, position: int) -> str:
    """How a message refers to one row: by its line in a file, else by its position and label."""
    label = index[position]
    if index.name == LINE:
        return f"line {label}"
    return f"row {position}" if str(label) == str(position) else f"row {position} (index {label})"


def listed(names: Iterable[object], most: int = 8, form: str = "{!r:.60}") -> str:
    """A few of `names`, quoted, for a message."""
    texts = [form.format(name) for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def counted(n: int, noun: str) -> str:
    """For example "1 row" or "1,200 rows"."""
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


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


def match_columns(wanted: Sequence[str], given: Sequence[str], subject: str) -> list[str]:
    """The name among `given` of each column that a model needs. `subject` starts a refusal."""
    present = set(given)
    spare = sorted(present.difference(wanted))
    found = [name if name in present else find_name(name, spare) for name in wanted]
    if absent := [name for name, match in zip(wanted, found, strict=True) if match is None]:
        raise InputError(
            f"{subject} {counted(len(absent), 'column')} that the model needs: {listed(absent)}. "
            f"The columns given are {listed(given)}."
        )
    return [name for name in found if name is not None]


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


def describe_cells(mask: np.ndarray, index: pd.Index, names: Sequence[str], noun: str) -> str:
    """How many cells of the (rows, columns) `mask` are set, and where the first one is."""
    row, column = divmod(int(mask.argmax()), mask.shape[1])
    total = int(np.count_nonzero(mask))
    text = f"{counted(total, noun)}{', the first' if total > 1 else ''} in {row_name(index, row)}"
    if not names:
        return text
    others = [names[j] for j in np.flatnonzero(mask.any(axis=0)).tolist() if j != column]
    return f"{text}, column {names[column]!r}" + (f" (also in {listed(others)})" if others else "")


def refuse_missing(mask: np.ndarray, index: pd.Index, names: Sequence[str], advice: str) -> None:
    """Refuse inputs if any cell of `mask` is set."""
    if mask.any():
        where = describe_cells(mask, index, names, "missing (NaN) value")
        raise InputError(f"The inputs have {where}. {advice}", fix=("--missing", "impute") if names else ())


def refuse_infinite(mask: np.ndarray, index: pd.Index, names: Sequence[str]) -> None:
    """Refuse inputs if any cell of `mask` is set."""
    if mask.any():
        raise InputError(
            f"The inputs have {describe_cells(mask, index, names, 'infinite value')}. "
            "Replace inf by a number, or by a missing value.",
            fix=[word for name in compress(names, mask.any(axis=0)) for word in ("--ignore", name)],
        )


def tensor_gaps(array: np.ndarray) -> np.ndarray:
    """Where an N-d array is NaN, with shape (rows, cells in a row). Infinity is refused."""
    flat = array.reshape(len(array), -1)
    if array.dtype.kind != "f":
        return np.zeros((len(array), 1), dtype=bool)
    refuse_infinite(np.isinf(flat), pd.RangeIndex(len(flat)), ())
    return np.isnan(flat)
