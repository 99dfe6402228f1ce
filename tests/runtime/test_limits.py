"""Limits refuse early, and say how to lift them."""

import pytest

from bnnzoo import InputError
from bnnzoo.runtime.limits import check_draws


def test_the_advice_in_a_refusal_lifts_the_limit(monkeypatch):
    with pytest.raises(
        InputError, match=r"32,000 MB.*--max-memory-mb 32000 or set BNNZOO_MAX_MEMORY_MB=32000"
    ):
        check_draws(4_000, 1_000_000)
    monkeypatch.setenv("BNNZOO_MAX_MEMORY_MB", "32000")
    check_draws(4_000, 1_000_000)


@pytest.mark.parametrize("value", ["lots", "0", "nan"])
def test_a_senseless_limit_is_refused(monkeypatch, value):
    monkeypatch.setenv("BNNZOO_MAX_MEMORY_MB", value)
    with pytest.raises(InputError, match="positive number"):
        check_draws(1, 1)
