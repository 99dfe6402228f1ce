"""Judging one fit against its replicate's truth and test rows."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from bnnzoo.evaluation import bands, calibration
from bnnzoo.evaluation.balls import NORMS, ball_from_draws
from bnnzoo.runtime.errors import InputError
from bnnzoo.studies.design.methods import Method
from bnnzoo.studies.folder.rows import LEVEL, Curves, Row, check_metric_name
from bnnzoo.studies.metrics import Fit, Metric, function_draws
from bnnzoo.studies.running.fitter import Data, Fitted, seed_for


def explain(error: BaseException) -> str:
    """An exception as a stored reason."""
    return f"{type(error).__name__}: {error}"[:1000]


def measure(method: Method, fitted: Fitted, data: Data, metrics: Mapping[str, Metric], keep: int) -> Row:
    """The row for one fit. A score or metric that raises flags the row, and does not lose it."""
    posterior, truth = fitted.posterior, data.truth.ravel()
    draws = function_draws(posterior, data.grid)
    if draws.shape[1] != len(truth):
        raise InputError(f"function(grid) must give shape (draws, {len(truth)}), not {draws.shape}.")

    numbers, distances, warning = {"seconds": fitted.seconds}, {}, ""
    for norm, prefix in zip(NORMS, ("", "sup_"), strict=True):
        ball = ball_from_draws(draws, LEVEL, norm)
        distances[norm] = np.sort(ball.distances).astype("<f4")
        numbers[prefix + "error"], numbers[prefix + "radius"] = ball.distance(truth), ball.radius
        numbers[prefix + "spread"] = float(ball.distances.mean())
    if method.ball == "bias-aware":
        from bnnzoo.models.balls import bias_aware_ball

        widened = bias_aware_ball(posterior, data.grid, LEVEL)
        numbers["radius"], numbers["sup_radius"], warning = widened.radius, np.nan, widened.warning or ""

    lower, upper = bands.pointwise(draws, LEVEL)
    least, most = bands.min_max(draws)
    numbers["pointwise"] = float(np.mean((lower <= truth) & (truth <= upper)))
    numbers["minmax_covered"] = float(np.all((least <= truth) & (truth <= most)))
    numbers["scaled_covered"] = float(ball_from_draws(draws, LEVEL, "sup", scaled=True).contains(truth))

    diagnostics = getattr(posterior, "diagnostics", None)
    for name in ("rhat", "ess", "pareto_k"):
        if getattr(diagnostics, name, None) is not None:
            numbers[name] = float(getattr(diagnostics, name))
    reasons = []
    if not getattr(diagnostics, "ok", True):
        reasons = list(getattr(diagnostics, "problems", ())) or ["The fit failed its diagnostics."]

    fit = Fit(**vars(data), method=method.name, posterior=posterior, draws=draws, prepared=fitted.prepared)
    own: dict[str, float] = {}
    steps = [("Scoring the test rows", numbers, partial(_test_scores, fit))]
    steps += [(f"The metric {name!r}", own, partial(_apply, name, metrics[name], fit)) for name in metrics]
    for label, target, step in steps:
        try:
            target.update(step())
        except Exception as error:
            reasons.append(f"{label} raised {explain(error)}")

    kept = draws[np.linspace(0, len(draws) - 1, min(keep, len(draws))).astype(int)] if keep else None
    curves = Curves(np.asarray(data.grid), truth, ball.center, lower, upper, kept)
    status = "flagged" if reasons else "ok"
    return Row(method.name, status, " ".join(reasons), warning, numbers, own, distances, curves)


def _apply(name: str, metric: Metric, fit: Fit) -> dict[str, float]:
    result: Any = metric(fit)
    values = result if isinstance(result, Mapping) else {name: result}
    return {check_metric_name(str(key)): float(value) for key, value in values.items()}


def _test_scores(fit: Fit) -> dict[str, float]:
    """Whichever scores the method's result can give."""
    posterior, X, y = fit.posterior, fit.X_test, np.ravel(fit.y_test)
    scores: dict[str, float] = {}
    if not len(y):
        return scores
    classes = getattr(posterior, "classes", None)
    if classes is None or len(classes) == 2:
        draws = function_draws(posterior, X)
        target = y if classes is None else y == classes[-1]
        if draws.shape[1] == len(y) and target.dtype.kind in "biuf":
            scores["mse"] = float(np.mean((draws.mean(axis=0) - target) ** 2))
        if classes is None and hasattr(posterior, "pit"):
            scores["ks_noise_free"] = float(calibration.noise_free_ks(y, draws))
    if hasattr(posterior, "log_density"):
        scores["log_density"] = float(np.mean(posterior.log_density(X, y)))
    if hasattr(posterior, "pit"):
        scores["ks"] = float(calibration.ks(posterior.pit(X, y, seed=seed_for(fit.seed, "pit"))))
    return scores
