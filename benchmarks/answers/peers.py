"""Other packages as users' methods: each takes `(X, y, *, seed)` and gives a function of rows that draws.

None is a dependency. Install stochtree with pip, and R with its mgcv package.
"""

import subprocess
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

type Drawing = Callable[[np.ndarray], np.ndarray]

_DRAWS = 500
_MGCV = """
a <- commandArgs(TRUE); rows <- read.csv(a[1]); new <- read.csv(a[2]); set.seed(as.integer(a[4]))
inputs <- setdiff(names(rows), "y"); most <- nrow(unique(rows[inputs])) - 1
k <- min(10 * 3^(length(inputs) - 1), most)
repeat {  # ?choose.k: double the basis while the fit uses most of it, or k.check finds structure left
  term <- sprintf("y ~ s(%s, k = %d)", paste(inputs, collapse = ", "), k)
  fit <- mgcv::gam(as.formula(term), data = rows, method = "REML"); check <- mgcv::k.check(fit)
  if (k >= min(most, 160) || (check[1, "edf"] < 0.7 * k && check[1, "p-value"] > 0.05)) break
  k <- min(2 * k, most)
}
draws <- mgcv::rmvn(as.integer(a[5]), coef(fit), vcov(fit, unconditional = TRUE))
write.table(draws %*% t(predict(fit, new, type = "lpmatrix")), a[3], row.names = FALSE, col.names = FALSE)
"""


def gaussian_process(X: np.ndarray, y: np.ndarray, *, seed: int) -> Drawing:
    """scikit-learn's, with a Matérn 5/2 kernel, a length for each input, learned noise and one restart."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    centre, scale, rng = X.mean(0), X.std(0), np.random.default_rng(seed)
    signal = kernels.ConstantKernel(1.0, (1e-2, 1e3)) * kernels.Matern(np.ones(X.shape[1]), (1e-2, 1e3), 2.5)
    kernel = signal + kernels.WhiteKernel(0.3, (1e-4, 2.0))
    model = GaussianProcessRegressor(
        kernel, normalize_y=True, n_restarts_optimizer=1, random_state=seed % 2**32
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # an idle input's length
        model.fit((X - centre) / scale, y)

    def function(rows: np.ndarray) -> np.ndarray:
        mean, covariance = model.predict((rows - centre) / scale, return_cov=True)
        covariance -= model.kernel_.k2.noise_level * y.var() * np.eye(len(rows))
        half = rng.multivariate_normal(0 * mean, covariance, _DRAWS // 2, method="eigh", check_valid="ignore")
        return mean + np.vstack([half, -half])

    return function


def bart(X: np.ndarray, y: np.ndarray, *, seed: int) -> Drawing:
    """stochtree's, with its default prior and warm start, and more draws than its default of 100."""
    from stochtree import BARTModel

    model = BARTModel()
    model.sample(X, y, num_mcmc=_DRAWS, general_params={"random_seed": seed % 2**31, "num_threads": 1})
    return lambda rows: np.asarray(model.predict(rows, terms="y_hat")).T


def mgcv(X: np.ndarray, y: np.ndarray, *, seed: int) -> Drawing:
    """A thin-plate spline by REML, for one or two inputs."""

    def function(rows: np.ndarray) -> np.ndarray:
        names = [f"x{j}" for j in range(X.shape[1])]
        with tempfile.TemporaryDirectory() as folder:
            script, seen, new, out = (Path(folder, name) for name in ("fit.R", "seen", "new", "out"))
            script.write_text(_MGCV)
            np.savetxt(
                seen, np.column_stack([X, y]), delimiter=",", header=",".join([*names, "y"]), comments=""
            )
            np.savetxt(new, rows, delimiter=",", header=",".join(names), comments="")
            subprocess.run(["Rscript", script, seen, new, out, str(seed % 2**31), str(_DRAWS)], check=True)
            return np.loadtxt(out)

    return function
