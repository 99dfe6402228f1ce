"""Warning of a set for the whole function that is taken straight from the draws of a cross-fit in folds."""

from bnnzoo.models.fitting.design import Design
from bnnzoo.runtime.errors import CalibrationWarning, warn

_TOO_NARROW = (
    "A cross-fit's members share most of their rows when it has folds, as CrossFit() does, so a plain ball "
    "or band is too narrow. Use bias_aware_ball or bias_aware_band, or fit halves with CrossFit(LastLayer())."
)


def warn_of_overlap(design: Design) -> str | None:
    """The warning that was given, or None if the design is not from folds."""
    if design.unseen is None:
        return None
    warn(_TOO_NARROW, CalibrationWarning)
    return _TOO_NARROW
