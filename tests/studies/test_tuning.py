import json
import shutil
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bnnzoo as bz
from bnnzoo.studies.tune.space import Space
from tests import test_own_model as own

FIXTURES = Path(__file__).parents[1] / "fixtures"
RNG = np.random.default_rng(0)
X = RNG.normal(size=(140, 3))
Y = X @ [2, -1, 1] + RNG.normal(size=140)
POOR = bz.LastLayer(
    None, prior=bz.priors.Normal(0.01), likelihood=bz.likelihoods.Gaussian(1.0), standardize=False
)
PRIORS = {"prior": [bz.priors.Normal(scale) for scale in (0.02, 0.05, 1.0)]}


def search(y=Y, **options):
    settings = {
        "inference": bz.Laplace(draws=200),
        "space": PRIORS,
        "test": (X[120:], y[120:]),
        "seed": 1,
        "folds": 3,
    }
    return bz.tune(POOR, X[:120], y[:120], progress=False, **settings | options)


@pytest.fixture(scope="module")
def found():
    return search()


def test_the_winner_beats_a_poor_start_on_unseen_rows(found):
    assert len(found.trials) == 4  # The start, then each setting once.
    assert found.model.prior == bz.priors.Normal(1.0)
    gain = found.test_scores.loc["log_density"]
    assert gain["difference"] > 2 * gain["difference_se"]
    assert gain["winner"] == pytest.approx(found.posterior.log_density(X[120:], Y[120:]).mean())
    assert found.fit(X[:120], Y[:120], seed=0, progress=False).backend == found.posterior.backend


def test_the_test_rows_do_not_steer_the_search_and_crps_is_minimised(found):
    spoiled = search(np.append(Y[:120], np.zeros(20)))
    pd.testing.assert_series_equal(spoiled.trials["log_density"], found.trials["log_density"])
    assert search(score="crps").model == found.model


def test_a_resumed_search_ends_as_an_unbroken_one_and_refuses_another_design(found, tmp_path):
    path = tmp_path / "search.json"
    first = search(trials=2, storage=path)
    resumed = search(storage=path, seed=None)
    pd.testing.assert_frame_equal(
        resumed.trials.drop(columns="seconds"), found.trials.drop(columns="seconds")
    )
    assert resumed.trials["seconds"][:2].tolist() == first.trials["seconds"].tolist()
    for change, message in [
        ({"y": Y + 1}, "different rows"),
        ({"score": "ks"}, "score"),
        ({"seed": 2}, "seed 1"),
    ]:
        with pytest.raises(bz.InputError, match=message):
            search(storage=path, **change)
    for content, message in [("a,b", "not a file that tune wrote"), (json.dumps({"format": 9}), "format 9")]:
        path.write_text(content)
        with pytest.raises(bz.InputError, match=message):
            search(storage=path)
        assert path.read_text() == content


def test_a_released_log_resumes_and_becomes_format_2(found, tmp_path):
    path = Path(shutil.copy(FIXTURES / "tuning-1.json", tmp_path))
    before = path.read_text()
    with pytest.raises(bz.InputError, match="different inference"):
        search(storage=path, inference=bz.Laplace(draws=300))
    assert path.read_text() == before
    resumed = search(storage=path)
    assert resumed.trials["log_density"][:2].tolist() == [t["score"] for t in json.loads(before)["trials"]]
    assert resumed.trials["prior"].equals(found.trials["prior"])
    assert json.loads(path.read_text())["format"] == 2
    assert search(storage=path).trials.equals(resumed.trials)


def test_a_format_2_log_sees_a_changed_default_but_not_a_new_option(tmp_path):
    stored, path = json.loads((FIXTURES / "tuning-2.json").read_text()), tmp_path / "search.json"
    options = stored["design"]["model"]["value"]["options"]
    del options["split"]
    path.write_text(json.dumps(stored))
    assert search(storage=path, trials=2).trials["seconds"].tolist() == [
        t["seconds"] for t in stored["trials"]
    ]
    options["split"] = 0.25
    path.write_text(json.dumps(stored))
    with pytest.raises(bz.InputError, match="different model"):
        search(storage=path)


