"""Progress bars on standard error, silent when asked or piped."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm


def _watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def bar(total: int, label: str, enabled: bool, *, unit: str = "step", initial: int = 0) -> "tqdm":
    """A bar with the time left, for use in a `with` block. It vanishes when done."""
    from tqdm import tqdm

    return tqdm(
        total=total, desc=label, unit=unit, initial=initial, leave=False, disable=not (enabled and _watched())
    )


def say(message: str, enabled: bool = True) -> None:
    """Tell the user of a choice that was made for them."""
    if enabled:
        print(message, file=sys.stderr)
