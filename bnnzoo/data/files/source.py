"""Getting a file's bytes within the limits."""

import gzip
import io
import os
import sys
import zlib
from pathlib import Path
from typing import IO

from bnnzoo.runtime import limits
from bnnzoo.runtime.errors import InputError

_BLOCK = 1 << 20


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
