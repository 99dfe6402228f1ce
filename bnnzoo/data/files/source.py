"""Getting a file's bytes within the limits, and telling what kind of file it is."""

import gzip
import io
import os
import sys
import zlib
from pathlib import Path
from typing import IO, Literal

from bnnzoo.runtime import limits
from bnnzoo.runtime.errors import InputError

_BLOCK = 1 << 20
_OTHER_KINDS = {
    b"\xd0\xcf\x11\xe0": "an old .xls workbook, or one with a password",
    b"%PDF": "a PDF",
    b"\x89HDF": "an HDF5 or netCDF file",
    b"\x93NUMPY": "a NumPy file",
    b"ARROW1": "a Feather file",
    b"SQLite format": "an SQLite database",
    b"<": "HTML or XML",
    b"{": "JSON",
    b"[{": "JSON",
    b"[\n": "JSON",
}


def _drain(stream: IO[bytes] | gzip.GzipFile, limit: limits.Limit, subject: str) -> bytes:
    """Read a stream of unknown size, stopping as soon as it passes `limit`."""
    data = io.BytesIO()
    while block := stream.read(_BLOCK):
        data.write(block)
        limit.check(data.tell() / limits.MEGABYTE, subject)
    return data.getvalue()


def load(path: str | os.PathLike[str]) -> bytes:
    """The bytes of `path`, or of standard input for "-", unpacked if they are gzipped."""
    if path == "-":
        data = _drain(sys.stdin.buffer, limits.FILE, "The input has at least")
    else:
        file = Path(path).expanduser()
        try:
            limits.FILE.check(file.stat().st_size / limits.MEGABYTE, "The file has")
            with file.open("rb") as stream:
                data = _drain(stream, limits.FILE, "The file has at least")
        except OSError as error:
            raise InputError(f"Could not read the file: {error.strerror}.") from error
    if data.startswith(b"\x1f\x8b"):
        try:
            data = _drain(gzip.GzipFile(fileobj=io.BytesIO(data)), limits.UNPACKED, "It unpacks to at least")
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"The gzip file is damaged or cut short ({error}).") from error
    return data


def kind_of(data: bytes) -> Literal["xlsx", "parquet", "text"]:
    """The format, told from the first bytes, since a file's suffix is often wrong."""
    if data.startswith(b"PK\x03\x04"):
        return "xlsx"
    if data.startswith(b"PAR1\x15"):
        return "parquet"
    for start, kind in _OTHER_KINDS.items():
        markup = start != b"<" or data[1:5].lower() in (b"?xml", b"!doc", b"html", b"tabl")
        if data.startswith(start) and markup:
            raise InputError(f"This is {kind}, not a table that bnnzoo reads. Save it as CSV or xlsx.")
    return "text"
