import numpy as np
import pandas as pd
import pytest

from bnnzoo.cli.main import main


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=100)})
    rows["kind"] = np.where(3 * rows["x"] + rng.logistic(size=100) > 0, "=up", "$down$")
    rows[:80].to_csv("train.csv", index=False)
    rows[80:][["kind", "x"]].to_csv("test.csv", index=False)
    return ["compare", "train.csv", "--target", "kind", "--hidden", "none", "--seed", "1"]


def test_it_prints_the_table_and_writes_both_files(command, capsys, tmp_path):
    assert main([*command, "--out", "a/b", "--inference", "metropolis", "--test", "test.csv"]) == 0
    printed = capsys.readouterr().out
    assert "Held-out rows: 20" in printed
    assert "Running" not in printed
    [row] = pd.read_csv("a/b/comparison.csv").itertuples()
    assert (row.backend, row.verdict) == ("metropolis", "converged")
    assert row.log_density > np.log(0.5)
    assert "Reliability" in (tmp_path / "a/b/report.html").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--out", "train.csv"], "not a folder"),
        (["--out", "o", "--inference", "nuts,advu"], "Did you mean 'advi'"),
        (["--out", "o", "--folds", "3", "--test", "test.csv"], "not allowed with"),
        (["--out", "o", "--folds", "1"], "at least 2"),
        (["--out", "o", "--chains", "1000000000"], "fewer draws or chains"),
        (["--out", "o", "--prob", "95"], "0.95"),
        (["--out", "o", "--test", "absent.csv"], "absent.csv"),
    ],
)
def test_a_mistake_is_one_message_and_writes_nothing(command, capsys, tmp_path, words, message):
    assert main([*command, *words]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "o").exists()
