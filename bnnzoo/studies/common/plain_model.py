"""Fitting a plain PyMC model as a prepared one is fitted: timed, counted and judged, with no warning."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, TypeGuard

import xarray as xr

from bnnzoo.evaluation.diagnostics import Diagnostics
from bnnzoo.inference.backend import Backend, target_of
from bnnzoo.inference.core.judge import free_values, judge
from bnnzoo.inference.running import check_size, run_backend
from bnnzoo.runtime.threads import one_blas_thread

if TYPE_CHECKING:
    import pymc as pm


def is_plain(model: object) -> TypeGuard[pm.Model]:
    """Whether this is a `pm.Model`. Asking does not load PyMC."""
    return "pymc" in sys.modules and isinstance(model, sys.modules["pymc"].Model)


def fit_plain(model: pm.Model, backend: Backend, seed: int) -> tuple[xr.DataTree, Diagnostics]:
    """The draws, and the verdict on their free variables."""
    check_size(backend, len(model.free_RVs))
    with one_blas_thread():
        tree = run_backend(backend, target_of(model), seed, False)
        return tree, judge(tree, free_values(tree, [rv.name for rv in model.free_RVs]), "the free variables")
