"""Comparing inference algorithms: `compare` checks its arguments and turns them into a plan."""

import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Literal, TypeGuard

import numpy as np

from bnnzoo.data.dataset import Dataset
from bnnzoo.data.terms import TermValues
from bnnzoo.models.model import BaseModel, as_model
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.runtime import checks, seeds
from bnnzoo.runtime.errors import ConvergenceWarning, InputError, warn
from bnnzoo.runtime.types import ColumnLike, ColumnOrName, TableLike
from bnnzoo.studies.common import holdout
from bnnzoo.studies.common.plain_model import PlainModel, wrapped
from bnnzoo.studies.common.runner import check_repeats, check_workers
from bnnzoo.studies.compare import standing as shipped_results
from bnnzoo.studies.compare import store as stores
from bnnzoo.studies.compare.cases import Case
from bnnzoo.studies.compare.methods import labelled
from bnnzoo.studies.compare.result import Comparison, check_folder
from bnnzoo.studies.compare.running import Driver, Need, Plan
from bnnzoo.studies.compare.store import CaseKey
from bnnzoo.studies.references import shipped as references
from bnnzoo.studies.references.reference import Reference

_STANDARD_SPLITS = 20

type Given = Reference | Posterior | Literal[False] | None


def compare(
    model: object,
    X: TableLike | None = None,
    y: ColumnLike | None = None,
    inference: Sequence[object] | Mapping[str, object] | None = None,
    test: holdout.Test = None,
    seed: int | None = None,
    *,
    budgets: float | Iterable[float] | None = None,
    repeats: int | None = None,
    reference: Given | str = None,
    out: str | os.PathLike[str] | None = None,
    folds: int | None = None,
    refine: bool = True,
    standing: bool = False,
    prob: float = 0.95,
    missing: str | None = None,
    progress: bool = True,
    workers: int | None = None,
    scheduler: str | None = None,
    **terms: ColumnOrName | None,
) -> Comparison:
    """Run inference algorithms at equal cost, and measure each against a reference or on held-out rows.

    A method that refuses or fails gets a row with its reason.

    Parameters
    ----------
    model
        A model that takes a backend, with X and y. Without them: a prepared model, a `pm.Model`, a
        reference or its name or file, a list of references, a suite's name, or "standing".
    X, y
        The rows. For several tables, X is a dict such as ``{"yacht": (X, y), ...}`` and y is left out.
    inference : list of methods or their names, or a dict of them by label
        Backends, `External` draws, and baselines such as `DeepEnsemble()` or `LastLayer()`. A baseline takes
        the model's rows, and its network, likelihood and prior unless it has its own. By default Metropolis,
        NUTS and ADVI. Every backend moves in the model's plain coordinates, unless it names others.
    test : float, (X_test, y_test) or "standard", optional
        The share of rows to hold out and score on, other rows, or the 20 standard splits of the UCI
        benchmarks. A model with X and y holds out a fifth if `reference` is False, or if it has none of
        `budgets`, `repeats` and `reference`.
    seed : int, optional
        Fixes the split, the training and each run. Adding a method changes no other's row.
    budgets : numbers, optional
        Each method runs at each of these counts of gradients, and spends it all if more work helps.
    repeats : int, optional
        Independent runs of each method at each budget, 1 by default.
    reference : Reference, Posterior, a reference's name or file, or False, optional
        By default a converged run of NUTS, or else of the exact backend with the highest ESS. With False
        there is none, and only held-out rows are scored.
    out : path, optional
        A folder for the runs, tables, figures and report. Running again makes only the runs that it lacks.
    folds : int, optional
        Cross-validate the held-out scores, in place of `test`. Of the standard splits, use only this many.
    refine : bool
        Given several budgets, add more for each method that reaches the target, until its cost is known
        within a factor of 2.
    standing : bool
        Add the shipped results of the standing comparison, and take its budgets, repeats and seed.
    prob : float
        The level of the intervals and balls.
    missing, progress
        As for `fit`.
    workers : int, optional
        Local processes that make the runs side by side. By default they are made in this one.
    scheduler : str, optional
        The address of a Dask scheduler, to make them on its workers instead.
    **terms
        Any `exposure`, `offset`, `weights`, `groups` or columns of the likelihood's own, as for `fit`. Test
        rows take theirs from columns of the same names, or from a dict, as in
        ``test=(X_test, y_test, {"exposure": years})``.
    """
    has_rows, folder = X is not None or y is not None, None if out is None else check_folder(out)
    scores_only = has_rows and budgets is None and repeats is None and reference is None
    seed, shipped = stores.stored_seed(folder) if seed is None else seed, None
    if _is(model, "standing") and inference is None and folder is None:  # which needs no reference's table
        return Comparison(shipped_results.load(prob))
    if standing or _is(model, "standing"):
        shipped = shipped_results.load(prob)  # Its design is the default, so a newcomer has the same terms.
        model = [key.name for key in shipped.cases] if _is(model, "standing") else model
        budgets = shipped.design["budgets"] if budgets is None else budgets
        repeats = 1 + max(key.repeat for key in shipped.runs) if repeats is None else repeats
        seed = shipped.design["seed"] if seed is None else seed
    methods = {} if shipped and inference is None else labelled(inference)
    amounts, repeats = _budgets(budgets), check_repeats("repeats", 1 if repeats is None else repeats)
    prob, seed, given = checks.probability("prob", prob), seeds.resolve(seed), _given(reference)
    check_workers(workers, scheduler)
    if (folds is not None or _is(test, "standard")) and (given or not has_rows):
        raise InputError(
            "Each fold has its own posterior, so folds need a model with X and y, and cannot go with a "
            "reference. Give test rows in their place."
        )
    if has_rows:
        specification = _specification(wrapped(model), X, y)
        tables = _tables(specification, X, y, missing, terms)
        if len(tables) > 1 and (given or holdout.is_rows(test)):
            raise InputError("Each table has its own posterior and rows. Leave out reference and test rows.")
        whole = test is None and folds is None and not scores_only and given is not False
        splits = {
            name: [(rows, None)] if whole else _split(rows, test, folds, seed)
            for name, rows in tables.items()
        }
        cases = _trained(specification, splits, given or None, seed, progress)
    else:
        for term in [term for term, value in terms.items() if value is not None]:
            raise InputError(f"This model already has its rows. Give {term} when you prepare it.")
        cases = _ready(_sources(model), test, given)
    if len({key.name for key in cases}) == 1:  # Among several, a baseline that suits only some gets its rows.
        for method in methods.values():
            next(iter(cases.values())).matched(method)  # refused now, and not in every run
    need: Need = "none" if given is False else "if exact" if scores_only else "needed"
    refines = refine and len(amounts) > 1 and given is not False
    plan = Plan(cases, methods, amounts, repeats, seed, prob, need, refines, shipped)
    external = plan.external_runs()
    with stores.writing(folder) as store:
        fits = Driver(plan, store, folder, workers, scheduler, progress).complete(external)
        result = Comparison(store, model, fits)
        if folder is not None:
            result.export(folder)
    if budgets is None:  # At a budget, not converging is a finding and no fault.
        doubtful = result.runs[result.runs["budget"].isna() & (result.runs["verdict"] == "not converged")]
        for label, reason in doubtful.groupby("backend", sort=False)["reason"].first().items():
            warn(f"{label} has not converged. {reason}", ConvergenceWarning)
    return result


