"""A PyMC model's log density as JAX functions of one unconstrained vector and the data."""

import math
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile.mode import JAX
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import FunctionGraph, graph_replace
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.traversal import graph_inputs
from pytensor.link.jax.dispatch import jax_funcify

from bnnzoo.inference.target import Point, Target
from bnnzoo.runtime.clock import compiling
from bnnzoo.runtime.compiled import Compiled
from bnnzoo.runtime.errors import InputError

type Data = Mapping[str, Any]

_MAX_GRAPHS = 24
_graphs: OrderedDict[Hashable, "Graph"] = OrderedDict()


def graph_of(target: Target, start: Point) -> "Graph":
    """The target's graph, shared with earlier targets of the same key and shapes."""
    shapes = tuple((name, value.shape, value.dtype) for name, value in target.data.items())
    key = (target.key, target.single, shapes, tuple(start))
    if target.key is not None and (graph := _graphs.pop(key, None)) is not None:
        _graphs[key] = graph
        return graph
    with compiling():
        graph = _graphs.get(key) or Graph(target, start)
        if target.key is not None:
            _graphs[key] = graph
            if len(_graphs) > _MAX_GRAPHS:
                _graphs.popitem(last=False)
    return graph


class Graph:
    """The traceable functions of one model, and the programs compiled from them.

    Attributes
    ----------
    slices
        Where each free variable lies in the vector.
    dims, coords
        The model's named dimensions and their labels.
    """

    def __init__(self, target: Target, start: Point) -> None:
        model = target.build()
        _check_continuous(model)
        self.x64 = not target.single
        self.dims = dict(model.named_vars_to_dims)
        self.coords = {name: values for name, values in model.coords.items() if values is not None}
        self._arguments = tuple(target.data)
        self._kernels: dict[Hashable, Compiled] = {}
        convert = partial(_to_jax, data=[model[name] for name in self._arguments])

        self._given = tuple(start)
        self._initial = convert(*_initial_point(model, self._given))
        with jax.enable_x64(True):
            values = jax.eval_shape(self._initial, *start.values(), *target.data.values())
        self._shapes = [value.shape for value in values]
        ends = np.cumsum([0, *(math.prod(shape) for shape in self._shapes)]).tolist()
        self.size: int = ends[-1]
        self.slices = {rv.name: slice(*ends[i : i + 2]) for i, rv in enumerate(model.free_RVs)}

        inputs = [model.rvs_to_values[rv] for rv in model.free_RVs]
        self._terms = convert(inputs, [model.varlogp + model.potentiallogp, model.observedlogp])
        self._reported = [variable.name for variable in model.unobserved_RVs]
        self._constrain = convert(inputs, model.replace_rvs_by_values(model.unobserved_RVs))

    def terms(self, theta: jax.Array, data: Data) -> tuple[jax.Array, jax.Array]:
        """The log prior, with Jacobians and potentials, and the log-likelihood."""
        prior, likelihood = self._terms(*self._split(theta), *(data[name] for name in self._arguments))
        return jnp.asarray(prior, theta.dtype), jnp.asarray(likelihood, theta.dtype)

    def logp(self, theta: jax.Array, data: Data) -> jax.Array:
        """The log density. Where it is undefined it is −inf, so that a sampler rejects the point."""
        prior, likelihood = self.terms(theta, data)
        return jnp.where(jnp.isnan(prior + likelihood), -jnp.inf, prior + likelihood)

    def constrain(self, theta: jax.Array, data: Data) -> dict[str, jax.Array]:
        """The free and deterministic variables at `theta`."""
        values = self._constrain(*self._split(theta), *(data[name] for name in self._arguments))
        return dict(zip(self._reported, values, strict=True))

    def unconstrain(self, point: Point, data: Data) -> jax.Array:
        """The vector of a starting point."""
        given = [point[name] for name in self._given]
        values = self._initial(*given, *(data[name] for name in self._arguments))
        return jnp.concatenate([jnp.ravel(value) for value in values])

    def kernel(self, function: Callable[..., Any], **static: Hashable) -> Compiled:
        """`function(graph, *arrays, **static)`, compiled once for each shape."""
        key = (function, *static.items())
        return self._kernels.setdefault(key, Compiled(partial(function, self, **static), x64=self.x64))

    def _split(self, theta: jax.Array) -> list[jax.Array]:
        pieces = jnp.split(theta, [place.stop for place in self.slices.values()][:-1])
        return [piece.reshape(shape) for piece, shape in zip(pieces, self._shapes, strict=True)]


def _check_continuous(model: pm.Model) -> None:
    if not model.free_RVs:
        raise InputError("The model has no free variable, so there is nothing to sample.")
    if discrete := [value.name for value in model.discrete_value_vars]:
        raise InputError(
            f"The backends need continuous parameters, but these are discrete: {', '.join(discrete)}. "
            "Sum them out of the model, as pm.Mixture does."
        )


def _initial_point(model: pm.Model, given: Sequence[str]) -> tuple[list[Any], list[Any]]:
    """Inputs for the variables in `given`, and the unconstrained start of every free variable."""
    free = {rv.name: rv for rv in model.free_RVs}
    inputs = [pt.tensor(dtype=free[name].dtype, shape=(None,) * free[name].ndim) for name in given]
    strategies = {rv: v for rv, v in model.rvs_to_initial_values.items() if not isinstance(v, str)}
    outputs = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=strategies
        | {free[name]: value for name, value in zip(given, inputs, strict=True)},
        return_transformed=True,
    )
    return inputs, outputs


def _to_jax(inputs: Sequence[Any], outputs: Sequence[Any], data: Sequence[Any]) -> Callable[..., Any]:
    """A JAX function of `inputs` and `data`. Every other shared variable is frozen at its value."""
    arguments = [variable.type() for variable in data]
    swaps = dict(zip(data, arguments, strict=True))
    for variable in graph_inputs(outputs):
        if isinstance(variable, SharedVariable) and isinstance(variable.type, pt.TensorType):
            swaps.setdefault(variable, pt.constant(variable.get_value(), dtype=variable.dtype))
    try:
        frozen = graph_replace(list(outputs), swaps, strict=False)
        graph = FunctionGraph([*inputs, *arguments], frozen, clone=True)
        # JAX would drop PyMC's parameter checks, so turn them into a density of zero first.
        in2out(local_check_parameter_to_ninf_switch).rewrite(graph)
        # That rewrite would turn a network's layers round again, which makes its gradient slower.
        JAX.excluding("local_lift_transpose_through_dot").optimizer.rewrite(graph)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Skipping")  # checks of shapes, which JAX makes itself
            return jax_funcify(graph)
    except NotImplementedError as error:
        raise InputError(f'JAX cannot evaluate this model ({error}). Use engine="pymc".') from error
