"""The reference of a comparison: the user's, checked, or else the best converged exact run."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from bnnzoo.inference.nuts import NUTS
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.runtime import seeds
from bnnzoo.runtime.errors import FitError, InputError
from bnnzoo.runtime.progress import say
from bnnzoo.studies.common.runner import Runner
from bnnzoo.studies.compare.equal_cost.subject import PlainSubject, Subject, as_subject, digest_of
from bnnzoo.studies.compare.measuring import Row
from bnnzoo.studies.compare.methods import Contender, is_baseline, is_nuts, with_budget
from bnnzoo.studies.references.reference import Fit, Reference

_LAST_RESORT = "NUTS()"
_ANOTHER_MODEL = (
    "The reference is the posterior of another model, other rows or other features, so the distances include "
    "that difference. To compare inference alone, pass the reference itself as the model."
)


@dataclass(frozen=True, eq=False)
class Standard:
    """A reference, with its verdict and with what must be said before it is used."""

    reference: Reference
    verdict: str
    cautions: tuple[str, ...] = ()


def given(reference: Reference | Posterior, subject: Subject) -> Standard:
    """The user's reference, or their own fit as one."""
    if isinstance(reference, Posterior):
        digest, verdict = digest_of(reference.members), reference.diagnostics.verdict
        problems = reference.diagnostics.problems
        reference = Reference.from_fit(subject.prepared, reference)
    else:
        digest, problems = as_subject(reference.prepared).digest(), tuple(reference.problems)
        verdict = "certified" if reference.certified else "not certified"
    if (reference.task is None) != isinstance(subject, PlainSubject):
        raise InputError(
            "One of the model and the reference is a plain PyMC model and the other is not, so they describe "
            "different quantities. Make the reference from this model."
        )
    cautions = [] if digest == subject.digest() else [_ANOTHER_MODEL]
    if verdict not in ("certified", "converged"):
        cautions.append(_doubt(verdict, " ".join(problems)))
    return Standard(reference, verdict, tuple(cautions))


def best(
    subject: Subject,
    methods: Mapping[str, Contender],
    budget: int | None,
    seed: int,
    workers: int | None,
    scheduler: str | None,
    progress: bool,
) -> Standard:
    """A run of its own, at this budget: of NUTS, or else the converged exact one with the highest ESS.

    If none converges, NUTS runs with no budget. No row of the comparison shares its seed or its starts.
    """
    backends = {
        label: (budget and with_budget(method, budget)) or method
        for label, method in methods.items()
        if not is_baseline(method)
    }
    turns = [[label] for label in backends if is_nuts(backends[label])]
    turns += [[label for label in backends if not is_nuts(backends[label])], [_LAST_RESORT]]
    work = partial(_pilot, subject, backends | {_LAST_RESORT: NUTS()}, seeds.derive(seed, "reference"))
    exact: dict[str, tuple[Fit, Row]] = {}
    with Runner(work, workers, scheduler, progress) as runner:
        for labels in filter(None, turns):
            say(f"Running {', '.join(labels)} for a reference.", progress)
            outcomes = dict(runner.run(labels))
            exact |= {k: run for k in labels if (run := outcomes[k].value) and run[1]["exact"]}
            if any(row["verdict"] == "converged" for _, row in exact.values()):
                break
    if not exact:
        raise FitError(
            f"No exact backend gave a fit, so there is no reference. {outcomes[_LAST_RESORT].reason}"
        )
    label = max(exact, key=lambda k: (exact[k][1]["verdict"] == "converged", exact[k][1]["ess"]))
    fit, row = exact[label]
    cautions = [] if row["verdict"] == "converged" else [_doubt(row["verdict"], row["reason"])]
    if label == _LAST_RESORT and not cautions:
        cautions = ["No exact backend converged, so the reference is a run of NUTS() with no budget."]
    return Standard(Reference.from_fit(subject.prepared, fit, name=label), row["verdict"], tuple(cautions))


def _pilot(subject: Subject, backends: Mapping[str, Any], seed: int, label: str) -> tuple[Fit, Row]:
    return subject.fit(backends[label], seeds.derive(seed, label), seeds.derive(seed, "starts"))


def _doubt(verdict: str, why: str) -> str:
    return f"The reference is {verdict}, so a distance from it may be its own fault. {why}".strip()
