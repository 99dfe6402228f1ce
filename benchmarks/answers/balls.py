"""`CrossFit()`'s bias-aware ball and band, beside a Gaussian process, BART and mgcv."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bnnzoo as bz
from benchmarks import RESULTS
from benchmarks.answers import peers
from benchmarks.answers.truths import FRESH
from bnnzoo.studies.study import store
from bnnzoo.studies.study.metrics import Fit

SEED, REPLICATES, PEER_REPLICATES = 1, 20, 5
OURS = bz.Method("bnnzoo", bz.CrossFit(), bz.Metropolis(draws=500, chains=2), ball="bias-aware")
_MOST_ROWS = 1_000  # for a regression, since the Gaussian process costs their cube
_CLASSES = ("g0", "islands")


def problems() -> list[dict[str, Any]]:
    """Those of the study `hard-truths`, and the fresh ones."""
    hard = [
        {"name": case.name, "n": [n if case.name in _CLASSES else min(n, _MOST_ROWS) for n in case.n]}
        for case in bz.Study.from_toml("hard-truths").problems
    ]
    return hard + [{"use": truth, "name": truth.name, "n": n, "note": "fresh"} for truth, n in FRESH.items()]


def band(fit: Fit) -> dict[str, float]:
    """Whether the bias-aware band held the whole truth, whether it warned, and its mean half-width."""
    found = bz.bias_aware_band(fit.posterior, fit.grid)
    half = np.mean(found.band()[1] - found.center)
    return {"band_held": found.contains(fit.truth), "band_warned": bool(found.warning), "band_half": half}


def ours() -> bz.Study:
    """Our method on every truth."""
    return bz.Study(problems(), [OURS], replicates=REPLICATES, seed=SEED, test=0, metrics=[band])


def others() -> bz.Study:
    """The peers, on the same data as our first replicates."""
    cases = [case for case in problems() if case["name"] not in _CLASSES]
    dimension = {case["name"]: (case.get("use") or bz.problems.get(case["name"])).dimension for case in cases}
    methods = [
        bz.Method("gp", peers.gaussian_process),
        bz.Method("bart", peers.bart),
        bz.Method("mgcv", peers.mgcv, problems=[name for name in dimension if dimension[name] <= 2]),
    ]
    return bz.Study(cases, methods, replicates=PEER_REPLICATES, seed=SEED, test=0)


def large() -> bz.Study:
    """Our method on Casara's four problems."""
    return bz.Study(["g0", "g1", "g2", "g3"], [OURS], 15_000, 40, SEED, test=0, metrics=[band])


def coverage(folder: Path) -> pd.DataFrame:
    """For each truth: how often the ball and the band held it, warned, or missed in silence."""
    fits = bz.load_study(folder).replicates
    covers, warned = fits["error"] <= fits["radius"], fits["warning"].fillna("") != ""
    counts = {
        "replicates": 1,
        "flagged": fits["status"] != "ok",
        "covers": covers,
        "warned": warned,
        "silent_misses": ~covers & ~warned,
        "band_holds": fits["band_held"] == 1,
        "band_warned": fits["band_warned"] == 1,
        "band_silent_misses": (fits["band_held"] == 0) & (fits["band_warned"] == 0),
    }
    cells = fits.assign(**counts).groupby(["problem", "n"], sort=False)
    means = cells[["error", "radius", "band_half"]].mean()
    return cells[list(counts)].sum().join(means).assign(plain_covers=_plain_covers(folder))


def _plain_covers(folder: Path) -> pd.Series:
    """How often the ball held each truth before it was widened."""
    with store.reading(folder) as opened:
        fits, radii = opened.table(), opened.radii(0.95, "l2")
    return (radii - fits["error"] >= 0).groupby([fits["problem"], fits["n"]]).sum()


def beside_peers(own: Path, other: Path) -> pd.DataFrame:
    """Mean errors on the replicates that all methods saw, and our error and radius over the best error.

    Without a folder of the peers' fits, their stored figures are used, which are of the same data.
    """
    ours = _first_means(own)
    if other.exists():
        theirs = _first_means(other)
    else:
        theirs = pd.read_csv(RESULTS / "answers-peers.csv", index_col=["problem", "n"])
    errors, covers = (theirs.filter(regex=f"^(?!{OURS.name}).*_{name}$") for name in ("error", "covers"))
    best = errors.min(axis=1)
    ratios = {f"{name}_ratio": ours[f"{OURS.name}_{name}"] / best for name in ("error", "radius")}
    return errors.join([covers, ours.filter(regex="_(error|covers)$")], how="inner").assign(**ratios)


def _first_means(folder: Path) -> pd.DataFrame:
    fits = bz.load_study(folder).replicates
    fits = fits[fits["replicate"] < PEER_REPLICATES].assign(covers=lambda fit: fit["error"] <= fit["radius"])
    means = fits.groupby(["problem", "n", "method"])[["error", "radius", "covers"]].mean().unstack()
    return means.set_axis([f"{method}_{name}" for name, method in means.columns], axis=1)
