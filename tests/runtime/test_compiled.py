import threading
import time

import numpy as np
import pytest

from bnnzoo.runtime import cache
from bnnzoo.runtime.compiled import Compiled
from bnnzoo.runtime.threads import checkpoint, parallel_map


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BNNZOO_CACHE", str(tmp_path))
    return tmp_path


def double(x, unused):
    return 2 * x


def test_a_program_comes_back_from_disk_and_a_truncated_one_is_replaced(folder, monkeypatch):
    assert Compiled(double, x64=True)(1.5, np.zeros(2)) == 3
    (entry,) = folder.iterdir()
    with monkeypatch.context() as patch:
        patch.setattr("jax.stages.Lowered.compile", lambda *_: pytest.fail("compiled again"))
        assert Compiled(double, x64=True)(2.5, np.zeros(2)) == 5
    entry.write_bytes(entry.read_bytes()[:100])
    assert Compiled(double, x64=True)(3.5, np.zeros(2)) == 7
    assert cache.read(entry.stem) is not None


def test_unused_arguments_and_precision_tell_programs_apart(folder):
    assert Compiled(double, x64=True)(1.0, np.zeros(2)).dtype == np.float64
    assert Compiled(double, x64=True)(1.0, np.zeros(3)) == 2
    assert Compiled(double, x64=False)(1.0, np.zeros(3)).dtype == np.float32


def test_the_cache_is_bounded_and_can_be_turned_off(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 500)
    for key in "abcdefgh":
        cache.write(key, bytes(100))
    assert len(list(folder.iterdir())) == 3
    monkeypatch.setenv("BNNZOO_CACHE", "off")
    assert all(cache.read(key) is None for key in "abcdefgh")


def test_one_failed_job_stops_the_others(monkeypatch):
    monkeypatch.setenv("BNNZOO_THREADS", "2")
    started, finished = threading.Event(), []

    def job(fails):
        if fails:
            started.wait(30)
            raise ZeroDivisionError
        started.set()
        for _ in range(3000):
            checkpoint()
            time.sleep(0.01)
        finished.append(True)

    with pytest.raises(ZeroDivisionError):
        parallel_map(job, [False, True])
    assert not finished
