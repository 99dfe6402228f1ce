import functools
import json
import os
import random
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from scipy import stats

import bnnzoo as bz
from bnnzoo.studies.common.fingerprint import fingerprint, first_fingerprint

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
    script = SOURCE + "from bnnzoo.studies.common.fingerprint import fingerprint\nprint(fingerprint(subject))"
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


def test_the_first_releases_digests_still_come_out():
    """They seed a study's networks, and format-1 folders hold them."""
    networks = [None, bz.MLP(), bz.MLP((3,), epochs=5), bz.MLP((24,) * 9, training="thesis")]
    released = ["dc937b59892604f5", "fbdb37776010b973", "165900239471d4de", "3cc8ff0aad496813"]
    assert list(map(first_fingerprint, networks)) == released


def test_every_public_function_has_the_digest_that_the_first_release_gave_it():
    spaces = [bz, bz.scores, bz.plots, bz.problems]
    found = {f"{space.__name__}.{name}": getattr(space, name) for space in spaces for name in space.__all__}
    released = json.loads((Path(__file__).parents[1] / "fixtures" / "function-digests-v1.json").read_text())
    assert {name: first_fingerprint(found[name]) for name in released} == released


def scaled(x, factor):
    return factor * x


class Scaling:
    def __init__(self, factor):
        functools.update_wrapper(self, scaled)
        self.factor = factor

    def __call__(self, x):
        return self.__wrapped__(x, self.factor)


@pytest.mark.parametrize(
    "wrap",
    [lambda factor: functools.update_wrapper(functools.partial(scaled, factor=factor), scaled), Scaling],
)
def test_what_a_wrapper_holds_counts(wrap):
    assert fingerprint(wrap(1)) == fingerprint(wrap(1)) != fingerprint(wrap(2))


@pytest.mark.parametrize(
    "source",
    [
        "import my_package.inner.values\nsubject = lambda: my_package.inner.values.scale()",
        "def subject():\n    from my_package.inner.values import scale\n    return scale()",
        "def subject():\n    from my_package.inner import values\n    return values.scale()",
        "def subject():\n    import my_package.inner.values as v\n    return v.scale()",
    ],
)
def test_an_edit_behind_a_package_or_an_inner_import_counts(source, tmp_path, monkeypatch):
    (tmp_path / "my_package" / "inner").mkdir(parents=True)
    (tmp_path / "my_package" / "inner" / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    found = []
    for text in ("1", "1  # a remark", "200"):
        (tmp_path / "my_package" / "inner" / "values.py").write_text(f"def scale():\n    return {text}")
        found.append(digest(source))
        for name in ("my_package", "my_package.inner", "my_package.inner.values"):
            sys.modules.pop(name, None)
    assert found[0] == found[1] != found[2]


def test_the_global_generators_state_does_not_count():
    law, normal, gauss = stats.norm(0, 2), np.random.normal, random.gauss

    def subject():
        return law.rvs() + normal() + gauss()

    before = fingerprint(subject)
    subject()
    assert fingerprint(subject) == before
    law = stats.norm(0, 3)
    assert fingerprint(subject) != before


def test_the_last_bits_of_a_number_or_a_table_do_not_count():
    table = np.append(np.sin(np.linspace(0, 2 * np.pi, 1025)), np.linspace(0, 1, 1025))
    assert fingerprint([np.nextafter(table, 2), 0.1 + 0.2]) == fingerprint([table, 0.3])
    assert fingerprint(table + 1e-7 * (np.arange(len(table)) == 5)) != fingerprint(table)
