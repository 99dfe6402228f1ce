"""The `.bnn` file: one zip archive, with no pickle. `docs/formats.md` describes it."""

from bnnzoo.models.storage.reading import load
from bnnzoo.models.storage.writing import save

__all__ = ["load", "save"]
