"""The driver: it hands out the replicates that a folder lacks, and stores each as it comes back."""

from collections import deque
from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from bnnzoo.runtime.progress import bar, say
from bnnzoo.runtime.workers import Died, Pool, run_tasks
from bnnzoo.studies.folder.rows import Row
from bnnzoo.studies.folder.store import Store
from bnnzoo.studies.running.tasks import Plan, Task, run_task

if TYPE_CHECKING:
    from bnnzoo.studies.study import Study

_BLOCK = 5
_DIED = "The worker process died twice on this fit. It may have run out of memory."


def missing_tasks(study: "Study", done: Collection[tuple[str, int, str, int]]) -> list[Task]:
    """What is left to do, in the order in which to do it.

    Replicates go in blocks of five. A stopped run then leaves the problems evenly covered, and within a
    block the tasks of one size, which share compiled code, follow one another.
    """
    cases = {case.name: case for case in study.problems}
    methods = {method.name: method for method in study.methods}
    plan = Plan(cases, methods, study.metrics, study.seed, study.test, study.keep_draws).pack()
    tasks, cells = [], study.cells
    for replicate in range(study.replicates):
        for (problem, n), names in cells.items():
            left = tuple(
                name
                for name in names
                if (problem, n, name, replicate) not in done and methods[name].applies(problem, n, replicate)
            )
            if left:
                tasks.append(Task(plan, problem, n, replicate, left))
    return sorted(tasks, key=lambda task: (task.replicate // _BLOCK, task.n))


def run(tasks: list[Task], store: Store, open_pool: Callable[[], Pool], label: str, progress: bool) -> None:
    """Run the tasks. If a worker dies, each method of its task is tried once more, alone."""
    queue, total = deque(tasks), sum(len(task.methods) for task in tasks)
    with closing(open_pool()) as pool, bar(total, label, progress, unit="fit") as counter:
        counter.smoothing = 0  # fits differ widely in cost, so the time left comes from the overall rate
        for task, rows in run_tasks(run_task, queue, pool):
            if isinstance(rows, Died) and not task.last_try:
                place = f"{task.problem}, n = {task.n}, replicate {task.replicate}"
                say(f"A worker died on {place}. Trying that once more.", progress)
                queue.extendleft(replace(task, methods=(name,), last_try=True) for name in task.methods)
                continue
            if isinstance(rows, Died):
                rows = [Row(name, "failed", _DIED) for name in task.methods]
            store.add(task.problem, task.n, task.replicate, rows)
            counter.update(len(rows))
