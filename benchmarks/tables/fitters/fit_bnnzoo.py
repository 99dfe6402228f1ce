"""bnnzoo's recommended model, on the rows as they are."""

import warnings

import harness
import numpy as np

import bnnzoo as bz


def fit(task: harness.Task) -> harness.Prediction:
    """Fit, and evaluate every draw at the test rows."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        posterior = bz.Recommended().fit(task.X, task.y, seed=task.seed, progress=False)
    flagged = any(issubclass(each.category, bz.ConvergenceWarning) for each in caught)
    mean = posterior.function(task.X_test).values.mean(axis=(0, 1))

    def score(y: np.ndarray) -> dict[str, np.ndarray]:
        found = {"mean": mean, "log_density": posterior.log_density(task.X_test, y)}
        if not task.classes:
            found["draws"] = posterior.predictive(task.X_test, seed=0).values.reshape(-1, len(y))
        return found

    settings = f"bnnzoo {bz.__version__}: {posterior.model!r}, {posterior.backend}"
    return harness.Prediction(score, settings, flagged, posterior.timings["compile"])


if __name__ == "__main__":
    harness.main(fit, standardize=False)
