import numpy as np
import pandas as pd
import pytest

from bnnzoo.runtime.errors import DataWarning, InputError
from bnnzoo.studies.common.holdout import hold_out

X = pd.DataFrame({"a": np.sin(np.arange(50)), "kind": ["p", "q"] * 25}, index=range(100, 150))
Y = pd.Series(["no"] * 40 + ["yes"] * 10, index=X.index)


def test_folds_hold_every_row_out_once_with_its_own_target_and_the_classes_shares():
    folds = hold_out(X, Y, None, 5, 0, "refuse")
    assert sorted(row for _, test in folds for row in test.X.index) == list(X.index)
    for train, test in folds:
        assert train.X.index.intersection(test.X.index).empty
        assert test.y.equals(Y[test.X.index])
        assert (test.y == "yes").sum() == 2


def test_a_lone_category_stays_in_training():
    rare = X.assign(kind=["lone", *X["kind"][1:]])
    with pytest.warns(DataWarning, match="Kept 1 row in training"):
        folds = hold_out(rare, Y, None, 5, 0, "refuse")
    assert all(100 in train.X.index for train, _ in folds)
    assert sum(len(test) for _, test in folds) == 49


def test_test_rows_are_dropped_only_for_gaps_in_columns_that_are_used():
    test = X.assign(a=[np.nan, *X["a"][1:]], spare=np.nan)
    with pytest.warns(DataWarning, match="Dropped 1 test row"):
        [(train, held)] = hold_out(X, Y, (test, Y), None, 0, "drop")
    assert (len(train), len(held)) == (50, 49)


@pytest.mark.parametrize(
    ("test", "folds", "message"),
    [
        (0.2, 3, "not both"),
        (20, None, "Did you mean 0.2"),
        (X, None, "a pair"),
        ((X[["a"]], Y), None, "In the test rows: .* 'kind'"),
        ((X, Y.replace("yes", "maybe")), None, "In the test rows: .* 'maybe'"),
        ((X, Y[:9]), None, "50 rows but y has 9"),
    ],
)
def test_mistakes_are_refused(test, folds, message):
    with pytest.raises(InputError, match=message):
        hold_out(X, Y, test, folds, 0, "refuse")


def test_folds_of_one_size_give_up_at_most_a_row():
    folds = hold_out(X, Y, None, 3, 0, "refuse", same_size=True)
    assert [(len(train), len(test)) for train, test in folds] == [(33, 17), (33, 17), (33, 16)]
