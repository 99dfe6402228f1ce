"""What training would need, checked from the sizes alone before anything is allocated."""

import itertools

from bnnzoo.models.networks.mlp import MLP
from bnnzoo.models.networks.schedule import batch_and_steps
from bnnzoo.runtime.limits import LAYERS, MEGABYTE, MEMORY, STEPS

_BYTES_IN_TRAINING = 64  # for a weight: its start, gradient and Adam's moments, now and at the best step
_BYTES_KEPT = 8


def check_networks(network: MLP, rows: int, inputs: int, outputs: int, count: int = 1) -> None:
    """Refuse to train and keep `count` such networks, each on these rows, if that would pass a limit."""
    LAYERS.check(len(network.hidden), "The network has", "Give fewer widths in hidden.")
    inputs *= 1 + 2 * len(network.periodic)
    widths = (inputs, *network.hidden, outputs)
    weights = sum((before + 1) * after for before, after in itertools.pairwise(widths))
    batch, steps = batch_and_steps(network, rows, rows)
    what = f"Training {count:,} networks" if count > 1 else "Training a network"
    fewer = "fewer members or repeats, or " if count > 1 else ""
    STEPS.check(count * steps, f"{what} would take", f"Ask for {fewer}fewer epochs.")
    expanded = inputs if network.periodic else 0
    units = rows * (max(network.hidden, default=0) + expanded) + batch * sum(network.hidden)
    needed = _BYTES_IN_TRAINING * weights + _BYTES_KEPT * (units + count * (weights + rows))
    MEMORY.check(
        needed / MEGABYTE,
        f"{what} of {weights:,} weights on {rows:,} rows needs",
        f"Ask for {fewer}narrower hidden layers.",
    )


def check_keras(weights: int, rows: int, features: int, to_train: bool) -> None:
    """Refuse a user's network whose copy, with the features of these rows, would pass the memory limit."""
    needed = (_BYTES_IN_TRAINING if to_train else 4) * weights + _BYTES_KEPT * rows * features
    MEMORY.check(
        needed / MEGABYTE,
        f"A Keras network of {weights:,} weights and {features:,} features on {rows:,} rows needs",
        "Use a smaller network, or take the features from a narrower layer.",
    )