def _is(argument: object, word: str) -> bool:
    return isinstance(argument, str) and argument == word


def _given(reference: object) -> Given:
    given = _loaded(reference)
    if given is False or isinstance(given, Reference | Posterior | None):
        return given
    raise InputError(f"reference must be a reference, its name, a fit or False, not {type(given).__name__}.")


def _specification(model: object, X: object, y: object) -> BaseModel:
    if isinstance(model, Reference | PlainModel) or hasattr(model, "infer"):
        raise InputError("This model already has its rows. Leave out X and y, and pass inference= by name.")
    adapted = as_model(model)
    if not adapted.takes_backend:
        raise InputError(
            f"compare needs a model that takes a backend, such as LastLayer(), FullNetwork() or CrossFit(), "
            f"not {model!r}. A baseline goes in inference, beside the backends."
        )
    if X is None or (y is None and not _is_tables(X)):
        raise InputError('compare needs both X and y, or tables by name, as in {"yacht": (X, y)}.')
    return adapted


def _is_tables(X: object) -> TypeGuard[Mapping[object, Sequence[TableLike]]]:
    return (
        isinstance(X, Mapping)
        and bool(X)
        and all(isinstance(v, tuple | list) and len(v) == 2 for v in X.values())
    )


def _tables(
    model: BaseModel, X: TableLike | None, y: ColumnLike | None, missing: str | None, terms: TermValues
) -> dict[str, Dataset]:
    """Each checked table by its name. A single one has none."""
    if X is not None and y is not None:
        return {"": model.read(X, y, missing=missing, **terms)}
    assert _is_tables(X)
    tables = {}
    for name, (inputs, target) in X.items():
        try:
            tables[str(name)] = model.read(inputs, target, missing=missing, **terms)
        except InputError as error:
            raise InputError(f"In {name!r}: {error}") from error
    return tables


