"""Priors on weights. A number is a standard deviation, and None lets the library set it."""

from bnnzoo.models.priors.double_exponential import DoubleExponential
from bnnzoo.models.priors.horseshoe import Horseshoe
from bnnzoo.models.priors.input_spike_and_slab import InputSpikeAndSlab
from bnnzoo.models.priors.normal import Normal
from bnnzoo.models.priors.protocol import Block, Prior
from bnnzoo.models.priors.spike_and_slab import SpikeAndSlab

__all__ = ["Block", "DoubleExponential", "Horseshoe", "InputSpikeAndSlab", "Normal", "Prior", "SpikeAndSlab"]
