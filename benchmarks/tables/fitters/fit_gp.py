"""scikit-learn's Gaussian process with an RBF kernel, fitted by marginal likelihood."""

import warnings

import harness
import numpy as np
from scipy.special import logit
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel


def fit(task: harness.Task) -> harness.Prediction:
    """Regression learns a length scale for each input, and the noise. Classes share one length scale."""
    start = np.sqrt(task.X.shape[1])
    if task.classes:
        model = GaussianProcessClassifier(1.0 * RBF(start), random_state=task.seed).fit(task.X, task.y)
        # Its approximate integral can leave [0, 1] by a rounding error.
        chances = model.predict_proba(task.X_test)[:, 1].clip(1e-12, 1 - 1e-12)
        return harness.Prediction(harness.bernoulli_mixture(logit(chances)), "isotropic RBF, Laplace")
    kernel = 1.0 * RBF(np.full(task.X.shape[1], start)) + WhiteKernel(0.1)
    model = GaussianProcessRegressor(kernel, random_state=task.seed).fit(task.X, task.y)
    score = harness.normal_mixture(*model.predict(task.X_test, return_std=True))
    return harness.Prediction(score, "anisotropic RBF plus white noise")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)  # an unused input's length scale reaches its bound
    harness.main(fit)
