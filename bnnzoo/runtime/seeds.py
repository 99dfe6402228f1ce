"""Seeds. Every stage derives its own from one root, and no global random state is touched."""

import hashlib
import secrets

from bnnzoo.runtime.checks import count


def resolve(seed: int | None) -> int:
    """The user's seed, checked, or a fresh one to record when it is None."""
    return secrets.randbits(31) if seed is None else count("seed", seed, minimum=0)


def derive(seed: int, *labels: str | int) -> int:
    """A 63-bit seed for one purpose: the same in every process, and unrelated between labels."""
    text = "\x1f".join(str(part) for part in (seed, *labels))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big") >> 1
