"""Benchmarks, each run from the checkout as `python -m benchmarks.NAME`. See the README in this folder."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "benchmarks" / "results"
