"""The shipped results of the standing comparison, which a user's method joins without running the others."""

import gzip
import json
from collections.abc import Collection
from pathlib import Path

from bnnzoo.runtime import files
from bnnzoo.runtime.errors import InputError
from bnnzoo.runtime.types import Json
from bnnzoo.studies.compare.store import CaseKey, Entry, RunKey, Store

FILE = Path(__file__).with_name("standing.json.gz")


def save(store: Store, path: Path | None = None) -> None:
    """Write a comparison's numbers to five digits. Bands are left out, and times, which are one machine's."""

    def brief(record: Json) -> Json:
        kept = {name: value for name, value in record.items() if not name.endswith("seconds")}
        return {name: float(f"{v:.5g}") if isinstance(v, float) else v for name, v in kept.items()}

    parts: Json = {"cases": store.cases, "runs": store.runs}
    content = {name: [(key, brief(one.record)) for key, one in part.items()] for name, part in parts.items()}
    with files.atomic(path or FILE) as scratch:
        scratch.write_bytes(gzip.compress(json.dumps(content | {"design": store.design}).encode(), mtime=0))


def load(prob: float = 0.95) -> Store:
    """The shipped results, for a comparison at this level."""
    if not FILE.is_file():
        raise InputError(
            "This copy of bnnzoo has no results of the standing comparison. In the checkout, "
            "`python -m benchmarks.standing` makes them."
        )
    content = json.loads(gzip.decompress(FILE.read_bytes()))
    if prob != content["design"]["prob"]:
        raise InputError(
            f"The standing comparison has a level of {content['design']['prob']}. Leave out prob."
        )
    cases = {CaseKey(*key): Entry(record, {}) for key, record in content["cases"]}
    return Store(
        content["design"], cases, {RunKey(*key): Entry(record, {}) for key, record in content["runs"]}
    )


def check(shipped: Store, key: CaseKey, record: Json) -> None:
    """Refuse a posterior, by its record, that is not one of those behind the shipped results."""
    if key not in shipped.cases:
        names = ", ".join(key.name for key in shipped.cases)
        raise InputError(
            f"The standing comparison has no results for {key.name or 'this model'!r}. It has: {names}."
        )
    if any(record[part] != shipped.cases[key].record[part] for part in ("model", "test", "given_reference")):
        raise InputError(
            f"The standing comparison's results for {key.name!r} are of another model or other rows. "
            "Pass the shipped reference by its name, and nothing else."
        )


def rivals(shipped: Store, cases: Collection[CaseKey], own: Collection[str]) -> dict[RunKey, Entry]:
    """The shipped runs on these posteriors, less those of the labels that the user has taken."""
    return {
        key: Entry(run.record | {"shipped": True}, run.arrays)
        for key, run in shipped.runs.items()
        if key.case in cases and key.backend not in own
    }
