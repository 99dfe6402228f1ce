"""The scikit-learn estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_regressor
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import bnnzoo as bz
from bnnzoo.sklearn import BNNClassifier, BNNRegressor

LINEAR = {"model": bz.LastLayer(None), "inference": bz.Laplace(draws=500), "random_state": 0}
EQUIVALENCE = "check_sample_weight_equivalence_on_dense_data"  # it wants two runs equal to 7 digits
RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 4))
Y = X @ [2.0, -1.0, 0.0, 0.5] + RNG.normal(0, 0.5, 120)


@pytest.fixture(scope="module")
def regressor():
    return BNNRegressor(**LINEAR).fit(X[:60], Y[:60])


def test_the_mean_and_sd_are_those_of_least_squares(regressor):
    mean, sd = regressor.predict(X[60:], return_std=True)
    design = np.c_[np.ones(120), X]
    weights, (squares,), *_ = np.linalg.lstsq(design[:60], Y[:60])
    np.testing.assert_allclose(mean, design[60:] @ weights, atol=0.15)
    np.testing.assert_allclose(sd, np.sqrt(squares / 55), rtol=0.2)
    assert isinstance(regressor.posterior_, bz.Posterior)


def test_a_pickled_or_refitted_estimator_predicts_the_same(regressor):
    for other in (pickle.loads(pickle.dumps(regressor)), BNNRegressor(**LINEAR).fit(X[:60], Y[:60])):
        np.testing.assert_array_equal(other.predict(X), regressor.predict(X))


def test_a_regressor_takes_two_distinct_values_as_numbers():
    assert BNNRegressor(**LINEAR).fit(X[:60], (Y[:60] > 0) * 10).posterior_.classes is None


def test_a_pipeline_is_cross_validated():
    scores = cross_val_score(make_pipeline(StandardScaler(), BNNRegressor(**LINEAR)), X, Y, cv=2)
    assert scores.min() > 0.9


def test_a_classifier_takes_text_inputs_and_numbers_as_labels():
    table = pd.DataFrame(X[:, :3], columns=list("abc")).assign(d=np.where(X[:, 3] > 0, "u", "v"))
    labels = np.array([30, 10, 20])[np.digitize(Y, [-1, 1])]
    fitted = BNNClassifier(**LINEAR).fit(table[:60], labels[:60])
    assert fitted.classes_.tolist() == [10, 20, 30]
    assert fitted.feature_names_in_.tolist() == list("abcd")
    np.testing.assert_allclose(fitted.predict_proba(table).sum(axis=1), 1)
    assert fitted.score(table[60:][list("dcba")], labels[60:]) > 0.7


def test_nested_settings_reach_the_frozen_specifications():
    estimator = BNNRegressor(bz.LastLayer(), inference=bz.NUTS())
    estimator.set_params(model__network__hidden=(3,), inference__draws=70)
    assert (estimator.model, estimator.inference) == (bz.LastLayer(bz.MLP((3,))), bz.NUTS(draws=70))
    with pytest.raises(bz.InputError, match="Did you mean 'prior'"):
        estimator.set_params(model__prio=None)


@pytest.mark.slow
def test_a_grid_search_runs_in_two_processes():
    priors = [bz.priors.Normal(0.01), bz.priors.Normal(1.0)]
    search = GridSearchCV(
        BNNRegressor(**LINEAR), {"model__prior": priors}, cv=2, n_jobs=2, error_score="raise"
    )
    assert search.fit(X, Y).best_params_ == {"model__prior": priors[1]}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bnnzoo.ConvergenceWarning")  # the checks fit tiny, degenerate tables
@parametrize_with_checks(
    [BNNRegressor(**LINEAR), BNNClassifier(**LINEAR)],
    expected_failed_checks=lambda estimator: (
        {EQUIVALENCE: "Monte Carlo error"} if is_regressor(estimator) else {}
    ),
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)
