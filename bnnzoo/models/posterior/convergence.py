"""Judging a fit by its function, never by its weights."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bnnzoo.evaluation.diagnostics import PARETO_LIMIT, Diagnostics, chain_diagnostics, pareto_k
from bnnzoo.inference.core.result import Report, divergence_problems
from bnnzoo.models.likelihoods.protocol import member
from bnnzoo.runtime.errors import ConvergenceWarning, InputError, warn

if TYPE_CHECKING:
    from bnnzoo.models.posterior.posterior import Posterior

_POINTS = 50


def judged(posterior: Posterior) -> Posterior:
    """The posterior, with its `diagnostics` set."""
    values, idata = _watched(posterior), posterior.idata
    report = Report.of(idata)
    stats = idata["sample_stats"].data_vars if "sample_stats" in idata.children else {}
    problems, notes, found = list(report.problems), list(report.notes), Diagnostics()
    if "backend" not in idata.attrs and "diverging" in stats:
        problems += divergence_problems(stats["diverging"].values)
    if not np.isfinite(values).all():
        problems.append(
            "The function is not finite in some draws. Standardise the data, or use a tighter prior."
        )
    elif report.kind == "markov":
        found = chain_diagnostics(values)
        if not found.ok and posterior.design.hidden:
            notes.append(
                "Chains of a full network often stay in different modes. Pooled, they may still predict "
                "well, as a deep ensemble does: check that on held-out rows."
            )
    elif report.kind == "ensemble":
        across = chain_diagnostics(values)
        if across.rhat is None or np.isinf(across.rhat):
            problems += across.problems
        else:
            notes.append(
                f"Each chain explores its own mode (R-hat across them is {across.rhat:.2f}), so the draws "
                "are an ensemble and not the whole posterior."
            )
    elif "log_ratio" in stats:
        found = Diagnostics(pareto_k=pareto_k(stats["log_ratio"].values))
        if found.pareto_k is not None and found.pareto_k > PARETO_LIMIT:
            notes.append(
                f"Pareto k is above {PARETO_LIMIT}: the approximation is not close to the posterior."
            )
    posterior.diagnostics = replace(found, problems=(*problems, *found.problems), notes=tuple(notes))
    return posterior


def announce[P: Posterior](posterior: P) -> P:
    """The posterior, after a warning if it failed its diagnostics."""
    if not posterior.diagnostics.ok:
        problems = " ".join(posterior.diagnostics.problems)
        warn(f"This fit by {posterior.backend} has not converged. {problems}", ConvergenceWarning)
    return posterior


def _watched(posterior: Posterior) -> np.ndarray:
    """The link at some of the training rows, and the noise, with shape (chain, draw, points).

    The link ranks draws as the response does, and still varies where a probability has rounded to one.
    """
    draws, rows = posterior.draws, posterior.design.rows
    count = min(len(rows.y), max(_POINTS // rows.outputs, 10))
    chosen = np.random.default_rng(0).choice(len(rows.y), count, replace=False)
    link = np.concatenate(draws.map(rows.X[chosen], lambda link, _: link), axis=1)
    if rows.task == "classes":
        link = link - link.mean(-1, keepdims=True)
    try:
        draws.law(link)
    except KeyError as error:
        raise InputError(
            f"The draws lack the likelihood's parameter {error}. An ensemble takes it from estimate()."
        ) from error
    names = member(rows.likelihood, "estimate")(np.ones(2), rows.units)
    series = [link.reshape(draws.count, -1), *(draws.parameters[k] for k in names if k in draws.parameters)]
    return np.hstack(series).reshape(draws.chains, draws.count // draws.chains, -1)
