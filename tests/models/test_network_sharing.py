"""Compiled trainers are shared between fits, so nothing that their key misses may change them."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest

import bnnzoo as bz
from bnnzoo.models.networks import training
from bnnzoo.models.networks.schedule import plan

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3))
Y = X[:, 0] + RNG.normal(size=40)


def features():
    training._mlp_trainer.cache_clear()
    return bz.LastLayer(bz.MLP((4,), epochs=20)).prepare(X, Y, seed=0).features(X)


@pytest.mark.parametrize(("setting", "value"), [("floatx", "float16"), ("dtype_policy", "mixed_bfloat16")])
def test_the_global_precision_of_keras_changes_no_network_and_is_left_alone(setting, value):
    plain, change = features(), getattr(keras.config, f"set_{setting}")
    change(value)
    try:
        np.testing.assert_array_equal(features(), plain)
        assert value in str(getattr(keras.config, setting)())
    finally:
        change("float32")
        training._mlp_trainer.cache_clear()


def test_passes_count_minibatches_as_their_share_of_all_rows():
    assert plan(bz.MLP(epochs=7, batch_size=20), 100, 0, None).passes == 7
    assert plan(bz.MLP(), 200, 0, None).passes == 3_000 * 64 / 200


def test_importing_bnnzoo_first_gives_keras_a_backend():
    environment = {name: value for name, value in os.environ.items() if name != "KERAS_BACKEND"}
    code = "import bnnzoo, keras; assert keras.backend.backend() == 'jax'"
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
