"""sklearn-contrib-bde with the settings of its README's regression example.

The README's classifier settings are, it says, cut down for iris, so classes get the same budget as numbers.
"""

import os

import harness
import numpy as np

SETTINGS = {
    "hidden_layers": list(harness.HIDDEN),
    "n_members": 8,
    "epochs": 200,
    "validation_split": 0.15,
    "lr": 1e-3,
    "weight_decay": 1e-4,
    "warmup_steps": 5_000,
    "n_samples": 2_000,
    "n_thinning": 2,
    "patience": 10,
}


def fit(task: harness.Task) -> harness.Prediction:
    """Fit, and read every draw's outputs as bde's own predictor does."""
    from bde import BdeClassifier, BdeRegressor
    from bde.loss import CategoricalCrossEntropy, GaussianNLL

    if task.classes:
        model = BdeClassifier(seed=task.seed, loss=CategoricalCrossEntropy(), **SETTINGS)
    else:
        model = BdeRegressor(seed=task.seed, loss=GaussianNLL(), **SETTINGS)
    model.fit(task.X.astype("float32"), task.y.astype("int32" if task.classes else "float32"))
    first, second = np.moveaxis(np.asarray(model.predict(task.X_test.astype("float32"), raw=True)), -1, 0)
    if task.classes:
        score = harness.bernoulli_mixture(second - first)
    else:
        score = harness.normal_mixture(first, np.logaddexp(0, second) + 1e-6)
    return harness.Prediction(score, "8 members of 16 x 16, 5000 warm-up steps, 2000 samples")


if __name__ == "__main__":
    os.environ["TQDM_DISABLE"] = "1"
    # Its README asks for one device for each CPU in use, set before JAX is imported.
    os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={min(harness.CORES, 8)}"
    harness.main(harness.with_jax_compile_time(fit))