def _split(
    rows: Dataset, test: holdout.Test, folds: int | None, seed: int
) -> Sequence[tuple[Dataset, Dataset]]:
    """Pairs of training and held-out rows."""
    if not _is(test, "standard"):
        return holdout.split(rows, test, folds, seeds.derive(seed, "hold out"))
    if rows.terms.groups is not None:
        raise InputError("The standard splits would divide the groups. Give folds in their place.")
    count = _STANDARD_SPLITS if folds is None else folds
    return [rows.divided(train, held) for train, held in standard_splits(len(rows), count)]


def standard_splits(n: int, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The first of the 20 splits of the UCI benchmarks, as Gal's DropoutUncertaintyExps makes them."""
    if checks.count("folds", count) > _STANDARD_SPLITS or n < 10:
        raise InputError(f"There are {_STANDARD_SPLITS} standard splits, and each needs at least 10 rows.")
    rng, training = np.random.RandomState(1), round(0.9 * n)
    orders = [rng.choice(n, n, replace=False) for _ in range(count)]
    return [(order[:training], order[training:]) for order in orders]


def _loaded(given: object) -> object:
    """A reference in place of its name or its file."""
    if not isinstance(given, str | os.PathLike):
        return given
    return Reference.load(given) if Path(given).suffix else references.get(os.fspath(given))


def _sources(model: object) -> Sequence[object]:
    """The references of a list or a suite, or else the one model or reference."""
    listed = list(model) if isinstance(model, list | tuple) else [model]
    if all(isinstance(one, str) for one in listed):
        listed = [*references.expanded(map(str, listed))]
    sources = [wrapped(_loaded(one)) for one in listed]
    if not sources or (len(sources) > 1 and not all(isinstance(one, Reference) for one in sources)):
        raise InputError(
            "A list must hold references, or their names or files. bz.reference makes one of a model."
        )
    return sources


def _name(given: object) -> str:
    return (
        given.name if isinstance(given, Reference) else given.backend if isinstance(given, Posterior) else ""
    )


def _budgets(budgets: float | Iterable[float] | None) -> list[int | None]:
    if budgets is None:
        return [None]
    listed = list(budgets) if isinstance(budgets, Iterable) else [budgets]
    if not listed or not all(isinstance(one, Real) and 1 <= float(one) <= 1e15 for one in listed):
        raise InputError(f"budgets must be counts of gradients, such as [1e3, 1e4], not {budgets!r}.")
    return [*sorted({round(one) for one in listed})]


def _trained(
    model: BaseModel,
    splits: Mapping[str, Sequence[tuple[Dataset, Dataset | None]]],
    given: Reference | Posterior | None,
    seed: int,
    progress: bool,
) -> dict[CaseKey, Case]:
    """The model prepared on the training rows of each fold of each table."""
    cases = {}
    for name, pairs in splits.items():
        for fold, (train, held) in enumerate(pairs):
            prepared = model.prepare_table(
                train, seeds.derive(seed, "fold", fold) if fold else seed, progress
            )
            cases[CaseKey(_name(given) or name, fold)] = Case(prepared, held, given)
    return cases


def _ready(sources: Sequence[object], test: object, given: Given) -> dict[CaseKey, Case]:
    """The cases of models or references that have their rows already."""
    if len(sources) > 1 and (test is not None or given is not None):
        raise InputError("Each reference has its own posterior and rows. Leave out reference and test.")
    if given is False and test is None:
        raise InputError("With reference=False there are only held-out scores. Give X and y, or test rows.")
    cases = {}
    for source in sources:
        prepared = wrapped(source.prepared) if isinstance(source, Reference) else source
        if not hasattr(prepared, "infer"):
            as_model(prepared)
            raise InputError(
                "compare needs X and y, unless it is given a prepared model, a pm.Model or a reference."
            )
        own = source if given is None and isinstance(source, Reference) else given or None
        case = Case(prepared, None, own)  # type: ignore[arg-type]
        if test is not None:
            rows = case.design.rows
            if not holdout.is_rows(test):
                raise InputError(
                    "A prepared model has used all its rows, so test must be a pair (X_test, y_test)."
                )
            case = Case(case.prepared, holdout.checked_test(rows, test), own)
        if (key := CaseKey(_name(own), 0)) in cases:
            raise InputError(f"Two references are called {key.name!r}. Give each its own name.")
        cases[key] = case
    return cases
