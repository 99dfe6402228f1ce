import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from bnnzoo.evaluation import bands
from bnnzoo.evaluation.plots import calibration, curves, training
from bnnzoo.runtime.errors import InputError

RNG = np.random.default_rng(0)
X = RNG.uniform(size=20)
DRAWS = X + RNG.normal(size=(2, 100, 20))
AWKWARD = r"_cost in $\oops{ or $"


@pytest.fixture
def ax():
    return Figure().add_subplot()


def legend(ax):
    return [entry.get_text() for entry in ax.get_legend().get_texts()]


@pytest.mark.parametrize("band", bands.KINDS)
def test_the_fit_draws_the_band_that_it_names_on_unsorted_points(ax, band):
    assert (
        curves.fit(X, DRAWS, predictive=(X - 9, X + 9), truth=X, prob=0.9, band=band, blowup=2, ax=ax) is ax
    )
    assert legend(ax)[0] == "new y: 90% predictive band"
    assert legend(ax)[1].startswith("function: ")
    assert legend(ax)[1].endswith("× 2")
    drawn = {tuple(corner) for corner in ax.collections[1].get_paths()[0].vertices.round(9)}
    for edge in bands.band(DRAWS, band, 0.9, 2):
        assert set(zip(X.round(9), edge.round(9), strict=True)) <= drawn
    np.testing.assert_array_equal(ax.lines[-1].get_xydata(), np.sort(np.column_stack([X, X]), axis=0))


def test_names_stay_text(ax):
    table = np.stack([DRAWS * 0 + 0.4, DRAWS * 0 + 0.6], axis=-1)
    curves.class_curves(X, table, [AWKWARD, "b"], xlabel=AWKWARD, ax=ax)
    ax.figure.draw_without_rendering()  # Read as mathematics, the name would raise here.
    assert len(legend(ax)) == 2


def test_the_border_between_classes_is_where_they_tie(ax):
    x1, x2 = np.linspace(0, 1, 11), np.linspace(5, 6, 7)
    p = np.tile(x1 * 0.5 / 0.65, (7, 1))
    curves.decision_surface(x1, x2, np.dstack([1 - p, p]), ["a", "b"], data=([[0.1, 5.5]], ["b"]), ax=ax)
    np.testing.assert_allclose(ax.collections[1].get_paths()[0].vertices[:, 0], 0.65)
    assert ax.collections[-1].get_offsets().tolist() == [[0.1, 5.5]]


def test_calibration_plots_show_their_figures():
    first, second, third = Figure().subplots(3)
    pit = RNG.beta(0.5, 0.5, size=500)
    calibration.rank_histogram(pit, bins=5, ax=first)
    assert [bar.get_height() for bar in first.containers[0]] == np.histogram(pit, 5, (0, 1))[0].tolist()
    assert first.get_title("left").startswith("Too narrow")
    x, gap = calibration.ecdf(pit, difference=True, ax=second).lines[-1].get_data()
    np.testing.assert_allclose(gap, (pit[:, None] <= x).mean(axis=0) - x, atol=1e-12)
    calibration.reliability(["n", "y", "y", "y"], [0.15, 0.15, 0.95, 0.95], ["n", "y"], ax=third)
    np.testing.assert_allclose(third.lines[-1].get_xydata(), [[0.15, 0.5], [0.95, 1]])


def test_training_plots():
    first, second, third = Figure().subplots(3)
    assert training.elbo(-100 - 1e6 / np.arange(1, 1001) ** 3, ax=first).get_ylim()[0] > -102
    table = pd.DataFrame({"epoch": [10, 20], "mse": [50, 1.0], "ks": [0.3, 0.1]})
    assert training.history(table, "ks", ax=second).lines[0].get_xydata().tolist() == [[10, 0.3], [20, 0.1]]
    with pytest.raises(InputError, match="Did you mean 'mse'"):
        training.history(table, "rmse", ax=second)
    training.weights(DRAWS + 9 * np.isin(np.arange(20), [4, 7]), DRAWS, most=2, ax=third)
    assert [label.get_text() for label in third.get_yticklabels()] == ["4", "7"]
