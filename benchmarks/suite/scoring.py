"""One problem's scores: the default model's, the baselines' and the true law's."""

import time
import warnings

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bnnzoo as bz
from benchmarks.suite.laws import Classes
from benchmarks.suite.problems import PROBLEMS
from bnnzoo.runtime.seeds import derive

TEST_ROWS = 3_000


def error(predicted: np.ndarray, y: np.ndarray) -> float:
    """The RMSE of means, or the log loss of probabilities with a column for each sorted label."""
    if predicted.ndim == 1:
        return float(np.sqrt(np.mean((predicted - y) ** 2)))
    codes = np.unique(y, return_inverse=True)[1]
    return float(-np.log(np.maximum(predicted[np.arange(len(y)), codes], 1e-15)).mean())


def baselines(X: pd.DataFrame, y: np.ndarray, new: pd.DataFrame, classes: bool) -> dict[str, np.ndarray]:
    """The predictions of a linear model, and of scikit-learn's boosted trees at their defaults."""
    rows, later = np.split(pd.get_dummies(pd.concat([X, new]), dtype=float).to_numpy(), [len(X)])
    linear = LogisticRegression(max_iter=1_000) if classes else RidgeCV(np.logspace(-3, 4, 15))
    trees = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    models = {"linear": make_pipeline(StandardScaler(), linear), "trees": trees(random_state=0)}
    method = "predict_proba" if classes else "predict"
    return {name: getattr(model.fit(rows, y), method)(later) for name, model in models.items()}


def score(problem: str, seed: int, model: bz.BaseModel) -> dict[str, object]:
    """Fit one sample of a problem, and score it on fresh, clean rows."""
    case, rng = PROBLEMS[problem], np.random.default_rng(derive(seed, problem))
    (X, y), (new, truth, law) = case.training(rng), case.sample(TEST_ROWS, rng)
    classes = isinstance(law, Classes)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        began = time.process_time()
        post = model.fit(X, y, seed=seed, progress=False)
        seconds = time.process_time() - began
    with warnings.catch_warnings(action="ignore", category=bz.DataWarning):
        table = post.predict(new)
    ours = table[[f"p_{label}" for label in post.classes]] if classes else table["mean"]
    predictions = {"ours": ours.to_numpy(), "true": law.probabilities() if classes else law.mean()}
    predictions |= baselines(X, y, new, classes)
    row: dict[str, object] = {"rows": len(y), "smooth": case.smooth}
    row |= {f"error_{who}": error(values, truth) for who, values in predictions.items()}
    row["over_baseline"] = row["error_ours"] / min(row["error_linear"], row["error_trees"])
    stems = [f"p_{label}" for label in post.classes] if classes else ["function"]
    lower, upper = (table[[f"{stem}_{end}" for stem in stems]].to_numpy() for end in ("lower", "upper"))
    function = predictions["true"].reshape(len(new), -1)
    row["function_coverage"] = np.mean((lower <= function) & (function <= upper))
    if not classes:
        lower, upper = table["predictive_lower"], table["predictive_upper"]
        if law.ppf(1e-12).min() >= 0:
            row["mean_over_true"] = table["mean"].mean() / function.mean()
            row["below_support"] = table.min(axis=None) < 0
        row["continuous"] = len(np.unique(truth)) == len(truth)
        row["coverage"] = np.mean((lower <= truth) & (truth <= upper))
        row["over_true_width"] = np.mean(upper - lower) / np.mean(law.ppf(0.975) - law.ppf(0.025))
    warned = [str(each.message) for each in caught if issubclass(each.category, bz.ConvergenceWarning)]
    return row | {"cpu_seconds": seconds, "warning": " ".join(warned)}


def targets(fits: pd.DataFrame) -> pd.DataFrame:
    """For each target, how many of the problems that it bears on meet it, and which do not."""
    fits = fits.reindex(columns=[*dict.fromkeys([*fits, "continuous", "coverage", "over_true_width"])])
    enough, warned = fits["rows"] >= 100, fits["warning"].notna()
    continuous = enough & fits["continuous"].eq(True)
    smooth = continuous & fits["smooth"] & (fits["rows"] >= 200)
    rules = {
        "intervals cover 92 to 98%": (continuous, fits["coverage"].between(0.92, 0.98)),
        "they cover 88%, or the fit warns": (continuous, (fits["coverage"] >= 0.88) | warned),
        "they are at most 1.2 times the true width": (smooth, fits["over_true_width"] <= 1.2),
        "the error is at most 1.15 times the better baseline's, or the fit warns": (
            enough,
            (fits["over_baseline"] <= 1.15) | warned,
        ),
    }
    rows = [
        [name, (bears & met).sum(), bears.sum(), " ".join(fits["problem"][bears & ~met])]
        for name, (bears, met) in rules.items()
    ]
    return pd.DataFrame(rows, columns=["target", "met", "of", "missed by"])
