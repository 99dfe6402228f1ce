"""The errors and warnings that bnnzoo raises on purpose."""

import difflib
import importlib
import os
import warnings
from collections.abc import Iterable
from types import ModuleType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class BnnzooError(Exception):
    """Base of every deliberate error. The command line prints its message and exits with status 2."""


class InputError(BnnzooError, ValueError):
    """Data, an option or a file was refused. The message names the cause and the way out."""


class FitError(BnnzooError, RuntimeError):
    """Training or inference broke down, so there is no result."""


class MissingExtraError(BnnzooError, ImportError):
    """An optional dependency is not installed."""


class ConvergenceWarning(UserWarning):
    """A fit returned, but its draws failed their diagnostics."""


class CalibrationWarning(ConvergenceWarning):
    """A fit returned, but it did poorly on rows that were held back from it, or a set is too narrow."""


class DataWarning(UserWarning):
    """Data were accepted after a change or a guess that the user should know of."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn from the caller's own line, however deep inside the package we are."""
    warnings.warn(message, category, stacklevel=2, skip_file_prefixes=(_PACKAGE,))


def unknown(what: str, given: object, known: Iterable[object]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one as a hint."""
    names = [str(name) for name in known]
    close = difflib.get_close_matches(str(given), names, n=1, cutoff=0.5)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    choices = f"Choose from: {listed}." if names else "There are none: leave it out."
    return InputError(f"Unknown {what} {given!r}.{hint} {choices}")


def require_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "IProgress not found")  # Optuna's progress bar, in a notebook
            return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the {extra!r} extra, since {module} is not installed. "
            f'In the bnnzoo checkout, run: pip install ".[{extra}]"'
        ) from error
