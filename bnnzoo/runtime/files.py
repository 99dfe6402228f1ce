"""Our own files: writing one whole and never over other work, safe CSV, and opening a zip archive."""

import io
import json
import os
import re
import secrets
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from bnnzoo.runtime import limits
from bnnzoo.runtime.errors import BnnzooError, InputError
from bnnzoo.runtime.types import Json

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

_START = 1 << 20  # bytes that identify a file
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_HARMLESS = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)?")
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    RuntimeError,  # a changed byte can ask zipfile for a password, or for a method that it lacks
    EOFError,
    OSError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
)


@dataclass(frozen=True)
class FileKind:
    """A kind of file that bnnzoo writes, with a regular expression that its first bytes match."""

    name: str
    start: bytes


MODEL = FileKind("bnnzoo model", rb"(?s)PK\x03\x04.{26}(rows\.npz|model\.json)")
REPORT = FileKind("bnnzoo report", rb"(?is)<!doctype html>.*bnnzoo")


class WriteError(BnnzooError, OSError):
    """A file could not be written. Whatever was there before is untouched."""


def _real(path: str | os.PathLike[str]) -> Path:
    """The file that `path` means, through links and through "..", even after a folder not yet made."""
    return Path(os.path.realpath(Path(path).expanduser()))


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path beside `path`, with its suffix, and move it into place on success."""
    final = _real(path)
    scratch = final.with_name(f".{secrets.token_hex(6)}.tmp{final.suffix}")
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        os.replace(scratch, final)
    except OSError as error:
        raise WriteError(f"Could not write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def check_target(
    path: str | os.PathLike[str], kind: FileKind, inputs: Iterable[str | os.PathLike[str]] = ()
) -> None:
    """Refuse to write a file of this `kind` at `path`, if that cannot be done or would lose work.

    An empty file may be replaced, and so may an earlier one of the same kind. One of the `inputs` may not,
    under any name or link.
    """
    file = _real(path)
    if os.fspath(path) == "-":
        raise InputError(f"A {kind.name} cannot go to standard output. Name a file in place of '-'.")
    if file.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        raise InputError(f"{path} is a folder. Name a file.")
    if file.exists():
        if not file.is_file():
            raise InputError(f"{path} is not an ordinary file. Name one.")
        sources = [Path(source).expanduser() for source in inputs]
        if any(source.exists() and file.samefile(source) for source in sources):
            raise InputError(f"Writing {path} would overwrite an input. Name another file.")
        with file.open("rb") as stream:
            start = stream.read(_START)
        if start and not re.match(kind.start, start):
            raise InputError(
                f"{path} exists and is not a {kind.name}. Name another file, or delete it first."
            )
    _check_writable(path, file.parent)


def check_folder(path: str | os.PathLike[str]) -> Path:
    """An output folder, refused now and not after the work if it cannot be written. Nothing is created."""
    if os.fspath(path) == "-":
        raise InputError("A folder of results cannot go to standard output. Name a folder in place of '-'.")
    folder = Path(path).expanduser()
    _check_writable(path, folder.absolute())
    return folder


def _check_writable(path: str | os.PathLike[str], folder: Path) -> None:
    nearest = next(parent for parent in (folder, *folder.parents) if parent.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise WriteError(
            f"Could not write {path}: {nearest} is not a folder that you may write in."
        ) from error


class Archive(zipfile.ZipFile):
    """A stored model or reference, open for reading."""

    manifest: Json

    def arrays(self, name: str) -> "dict[str, np.ndarray]":
        """The arrays of the .npz entry `name`. Nothing is unpickled."""
        import numpy as np

        with np.load(io.BytesIO(self.read(name)), allow_pickle=False) as arrays:
            return dict(arrays)


@contextmanager
def open_archive(path: str | os.PathLike[str], noun: str, version: int) -> Iterator[Archive]:
    """Open a "model" or a "reference" of up to this format `version`, and read its manifest `<noun>.json`.

    Build the whole object inside the `with` block, where a missing key or a wrong shape counts as damage.
    """
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"There is no {noun} file at {file}.")
    with file.open("rb") as stream:
        if stream.read(2) != b"PK":
            raise InputError(f"{file} is not a bnnzoo {noun} file.")
    try:
        with Archive(file) as archive:
            unpacked = sum(entry.file_size for entry in archive.infolist())
            limits.MEMORY.check(unpacked / limits.MEGABYTE, f"Unpacked, {file} needs")
            name = f"{noun}.json"
            # A file that is cut short can pass for one of the archives inside it.
            if archive.infolist() and archive.infolist()[0].header_offset and name not in archive.namelist():
                raise zipfile.BadZipFile("its table of contents is missing")
            archive.manifest = manifest = (
                json.loads(archive.read(name)) if name in archive.namelist() else None
            )
            if isinstance(manifest, dict) and manifest.get("version", 0) > version:
                raise InputError(
                    f"{file} has format version {manifest['version']}, from a newer bnnzoo; this one reads "
                    f"up to version {version}. Upgrade bnnzoo to open it."
                )
            if not isinstance(manifest, dict) or manifest.get("format") != f"bnnzoo-{noun}":
                raise InputError(f"{file} is a zip archive, but not a bnnzoo {noun} file.")
            yield archive
    except BnnzooError:
        raise
    except _DAMAGE as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{file} is truncated or damaged ({why}). Copy it again, or make it anew."
        ) from error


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
