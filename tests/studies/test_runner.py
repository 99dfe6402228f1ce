"""The attempt and the runner that studies, `compare`, `sbc` and `tune` share."""

import os
import signal
import sys
import threading
import time
import warnings
from functools import partial

import pytest

import bnnzoo as bz
from bnnzoo.studies.common.attempt import attempt, pass_on_warnings
from bnnzoo.studies.common.runner import Runner

FACTOR = 2


class Scaled:
    def __init__(self, number):
        self.number = number

    def value(self):
        return FACTOR * self.number


def throw(error):
    raise error


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        (lambda: 1, (1, "ok", "", False)),
        (lambda: warnings.warn("Slow.", bz.ConvergenceWarning, 1) or 1, (1, "flagged", "Slow.", False)),
        (partial(throw, bz.InputError("No.")), (None, "failed", "No.", True)),
        (partial(throw, KeyError("a")), (None, "failed", "KeyError: 'a'", False)),
        (partial(sys.exit, 3), (None, "failed", "SystemExit: 3", False)),
    ],
)
def test_every_ending_is_an_outcome(work, expected):
    outcome = attempt(work)
    assert (outcome.value, outcome.status, outcome.reason, outcome.refused) == expected


def test_a_workers_warning_is_raised_here_once():
    def work(job):
        warnings.simplefilter("always")
        warnings.warn("A guess.", RuntimeWarning, 1)

    with Runner(work, workers=1) as runner, pytest.warns(RuntimeWarning, match="A guess") as caught:
        pass_on_warnings(outcome for _, outcome in runner.run([1, 2]))
    assert len(caught) == 1


@pytest.mark.parametrize("workers", [None, 2])
def test_results_come_back_in_the_users_own_unchanged_classes(workers, monkeypatch):
    with Runner(lambda job: (Scaled(6 / job), os.getpid()), workers) as runner:
        outcomes = dict(runner.run([0, 1, 2]))
    assert outcomes[0].reason == "ZeroDivisionError: division by zero"
    result, process = outcomes[2].value
    assert (process == os.getpid()) == (workers is None)
    assert isinstance(result, Scaled)
    monkeypatch.setitem(globals(), "FACTOR", 10)
    assert result.value() == 30


def test_a_death_costs_only_the_fit_that_caused_it():
    def work(job):
        if "x" in job:
            os.kill(os.getpid(), signal.SIGKILL)
        return job.upper()

    with Runner(work, workers=1, progress=False) as runner:
        outcomes = dict(runner.run(["ax", "bc"], fits=list))
    assert {job: outcome.value for job, outcome in outcomes.items()} == {"a": "A", "x": None, "bc": "BC"}
    assert "died twice" in outcomes["x"].reason


@pytest.mark.parametrize(
    ("work", "workers", "scheduler", "message"),
    [
        (abs, 10**9, None, "at most"),
        (abs, 0, None, "at least 1"),
        (abs, 2, "", "not both"),
        (threading.Lock().acquire, 1, None, "cannot be sent to a worker"),
    ],
)
def test_mistakes_are_refused(work, workers, scheduler, message):
    with pytest.raises(bz.InputError, match=message):
        Runner(work, workers, scheduler)


@pytest.fixture
def cluster(tmp_path):
    """A Dask cluster on loopback, with no worker yet."""
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with distributed.LocalCluster(n_workers=0, threads_per_worker=1, scheduler_port=0, **local) as started:
        assert not started.workers
        yield started


def test_an_adaptive_cluster_with_no_worker_sees_the_jobs_and_grows(cluster):
    cluster.adapt(minimum=0, maximum=1, interval="100ms")
    with Runner(lambda job: Scaled(job).value(), scheduler=cluster.scheduler_address) as runner:
        assert {job: outcome.value for job, outcome in runner.run([1, 2, 3])} == {1: 2, 2: 4, 3: 6}


def test_a_lost_scheduler_is_a_clear_error(cluster):
    def close_once_it_has_the_job():
        while len(cluster.scheduler.tasks) < 2:
            time.sleep(0.01)
        cluster.close()

    closer = threading.Thread(target=close_once_it_has_the_job, daemon=True)
    with Runner(abs, scheduler=cluster.scheduler_address) as runner:
        closer.start()
        with pytest.raises(bz.BnnzooError, match="Lost the Dask scheduler"):
            list(runner.run([1]))
    closer.join()
