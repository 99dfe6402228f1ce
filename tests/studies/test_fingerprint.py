import os
import subprocess
import sys
import threading
from types import ModuleType

import pytest

import bnnzoo as bz
from bnnzoo.studies.design.fingerprint import fingerprint

SOURCE = """
import functools, logging
from dataclasses import dataclass, field
import numpy as np
import pandas as pd

SCALE = 2.0
TABLE = np.array([1.0, 5.0])
FRAME = pd.DataFrame({"a": [1.5, 7.5], "b": ["u", "v"]})
UNUSED = 11
log = logging.getLogger("mine")

@functools.cache
def helper(k):
    return 13 if k in {"p", "q", "r", "s"} else helper("p")

def make(shift):
    return lambda x, power=3: [SCALE * np.sin(x) ** power + shift + helper(k) for k in TABLE]

class Base:
    offset = 17

@dataclass
class Mine(Base):
    width: float
    curve: object = field(default_factory=list)

    @property
    def wide(self):
        return self.width * 19

    def fit(self, X, y, *, seed):
        log.info("fitting")
        return super().offset, FRAME

subject = Mine(0.25, functools.partial(make(0.75), 23))
"""


def digest(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return fingerprint(namespace["subject"])


def test_it_is_the_same_in_other_processes():
    script = SOURCE + "from bnnzoo.studies.design.fingerprint import fingerprint\nprint(fingerprint(subject))"
    environment = {**os.environ, "PYTHONHASHSEED": "123"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == digest(SOURCE), done.stderr


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("np.sin", "np.cos"),
        ("+ shift", "- shift"),
        ("SCALE = 2.0", "SCALE = 2.5"),
        ("5.0]", "6.0]"),
        ("7.5", "8.5"),
        ('"v"', '"w"'),
        ("13", "14"),
        ("power=3", "power=4"),
        ("17", "18"),
        ("19", "20"),
        ("0.25", "0.5"),
        ("0.75", "0.8"),
        ("23", "24"),
    ],
)
def test_an_edit_to_anything_that_is_read_changes_it(old, new):
    assert digest(SOURCE.replace(old, new)) != digest(SOURCE)


def test_comments_line_numbers_and_unread_globals_do_not():
    assert digest("# A remark\n\n" + SOURCE.replace("UNUSED = 11", "UNUSED = 12")) == digest(SOURCE)


def test_a_value_in_the_users_own_module_counts(monkeypatch):
    module = ModuleType("my_settings")
    module.__file__, module.scale = "my_settings.py", 1
    monkeypatch.setitem(sys.modules, "my_settings", module)
    before = fingerprint(lambda: module.scale)
    module.scale = 2
    assert fingerprint(lambda: module.scale) != before


def test_our_specifications_count_by_their_settings():
    assert (
        fingerprint(bz.NUTS(draws=bz.NUTS().draws)) == fingerprint(bz.NUTS()) != fingerprint(bz.Metropolis())
    )
    assert fingerprint(bz.NUTS(draws=7)) != fingerprint(bz.NUTS())


def test_what_cannot_reach_a_worker_is_refused():
    lock = threading.Lock()
    with pytest.raises(bz.InputError, match="cannot be sent to a worker"):
        fingerprint(lambda: lock)
