"""The certified references that come with bnnzoo."""

from pathlib import Path

from bnnzoo.runtime import checks
from bnnzoo.studies.references.reference import Reference

FOLDER = Path(__file__).with_name("files")
SUFFIX = ".bnnref"


def names() -> list[str]:
    """The names of the shipped references."""
    return sorted(file.stem for file in FOLDER.glob(f"[!.]*{SUFFIX}"))


def get(name: str) -> Reference:
    """A shipped reference, with its model prepared on its data. Nothing is trained or sampled.

    Parameters
    ----------
    name : str
        One of `names()`.
    """
    return Reference.load(FOLDER / f"{checks.choice('reference', name, names())}{SUFFIX}")
