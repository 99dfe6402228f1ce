"""Seeded, stratified splits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bnnzoo import InputError
from bnnzoo.data.splits import folds, split_rows


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 40), min_size=2, max_size=5), st.floats(0.01, 0.99), st.integers(0, 99))
def test_a_split_has_its_size_and_every_class_on_both_sides(sizes, fraction, seed):
    strata, n = np.repeat(np.arange(len(sizes)), sizes), sum(sizes)
    first, second = split_rows(n, fraction, seed, strata)
    assert sorted([*first, *second]) == list(range(n))
    assert len(first) == min(max(round(fraction * n), 1), n - 1)
    common = {k for k, size in enumerate(sizes) if size > 1}
    if min(len(first), len(second)) >= len(common):
        assert common <= set(strata[first]) & set(strata[second])


def test_a_split_follows_the_seed_and_not_the_spelling_of_labels():
    codes = np.arange(50) % 3 == 0
    first = split_rows(50, 0.5, 1, codes)[0].tolist()
    assert first == split_rows(50, 0.5, 1, np.where(codes, "a", "b"))[0].tolist()
    assert first != split_rows(50, 0.5, 2, codes)[0].tolist()


def test_folds_hold_out_each_row_once_and_spread_a_rare_class():
    strata = np.arange(43) < 5
    pairs = folds(43, 5, 1, strata)
    assert sorted(np.concatenate([held for _, held in pairs])) == list(range(43))
    assert [(strata[held].sum(), len({*train, *held})) for train, held in pairs] == [(1, 43)] * 5


def test_too_few_rows_are_refused():
    with pytest.raises(InputError, match="At least 2 rows"):
        split_rows(1, 0.5, 0)
    with pytest.raises(InputError, match="5 folds need"):
        folds(4, 5, 0)
