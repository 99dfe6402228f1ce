"""The README's and the manual's Python examples."""

import re
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import bnnzoo as bz

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if BLOCK.search(page.read_text())
]
SLOW = ("references.md", "comparing.md", "tuning.md", "calibration.md", "keras.md")
SLOW += ("diagnostics.md", "extending.md", "models.md", "rivals.md", "effects.md", "trust.md", "backends.md")
CASES = [pytest.param(page, marks=[pytest.mark.slow] * (page.name in SLOW), id=page.name) for page in PAGES]


@pytest.mark.parametrize("page", CASES)
def test_a_pages_examples_run_and_converge(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        exec(compile("\n".join(BLOCK.findall(page.read_text())), page.name, "exec"), {"__name__": "example"})
    plt.close("all")
    assert [str(warning.message) for warning in caught if warning.category is bz.ConvergenceWarning] == []
