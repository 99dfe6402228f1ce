"""A wild cell gets one warning that names it, and an ordinary awkward column gets none."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import datasets

from bnnzoo import DataWarning
from bnnzoo.data.dataset import encode
from bnnzoo.data.encoder import Encoded
from bnnzoo.data.outliers import far_cells, wild_cells

LAWS = {
    "uniform": lambda rng, n: rng.random(n),
    "lognormal": lambda rng, n: rng.lognormal(0, 2, n),
    "student-t": lambda rng, n: rng.standard_t(3, n),
    "zero-inflated": lambda rng, n: (rng.random(n) < 0.1) * rng.lognormal(3, 1, n),
    "rare indicator": lambda rng, n: (rng.random(n) < 0.003) * 1.0,
    "counts": lambda rng, n: rng.negative_binomial(0.3, 0.05, n) * 1.0,
    "two clusters": lambda rng, n: rng.normal(size=n) + 500 * (rng.random(n) < 0.15),
}


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"site": list("abc") * 40, "age": rng.normal(50, 10, 120), "dose": rng.random(120)})
    return X, pd.Series(rng.normal(size=120), name="gain")


@pytest.mark.parametrize("law", LAWS)
def test_ordinary_columns_raise_no_alarm(law):
    rng = np.random.default_rng(1)
    samples = [(LAWS[law](rng, 300), LAWS[law](rng, 300)) for _ in range(200)]
    assert sum(bool(wild_cells("x", old) or far_cells("x", new, old)) for old, new in samples) <= 2


@pytest.mark.parametrize("name", ["breast_cancer", "diabetes", "digits", "wine"])
def test_real_tables_raise_no_alarm(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    assert encode(X[::2], y[::2]).encoder.transform(X[1::2]).shape == X[1::2].shape


def test_wild_cells_of_inputs_and_target_share_one_warning(table):
    X, y = table
    X.loc[30, "dose"], X.loc[50:70, "age"], y[7] = 650, -999, 1e6
    with pytest.warns(DataWarning) as seen:
        encode(X, y)
    (message,) = (str(warning.message) for warning in seen)
    assert message.startswith("In row 7, the target 'gain' is 1000000,")
    assert "22 more cells, in column 'age', column 'dose', the target 'gain'" in message


def test_a_new_row_is_named_unless_it_is_encoded_already(table):
    encoder = encode(*table).encoder
    new = table[0].iloc[[5, 9]].assign(dose=[1.4, 250.0])
    with pytest.warns(DataWarning, match=r"row 1 \(index 9\), column 'dose' is 250,") as seen:
        rows = encoder.transform(new)
    assert len(seen) == 1
    assert "more" not in str(seen[0].message)
    np.testing.assert_array_equal(encoder.transform(rows.view(Encoded)), rows)


@settings(derandomize=True, deadline=None, max_examples=50, database=None)
@given(st.floats(-1e6, 1e6), st.floats(1e-3, 1e9), st.sampled_from([-1, 1]), st.integers(0, 99))
def test_units_do_not_change_which_cell_is_wild(shift, scale, sign, row):
    values = np.random.default_rng(row).normal(size=100)
    values[row] = 200
    (found,) = wild_cells("x", shift + sign * scale * values)
    assert found.rows.tolist() == [row]
