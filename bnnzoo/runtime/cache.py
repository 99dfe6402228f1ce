"""Compiled programs on disk, so that a new process need not compile them again.

JAX's own disk cache is a setting of the whole process, is unbounded by default, and never replaces a
truncated entry. Entries here are written atomically and carry a checksum, so workers need no lock.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from bnnzoo.runtime.files import atomic

MAX_BYTES = 1 << 30
_SUFFIX = ".xla"
_CHECKSUM = hashlib.sha256().digest_size


def folder() -> Path | None:
    """`BNNZOO_CACHE`, or else the user's cache folder. The value "off" turns the cache off."""
    chosen = os.environ.get("BNNZOO_CACHE")
    if chosen == "off":
        return None
    return Path(chosen).expanduser() if chosen else user_cache_path("bnnzoo")


def read(key: str) -> bytes | None:
    """The entry under `key`, or None if it is absent, damaged or another user's."""
    if (root := folder()) is None:
        return None
    path = root / (key + _SUFFIX)
    try:
        # An entry is machine code, so only the user's own may run.
        if hasattr(os, "getuid") and path.stat().st_uid != os.getuid():
            return None
        stored = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    payload = stored[_CHECKSUM:]
    return payload if hashlib.sha256(payload).digest() == stored[:_CHECKSUM] else None


def write(key: str, payload: bytes) -> None:
    """Store an entry, and drop the least recently used past `MAX_BYTES`. A failure costs only speed."""
    if (root := folder()) is None:
        return
    with suppress(OSError):
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic(root / (key + _SUFFIX)) as scratch:
            scratch.write_bytes(hashlib.sha256(payload).digest() + payload)
        entries = [(path.stat(), path) for path in root.glob(f"[!.]*{_SUFFIX}")]
        used = 0
        for stat, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            used += stat.st_size
            if used > MAX_BYTES:
                path.unlink(missing_ok=True)
