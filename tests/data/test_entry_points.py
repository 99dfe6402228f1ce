"""Whatever takes X or y makes the same checks of them."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bnnzoo as bz
from bnnzoo.data.dataset import encode

QUIET = {"seed": 1, "progress": False}
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(90, 2)), columns=["a", "b"], index=np.arange(90) + 100)
Y = X["a"] + RNG.normal(size=90)
SIDE = Y.gt(0).map({True: "up", False: "down"})
FAR = X[:4].assign(b=[0, 0, -480.5, 0])


def fitted(y):
    return bz.LastLayer(None).fit(X, y, inference=bz.Laplace(draws=200), **QUIET)


@pytest.fixture(scope="module")
def post(tmp_path_factory):
    fitted(Y).save(path := tmp_path_factory.mktemp("fit") / "line.bnn")
    return bz.load(path)


@pytest.fixture(scope="module")
def classifier():
    return fitted(SIDE)


def messages(call):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always", bz.DataWarning)
        call()
    return [str(warning.message) for warning in seen]


@pytest.mark.parametrize(
    "call",
    [
        lambda post, y: post.log_density(X, y),
        lambda post, y: post.pit(X, y),
        lambda post, y: bz.scores.by_row(post, X, y),
        lambda post, y: bz.scores.evaluate(post, X, y),
        lambda post, y: bz.scores.rmse(y, post.predict(X)["mean"]),
        lambda post, y: bz.scores.brier(y > 0, X["a"].gt(0).astype(float)),
    ],
)
def test_a_y_in_another_order_is_refused(post, call):
    call(post, Y)
    with pytest.raises(bz.InputError, match="different order"):
        call(post, Y[::-1])


def test_a_plot_refuses_labels_in_another_order(classifier):
    with pytest.raises(bz.InputError, match="different order"):
        bz.plots.reliability(classifier, X, SIDE[::-1])


def test_other_rows_dropped_from_y_than_from_x_are_noted():
    with pytest.warns(bz.DataWarning, match="share only 88 of their 89"):
        encode(X.drop(103), Y.drop(150))
    assert messages(lambda: encode(X.set_axis(X.index - 90), Y.reset_index(drop=True))) == []


@pytest.mark.parametrize(
    "call",
    [
        lambda post: post.predict(FAR),
        lambda post: post.function(FAR),
        lambda post: post.log_density(FAR, Y[:4]),
        lambda post: post.pit(FAR, Y[:4]),
        lambda post: bz.scores.evaluate(post, FAR, Y[:4]),
    ],
)
def test_a_far_row_gets_one_warning_from_a_loaded_fit(post, call):
    (message,) = messages(lambda: call(post))
    assert "row 2 (index 102), column 'b' is -480.5" in message


def test_a_file_of_format_1_knows_its_training_range():
    old = bz.load(Path(__file__).parents[1] / "fixtures/model-v1/cross-fit.bnn")
    (message,) = messages(lambda: old.predict({"kg/m³": [0.1, 7e4], "site": ["north", "south"]}))
    assert "row 1, column 'kg/m³' is 70000" in message


def test_compare_checks_its_test_rows_once():
    def compare(rows, y):
        backends = {"one": bz.Laplace(draws=200), "two": bz.Laplace(draws=200)}
        return bz.compare(bz.LastLayer(None), X, Y, backends, test=(rows, y), **QUIET)

    (message,) = messages(lambda: compare(FAR, Y[:4]))
    assert "-480.5" in message
    with pytest.raises(bz.InputError, match="different order"):
        compare(X, Y[::-1])


def test_a_classifier_warns_once_too(classifier):
    assert len(messages(lambda: classifier.pit(FAR, SIDE[:4]))) == 1
    assert len(messages(lambda: bz.scores.evaluate(classifier, FAR, SIDE[:4]))) == 1


def test_saving_does_not_replace_a_table(post, tmp_path):
    X.to_csv(path := tmp_path / "rows.csv")
    with pytest.raises(bz.InputError, match="not a bnnzoo model"):
        post.save(path)
    assert path.read_text() == X.to_csv()


def test_a_wild_held_out_y_is_named(post):
    (message,) = messages(lambda: bz.scores.evaluate(post, X, Y.mask(Y.index == 105, 9999)))
    assert "row 5 (index 105), the target 'a' is 9999" in message


def test_an_extended_plot_is_no_far_row(post):
    from matplotlib.figure import Figure

    assert messages(lambda: bz.plots.fit(post, extend=50, ax=Figure().subplots())) == []


@pytest.mark.parametrize("twin", ["Up", "up ", "u p"])
def test_labels_spelt_two_ways_are_named_in_y_and_in_inputs(twin):
    labels = SIDE.mask(SIDE.index < 105, twin)
    for call in (lambda: encode(X, labels), lambda: encode(X.assign(side=labels.astype("category")), Y)):
        (message,) = messages(call)
        assert repr(twin) in message
        assert "'up'" in message


def test_coded_classes_are_noted_until_a_likelihood_is_named():
    codes = np.arange(90) % 3 + 1
    (message,) = messages(lambda: bz.LastLayer(None).prepare(X, codes, **QUIET))
    assert "only 1, 2, 3" in message
    named = bz.LastLayer(None, likelihood=bz.likelihoods.Gaussian())
    assert messages(lambda: named.prepare(X, codes, **QUIET)) == []
    assert messages(lambda: bz.LastLayer(None).prepare(X, np.arange(90) % 30, **QUIET)) == []


def test_an_option_of_a_part_that_has_none():
    with pytest.raises(bz.InputError, match=r"'exposure'\. There are none"):
        bz.likelihoods.Poisson(exposure=1)
