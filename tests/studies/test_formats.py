"""Folders of each stored format open, and resume."""

import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

import bnnzoo as bz

FIXTURES = Path(__file__).parents[1] / "fixtures"
# The fixtures hold digests of bytecode, which each minor version of Python writes in its own way.
same_python = pytest.mark.skipif(sys.version_info[:2] != (3, 12), reason="written under Python 3.12")


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(FIXTURES / "study-v1-own-code", tmp_path / "old")


def resume(folder, replicates=3, methods=("lines", "broken")):
    study = bz.Study.from_toml(folder / "design.toml").select(replicates=replicates, methods=methods)
    return study.run(folder, workers=1, report=False, progress=False)


@same_python
def test_format_1_resumes_with_own_code_metrics_and_defaults(old):
    written = pd.read_csv(old / "replicates.csv")
    rows = resume(old).replicates
    added = rows[rows["replicate"] == 2]
    assert list(added["method"]) == ["lines", "lines", "broken"]
    assert list(added["bias"].notna()) == [True, True, False]
    kept = ["problem", "method", "status", "error", "seconds", "bias", "valid_ks"]
    before = rows.drop(added.index).reset_index(drop=True)
    pd.testing.assert_frame_equal(before[kept], written[kept], rtol=1e-12)
