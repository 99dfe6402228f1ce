"""Writing a file whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bnnzoo.runtime.errors import BnnzooError


class WriteError(BnnzooError, OSError):
    """A file could not be written. Whatever was there before is untouched."""


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path beside `path`, with its suffix, and move it into place on success."""
    final = Path(path).expanduser()
    scratch = final.with_name(f".{secrets.token_hex(6)}.tmp{final.suffix}")
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        os.replace(scratch, final)
    except OSError as error:
        raise WriteError(f"Could not write {final}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            scratch.unlink()
