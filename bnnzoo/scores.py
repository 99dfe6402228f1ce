"""Scores and calibration. `evaluate` and `by_row` take a fit; the rest take arrays, with y first."""

from bnnzoo.evaluation.calibration import ks, miscalibration, noise_free_ks, pit, rank_histogram, ranks
from bnnzoo.evaluation.class_scores import accuracy, brier, brier_by_row, calibration_error, reliability
from bnnzoo.evaluation.scores import (
    crps,
    crps_by_row,
    interval_coverage,
    interval_width,
    log_density,
    mean_and_error,
    mse,
    rmse,
    variance_split,
)
from bnnzoo.evaluation.uniformity import ecdf_band, uniformity_pvalue
from bnnzoo.models.scoring import by_row, evaluate

__all__ = [
    "accuracy",
    "brier",
    "brier_by_row",
    "by_row",
    "calibration_error",
    "crps",
    "crps_by_row",
    "ecdf_band",
    "evaluate",
    "interval_coverage",
    "interval_width",
    "ks",
    "log_density",
    "mean_and_error",
    "miscalibration",
    "mse",
    "noise_free_ks",
    "pit",
    "rank_histogram",
    "ranks",
    "reliability",
    "rmse",
    "uniformity_pvalue",
    "variance_split",
]
