"""One replicate as a worker runs it, and the design as it travels there."""

import pickle
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache

from bnnzoo.runtime.errors import ConvergenceWarning, InputError
from bnnzoo.studies.design.cases import Case
from bnnzoo.studies.design.fingerprint import is_installed
from bnnzoo.studies.design.methods import Method
from bnnzoo.studies.folder.rows import Row
from bnnzoo.studies.metrics import Metric
from bnnzoo.studies.running.fitter import Data, Fitter, simulate
from bnnzoo.studies.running.scoring import explain, measure


@dataclass(frozen=True)
class Plan:
    """All that a worker needs to know of a study."""

    cases: Mapping[str, Case]
    methods: Mapping[str, Method]
    metrics: Mapping[str, Metric]
    seed: int
    test: int
    keep_draws: int

    def pack(self) -> bytes:
        """The plan as bytes, with the user's own modules inside, so that workers need no shared disk."""
        import cloudpickle

        with _own_modules_by_value(), suppress(pickle.PicklingError, TypeError):
            return cloudpickle.dumps(self)
        try:  # some modules cannot travel, but a worker may be able to import them
            return cloudpickle.dumps(self)
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(
                f"The study cannot be sent to a worker: {error}. Create open files, locks and connections "
                "inside the function that uses them."
            ) from error


@contextmanager
def _own_modules_by_value() -> Iterator[None]:
    import cloudpickle

    taken = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if not is_installed(name) and name not in taken and getattr(module, "__name__", None) == name:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


@dataclass(frozen=True)
class Task:
    """Some methods to fit to one replicate."""

    plan: bytes = field(repr=False)
    problem: str
    n: int
    replicate: int
    methods: tuple[str, ...]
    last_try: bool = False


# The same objects serve every task, since compiled code is cached by the identity of a user's functions.
_unpack = lru_cache(maxsize=1)(pickle.loads)


def run_task(task: Task) -> list[Row]:
    """One row for each method. Whatever goes wrong in a problem or a method is a row too."""
    plan: Plan = _unpack(task.plan)
    try:
        data = simulate(plan.seed, plan.cases[task.problem], task.n, task.replicate, plan.test)
    except (Exception, SystemExit) as error:
        return [Row(name, "failed", f"The problem raised {explain(error)}") for name in task.methods]
    fitter = Fitter(data, task.n)
    return [_run_method(plan, plan.methods[name], fitter, data) for name in task.methods]


def _run_method(plan: Plan, method: Method, fitter: Fitter, data: Data) -> Row:
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            row = measure(method, fitter.fit(method), data, plan.metrics, plan.keep_draws)
    except (Exception, SystemExit) as error:
        return Row(method.name, "failed", explain(error))
    doubts = [str(item.message) for item in caught if issubclass(item.category, ConvergenceWarning)]
    for item in caught:
        if not issubclass(item.category, ConvergenceWarning):
            _tell_once(f"{method.name}: {item.category.__name__}: {item.message}")
    return replace(row, status="flagged", reason=doubts[0]) if doubts and row.status == "ok" else row


@lru_cache(maxsize=256)
def _tell_once(message: str) -> None:
    print(message, file=sys.stderr)
