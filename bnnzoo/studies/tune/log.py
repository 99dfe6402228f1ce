"""The trials of a search, kept in a JSON file so that it can resume."""

import hashlib
import json
import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from bnnzoo.runtime import seeds
from bnnzoo.runtime.errors import InputError
from bnnzoo.runtime.files import atomic
from bnnzoo.studies.common.holdout import Rows

FORMAT = 1


@dataclass(frozen=True)
class Trial:
    """One setting's cross-validated score. `status` is "ok", "flagged" or "failed", which has no score."""

    setting: dict[str, int]
    score: float | None
    status: str
    reason: str
    seconds: float


def fingerprint(rows: Rows) -> str:
    """A digest of the values in some rows."""
    X = rows.X if isinstance(rows.X, pd.DataFrame) else pd.DataFrame(np.reshape(rows.X, (len(rows), -1)))
    hashes = [pd.util.hash_pandas_object(part, index=False).to_numpy() for part in (X, rows.y)]
    return hashlib.sha256(np.concatenate(hashes).tobytes()).hexdigest()


@dataclass
class Log:
    """A search's seed, its design as text, and its trials so far. Without a `path` nothing is written."""

    path: Path | None
    seed: int
    design: dict[str, str] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)

    @classmethod
    def open(cls, storage: str | os.PathLike[str] | None, seed: int | None) -> Self:
        """The stored search if there is one, whose seed then stands in for None; else a new one."""
        path = None if storage is None else Path(storage).expanduser()
        if path is None or not path.exists():
            return cls(path, seeds.resolve(seed))
        try:
            stored = json.loads(path.read_text(encoding="utf-8"))
            newer = stored["format"] > FORMAT
            log = (
                None
                if newer
                else cls(path, stored["seed"], stored["design"], [Trial(**t) for t in stored["trials"]])
            )
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is not a file that tune wrote. Give storage another name.") from error
        if log is None:
            raise InputError(
                f"{path} has format {stored['format']}, but this bnnzoo reads {FORMAT}. Upgrade it."
            )
        if seed is not None and seed != log.seed:
            raise InputError(f"{path} holds a search with seed {log.seed}. Use that, or another storage.")
        return log

    def claim(self, **design: object) -> None:
        """Record the design, or refuse one that differs from that of the stored trials."""
        text = {name: re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value)) for name, value in design.items()}
        if self.trials and (changed := [name for name in text if text[name] != self.design.get(name)]):
            raise InputError(
                f"{self.path} holds a search with different {' and '.join(changed)}. "
                "Resume it with the same arguments, or give storage another name."
            )
        self.design = text
        self._write()

    def add(self, trial: Trial) -> None:
        """Keep a finished trial."""
        self.trials.append(trial)
        self._write()

    def _write(self) -> None:
        if self.path is not None:
            trials = [asdict(trial) for trial in self.trials]
            stored = {"format": FORMAT, "seed": self.seed, "design": self.design, "trials": trials}
            with atomic(self.path) as scratch:
                scratch.write_text(json.dumps(stored, indent=1), encoding="utf-8")
