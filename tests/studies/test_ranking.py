"""Fair terms, many references in one call, and the order of the methods."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

import bnnzoo as bz
from bnnzoo.evaluation.distances import distances
from bnnzoo.inference.running import in_shared_coordinates
from bnnzoo.studies.compare import ranking, standing, store, summary
from bnnzoo.studies.compare.comparison import standard_splits
from bnnzoo.studies.compare.methods import labelled
from tests.studies import linear
from tests.studies.linear import MODEL, Sampler, X, Y

QUIET = {"seed": 1, "progress": False}


@pytest.fixture(autouse=True)
def no_plots_in_reports(monkeypatch):
    monkeypatch.setattr("bnnzoo.studies.compare.figures._drawn", lambda makers: {})


@pytest.fixture(scope="module")
def references():
    first = linear.exact_reference()
    return [replace(first, name="a&b"), replace(first, name="c")]


@pytest.fixture(scope="module")
def result(references):
    methods = {"collapsed": Sampler(0.16), "wide": Sampler(1.9), "right": Sampler()}
    return bz.compare(references, inference=methods, budgets=[40, 4000], repeats=3, **QUIET)


def test_the_symmetric_kl_is_that_of_gaussians_and_a_collapse_cannot_win_it():
    rng = np.random.default_rng(0)
    exact, draws = rng.normal(size=(2, 20_000, 3))
    for shift, ratio in [(0, 1.2), (0, 1 / 1.2), (0.5, 0.3), (1, 3)]:
        forward = -np.log(ratio) + (ratio**2 + shift**2 - 1) / 2
        backward = np.log(ratio) + ((1 + shift**2) / ratio**2 - 1) / 2
        found = distances(shift + ratio * draws, exact)["symmetric_kl"]
        assert found == pytest.approx(forward + backward, rel=0.12)
    assert distances(0 * draws, exact)["symmetric_kl"] > distances(1e3 * draws, exact)["symmetric_kl"]


@pytest.mark.slow
def test_a_collapsed_posterior_ranks_below_a_wide_one_though_its_squared_bias_is_lower(result):
    bias = result["c"].headline["squared_bias"]
    assert bias["collapsed"] < bias["wide"]
    assert result.ranking["rank"].to_dict() == {"right": 1, "wide": 2, "collapsed": 3}
    assert result.ranking["reached"].tolist() == [2, 0, 0]
    wide = result.ranking.loc["wide"]
    assert abs(wide["sd_ratio"] - 1.9) < 4 * wide["sd_ratio_se"] + 0.02
    assert result.headline.loc["c", "why_not"].tolist() == ["too narrow", "too wide", ""]


def test_a_rank_has_an_error_where_the_order_is_in_doubt():
    def errors(gap):
        rows = [
            {
                "backend": name,
                "repeat": repeat,
                "reference": "r",
                "fold": 0,
                "rules": 2,
                "verdict": "approximate",
            }
            | {"squared_bias": 1.0, "symmetric_kl": level + 0.1 * repeat, "sd_ratio": 2.0}
            for name, level in (("a", 1.0), ("b", 1.0 + gap))
            for repeat in range(3)
        ]
        return ranking.ranking(summary.summarise(summary.as_runs(rows)))["rank_se"].fillna(0).tolist()

    assert errors(0.001) == pytest.approx([0.5, 0.5], abs=0.02)
    assert errors(5) == [0, 0]


def test_a_reference_has_the_same_rows_alone_as_among_others(result, references):
    alone = bz.compare(references[1], inference={"wide": Sampler(1.9)}, budgets=40, repeats=3, **QUIET).runs
    among = result.runs.query("reference == 'c' and backend == 'wide' and budget == 40")
    assert alone["energy"].tolist() == among["energy"].tolist()
    assert result.table.index.names == ["reference", "backend", "budget"]


def test_the_cost_to_the_target_is_known_within_a_factor_of_two(result):
    one = result["c"]
    assert set(one.runs["budget"]) == {40, 4000}
    assert set(one.extra_runs["backend"]) == {"right"}
    bias = (
        pd.concat([one.runs, one.extra_runs])
        .query("backend == 'right'")
        .groupby("budget")["squared_bias"]
        .mean()
    )
    budget = one.headline.loc["right", "budget"]
    assert (bias[bias.index >= budget] <= 0.01).all()
    assert bias[(bias.index >= budget / 2) & (bias.index < budget)].iloc[-1] > 0.01
    assert 60 < budget < 1000  # The larger of a few squared z-scores, over n, is 0.01 at a few hundred draws.


def test_one_table_and_one_figure_hold_every_method_and_reference(result, tmp_path):
    result.export(tmp_path)
    assert "right & 1 & 2 of 2" in (tmp_path / "tables" / "ranking.tex").read_text()
    assert r"Method & a\&b & c" in (tmp_path / "tables" / "references.tex").read_text()
    costs, divergences = bz.plots.ranking(result).axes
    assert [text.get_text() for text in costs.get_yticklabels()] == ["right", "wide", "collapsed"]
    assert divergences.lines[1].get_xdata().tolist() == result.headline.loc["c", "symmetric_kl"].tolist()
    assert len(str(result).splitlines()) < 30
    with pytest.raises(bz.InputError, match="of one reference"):
        bz.plots.error_against_cost(result)


def test_methods_share_their_coordinates_unless_the_label_says_otherwise():
    methods = labelled([bz.NUTS(), bz.NUTS(coordinates="scaled"), bz.MultiStart(bz.MCLMC()), bz.SGHMC()])
    assert list(methods) == ["nuts", "nuts (scaled)", "multi-mclmc", "sghmc"]
    plain, scaled, mixture, _ = map(in_shared_coordinates, methods.values())
    assert (plain.coordinates, scaled.coordinates, mixture.backend.coordinates) == (
        "plain",
        "scaled",
        "plain",
    )


@pytest.mark.slow
def test_on_a_network_each_pays_within_its_budget_and_other_coordinates_are_shown():
    methods = {
        "ours": bz.Metropolis(),
        "helped": bz.Metropolis(coordinates="integrated"),
        "last": bz.LastLayer(),
    }
    found = bz.compare("gap", inference=methods, budgets=20_000, **QUIET)
    runs = found.runs.set_index("backend")
    assert runs["coordinates"].tolist() == ["plain", "integrated", "plain"]
    assert runs["evaluations"].tolist() == pytest.approx([20_000] * 3, rel=0.1)
    assert "helped (integrated coordinates)" in str(found)
    last = found.posteriors["last"]
    assert last.model.network == bz.references.get("gap").prepared.model.network
    assert runs.loc["last", "evaluations"] == pytest.approx(last.cost.evaluations + last.cost.training)
    assert last.cost.training > 0


@dataclass(frozen=True)
class Never:
    def run(self, model, *, seed, initvals=None):
        pytest.fail("It was run.")


def test_tables_are_scored_on_the_standard_splits_with_no_reference_run(monkeypatch):
    monkeypatch.setattr("bnnzoo.studies.compare.running._pilot", Never().run)
    methods = {"vague": Sampler(8), "right": Sampler()}
    tables = {"one": (X, Y), "two": (X[::-1], Y[::-1])}
    options = {"test": "standard", "folds": 3, "budgets": [100, 400], "reference": False}
    found = bz.compare(MODEL, tables, inference=methods, **options, **QUIET)
    assert (found.reference, found.references, len(found.runs)) == (None, ["one", "two"], 24)
    assert list(found.ranking.index) == ["right", "vague"]
    held = np.concatenate([test for _, test in standard_splits(20, 3)])
    design = np.column_stack([X, np.ones(20)])[held]
    variance = 1 + ((design @ linear.COVARIANCE) * design).sum(axis=1)
    exact = pd.Series(-(np.log(2 * np.pi * variance) + (Y[held] - design @ linear.MEAN) ** 2 / variance) / 2)
    row = found.table.loc["one", "right", 400]
    assert row["log_density"] == pytest.approx(exact.mean(), abs=0.02)
    assert row["log_density_se"] == pytest.approx(exact.sem() * np.sqrt(1 + 3 * 2 / 18), rel=0.15)
    assert bz.plots.error_against_cost(found["one"]).get_ylabel() == "Log density"
    assert bz.plots.ranking(found).axes[0].lines[0].get_xdata().max() == 0


def test_the_standard_splits_follow_the_published_recipe():
    rng = np.random.RandomState(1)
    for train, test in standard_splits(308, 20):
        order = rng.choice(range(308), 308, replace=False)
        assert (train.tolist(), test.tolist()) == (order[:277].tolist(), order[277:].tolist())


def test_a_method_joins_shipped_results_without_running_them(result, references, tmp_path, monkeypatch):
    monkeypatch.setattr(standing, "FILE", tmp_path / "standing.json.gz")
    with pytest.raises(bz.InputError, match="no results of the standing comparison"):
        bz.compare("standing")
    standing.save(store.Store(result.design, result._cases, result._stored))
    widths, run = [], Sampler.run
    monkeypatch.setattr(Sampler, "run", lambda self, *a, **k: widths.append(self.width) or run(self, *a, **k))
    options = {"inference": {"mine": Sampler(1.3)}, "standing": True, "progress": False}
    joined = bz.compare(references[1], out=tmp_path / "out", **options)
    assert widths == [1.3] * 6
    assert list(bz.load_comparison(tmp_path / "out").ranking.index) == ["right", "mine", "wide", "collapsed"]
    assert "Among the shipped standing results: mine is 2 of 4" in str(bz.load_comparison(tmp_path / "out"))
    ticks = bz.plots.ranking(joined).axes[0].get_yticklabels()
    assert [tick.get_text() for tick in ticks if tick.get_fontweight() == "bold"] == ["mine"]
    assert result.newcomers == []
    assert joined.headline.loc["right", "budget"] == result.headline.loc[("c", "right"), "budget"]
    assert joined.runs.groupby("backend")["seconds"].count().to_dict()["right"] == 0
    with pytest.raises(bz.InputError, match="no results for 'exact'"):
        bz.compare(linear.exact_reference(), **options)
    with pytest.raises(bz.InputError, match="another model"):
        bz.compare(MODEL.prepare(X, Y + 1), reference=references[1], **options)


def test_the_figure_says_where_a_method_ranks_last_for_want_of_a_fit():
    found = bz.compare("standing", progress=False)
    texts = bz.plots.ranking(found).axes[0].texts
    marked = {found.ranking.index[text.get_position()[1]] for text in texts if "no fit" in text.get_text()}
    assert marked == set(found.headline.reset_index().query("symmetric_kl.isna()")["backend"])
    assert "laplace" in marked  # which takes no spike-and-slab prior


def test_the_shipped_results_are_of_the_shipped_references_and_todays_rules():
    found = bz.compare("standing", progress=False)
    assert set(found.runs["rules"]) == {summary.RULES}
    assert set(bz.references.suites()["tables"]) < set(found.references)
    assert all(json.loads(text).get("coordinates") != "auto" for text in found.runs["settings"] if text)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([MODEL, MODEL],), {}, "must hold references"),
        (([],), {}, "must hold references"),
        ((["gap", "counts"],), {"reference": "gap"}, "Leave out reference"),
        (("gap",), {"reference": False}, "only held-out scores"),
        ((MODEL, X, Y), {"test": "standard", "folds": 21}, "20 standard splits"),
        ((MODEL, X, Y), {"test": "standard", "groups": np.arange(20) // 2}, "divide the groups"),
        ((MODEL, {"bad": (X, Y[:3])}), {}, "In 'bad'"),
    ],
)
def test_mistakes_are_refused(arguments, options, message):
    with pytest.raises(bz.InputError, match=message):
        bz.compare(*arguments, **options)


@pytest.mark.parametrize(("verdict", "why"), [("converged", "off centre"), ("not converged",) * 2])
def test_a_short_chain_is_not_called_biased(verdict, why):
    row = {"backend": "a", "repeat": 0, "reference": "r", "fold": 0, "rules": 2, "verdict": verdict}
    row |= {"squared_bias": 0.3, "squared_bias_floor": 0.02, "sd_ratio": 0.95, "mean_shift": 0.2}
    assert ranking.headline(summary.summarise(summary.as_runs([row])))["why_not"].tolist() == [why]