def test_a_log_sees_an_edit_to_the_users_code_that_its_repr_hides(tmp_path):
    def backend(offset):
        @dataclass(frozen=True, kw_only=True, repr=False)
        class Own(bz.Laplace):
            def sample(self, target, seed, progress):
                return super().sample(target, seed + offset, progress)

        return Own(draws=200)

    options = {"storage": tmp_path / "search.json", "trials": 1}
    first = search(inference=backend(0), **options)
    assert search(inference=backend(0), **options).trials.equals(first.trials)
    assert repr(backend(0)) == repr(backend(1))
    with pytest.raises(bz.InputError, match="different inference"):
        search(inference=backend(1), **options)


@pytest.mark.slow
def test_workers_make_the_same_trials_and_winner(found):
    there = search(workers=2)
    pd.testing.assert_frame_equal(there.trials.drop(columns="seconds"), found.trials.drop(columns="seconds"))
    pd.testing.assert_frame_equal(there.test_scores, found.test_scores)
    assert "not that of training rows" in str(there)


@pytest.mark.parametrize(
    "options", [{"trials": 10**9}, {"folds": 10**9}, {"workers": 10**9}, {"space": {"prior": range(10**12)}}]
)
def test_absurd_sizes_are_refused(options):
    with pytest.raises(bz.InputError, match=r"at most|at least"):
        search(**options)


@pytest.mark.slow
def test_a_model_from_outside_the_package_is_tuned():
    start = replace(own.KNOWN, prior=bz.priors.Normal(0.01))
    options = {"inference": bz.Laplace(draws=200), "space": PRIORS, "folds": 2, "seed": 1, "progress": False}
    assert bz.tune(start, own.X, own.Y, **options).model == replace(start, prior=bz.priors.Normal(1.0))


def test_settings_reach_the_network_or_the_backend():
    network, setting = bz.MLP((5, 5), ("tanh", "relu")), {"width": 1, "depth": 2, "learning_rate": 2}
    model, backend = Space.around(bz.FullNetwork(network), bz.ADVI(), None).build(setting)
    assert (model.network, backend.learning_rate) == (bz.MLP((20,) * 3, ("tanh", "relu", "relu")), 0.03)
    model, backend = Space.around(bz.CrossFit(bz.LastLayer(network)), bz.ADVI(), None).build(setting)
    assert (model.last_layer.network.learning_rate, backend) == (0.01, bz.ADVI())


def test_proposals_never_repeat_and_move_towards_the_best_setting():
    space, tried = Space.around(bz.LastLayer(), None, None), []
    for _ in range(24):
        setting = space.propose(tried, seed=0)
        assert setting not in [earlier for earlier, _ in tried]
        tried.append((setting, float(sum(setting.values()))))
    assert np.mean([loss for _, loss in tried[6:]]) < 4  # Random settings average 5, with an SD of 2.


@pytest.mark.parametrize(
    ("space", "message"),
    [({"widht": [5]}, "Did you mean 'width'"), ({"width": 5}, "a list"), ({"width": [-5]}, "-5")],
)
def test_a_bad_space_is_refused_before_any_fit(space, message):
    with pytest.raises(bz.InputError, match=message):
        bz.tune(bz.LastLayer(), X, Y, space=space)


@pytest.mark.slow
def test_on_the_sinusoid_the_winner_gains_on_a_poor_start():
    known = bz.likelihoods.Gaussian(1.0)
    start = bz.FullNetwork(bz.MLP((5,)), prior=bz.priors.SpikeAndSlab(), likelihood=known, standardize=False)
    problem, gains = bz.problems.get("sinusoid"), []
    for seed in range(10):
        rows, test = problem.sample(32, seed=seed), problem.sample(2000, seed=100 + seed)
        with warnings.catch_warnings(action="ignore", category=bz.ConvergenceWarning):
            found = bz.tune(start, *rows, test=test, inference=bz.ADVI(), seed=seed, progress=False)
        gains.append(found.test_scores.loc["log_density", "difference"])
    print("over the start", bz.scores.mean_and_error(gains))  # the manual's figure, with pytest -rP
    assert np.mean(gains) > 0
