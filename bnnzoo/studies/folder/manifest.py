"""The record of a design in its folder, and whether another design may continue there."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bnnzoo.runtime.errors import InputError
from bnnzoo.studies.common.page import versions
from bnnzoo.studies.design.fingerprint import fingerprint
from bnnzoo.studies.design.settings import shown
from bnnzoo.studies.design.specs import describe, encode

if TYPE_CHECKING:
    from bnnzoo.studies.study import Study

type Record = dict[str, Any]


def record(study: "Study") -> Record:
    """The design as JSON values."""
    problems = {
        case.name: {
            "fingerprint": fingerprint(case.problem),
            "definition": describe(case.problem),
            "spec": encode(case.problem),
            "n": list(case.n),
            "note": case.note,
        }
        for case in study.problems
    }
    methods = {
        method.name: {
            "fingerprint": fingerprint(method.definition),
            "definition": method.describe(),
            "spec": encode(method.definition),
            "ball": method.ball,
            "point": {
                key: value if isinstance(value, int | float) else shown(value)
                for key, value in method.point.items()
            },
        }
        for method in study.methods
    }
    metrics = {name: fingerprint(metric) for name, metric in study.metrics.items()}
    plain = {key: getattr(study, key) for key in ("name", "description", "seed", "test")}
    return {**plain, "problems": problems, "methods": methods, "metrics": metrics, "versions": [versions()]}


def merge(
    stored: Record | None, new: Record, cells: Collection[tuple[str, int, str]], folder: Path
) -> Record:
    """The record after `new` joins the folder, whose rows are those of `cells`, or a refusal."""
    if stored is None or not cells:
        return new
    check(stored, new, cells, folder)
    merged = {**new, "name": new["name"] or stored["name"]}
    merged["description"] = new["description"] or stored["description"]
    for kind in ("problems", "methods"):
        merged[kind] = new[kind] if stored[kind].keys() <= new[kind].keys() else stored[kind] | new[kind]
    for name, entry in merged["problems"].items():
        sizes = {*entry["n"], *(n for problem, n, _ in cells if problem == name)}
        merged["problems"][name] = {**entry, "n": sorted(sizes)}
    merged["versions"] = stored["versions"] + [v for v in new["versions"] if v not in stored["versions"]]
    return merged


def check(stored: Record, new: Record, cells: Collection[tuple[str, int, str]], folder: Path) -> None:
    """Refuse a design whose rows could not stand beside the stored ones, naming each difference."""
    found = [
        f"its {key} is {stored[key]!r}, not {new[key]!r}"
        for key in ("name", "seed", "test")
        if stored[key] != new[key] and "" not in (stored[key], new[key])
    ]
    used = {"problem": {cell[0] for cell in cells}, "method": {cell[2] for cell in cells}}
    for kind, names in used.items():
        for name in sorted(names & new[kind + "s"].keys()):
            before, now = stored[kind + "s"][name], new[kind + "s"][name]
            if before["fingerprint"] != now["fingerprint"]:
                detail = f"was {before['definition']}, and is now {now['definition']}"
                if before["definition"] == now["definition"]:
                    detail = "has changed, in its code or in a value that it reads"
                found.append(f"the {kind} {name!r} {detail}")
    for name in sorted(stored["metrics"] | new["metrics"]):
        if stored["metrics"].get(name) != new["metrics"].get(name):
            found.append(f"the metric {name!r} was added, removed or changed")
    had = {cell[:2] for cell in cells}
    wanted = {(name, n) for name, entry in new["problems"].items() for n in entry["n"]}
    if had - wanted and wanted - had:  # neither an extension nor a part
        found.append(f"it holds {_listed(had - wanted)} where this design has {_listed(wanted - had)}")
    if found:
        raise InputError(
            f"{folder} holds a different study: {'; '.join(found)}. Choose another folder, or restore the "
            "design. A changed method can be added under a new name."
        )


def _listed(pairs: Collection[tuple[str, int]]) -> str:
    names = [f"the problem {name!r} at n = {n}" for name, n in sorted(pairs)]
    return ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
