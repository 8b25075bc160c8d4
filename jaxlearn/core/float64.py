"""Steps that need float64, inside programs that otherwise run in float32.

A local ``jax.enable_x64`` is not enough, because JAX batches, transposes and lowers a function
after that block has ended. Here the function is one primitive, and each of its rules switches
float64 on again. Only the working precision crosses the border: a value travels as a pair.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, PyTree

from jaxlearn.core.module import is_float

# Takes whether it is lowered for a CPU, and then flat arrays.
Flat = Callable[..., Sequence[Array]]


class Wide(NamedTuple):
    """A value as its rounding, and what that rounding lost. Two float32 parts hold 48 bits."""

    high: Array
    low: Array


def _is_wide(node: Any) -> bool:
    return isinstance(node, Wide)


def rounded(tree: PyTree) -> PyTree:
    """Replace each `Wide` by its value in the working precision."""
    return jax.tree.map(lambda node: node.high if _is_wide(node) else node, tree, is_leaf=_is_wide)


def in_float64(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` with every float and `Wide` as float64, under any transformation.

    Floats come back as `Wide`, and integers as int32. `function` must take every traced value as
    an argument. Call this under ``jit``, because it keeps no cache of its own.
    """
    leaves, structure = jax.tree.flatten(arguments, is_leaf=_is_wide)
    shape_of_result = []

    def flat(_on_cpu: bool, *values: Array) -> list[Array]:
        results, shape = jax.tree.flatten(function(*jax.tree.unflatten(structure, values)))
        shape_of_result.append(shape)
        return [leaf.astype(jnp.int32) if leaf.dtype == jnp.int64 else leaf for leaf in results]

    results = [Wide(*x) if is_float(x) else x for x in _bind(flat, *map(_as_pair, leaves))]
    return jax.tree.unflatten(shape_of_result[0], results)


def _as_pair(leaf: Any) -> Array:
    if _is_wide(leaf):
        return jnp.stack(leaf)
    return jnp.stack([leaf, jnp.zeros_like(leaf)]) if is_float(leaf) else leaf


def _join(pair: Array) -> Array:
    return pair[0].astype(jnp.float64) + pair[1].astype(jnp.float64) if is_float(pair) else pair


def _split(value: Array, dtype: Any) -> Array:
    if not is_float(value):
        return value
    if dtype == jnp.float64:
        return jnp.stack([value, jnp.zeros_like(value)]).astype(dtype)
    # XLA may drop a round trip through float32, but never this.
    high = lax.reduce_precision(value.astype(jnp.float64), exponent_bits=8, mantissa_bits=23)
    return jnp.stack([high, jnp.where(jnp.isinf(high), 0, value - high)]).astype(jnp.float32)


_primitive = Primitive("in_float64")
_primitive.multiple_results = True


def _bind(function: Flat, *operands: Array) -> list[Array]:
    return _primitive.bind(*operands, function=jax.jit(function, static_argnums=0))


def _evaluate(*operands: Array, function: Flat, on_cpu: bool = True) -> list[Array]:
    with jax.enable_x64(True):
        dtype = jnp.result_type(*filter(is_float, operands))
        return [_split(result, dtype) for result in function(on_cpu, *map(_join, operands))]


def _shapes(*operands: Any, function: Flat) -> list[Any]:
    arguments = (jax.ShapeDtypeStruct(operand.shape, operand.dtype) for operand in operands)
    results = jax.eval_shape(partial(_evaluate, function=function), *arguments)
    return [jax.core.ShapedArray(result.shape, result.dtype) for result in results]


def _lower(on_cpu: bool, context: Any, *operands: Any, function: Flat) -> Any:
    if context.dim_var_values and not jax.enable_x64.value:
        # An export for several platforms hands each function the platform's number, as the default
        # integer. That is wider inside, so the two sides cannot share lowered functions either.
        wide = ir.RankedTensorType.get((), ir.IntegerType.get_signless(64))
        module = context.module_context.replace(lowering_cache={}, cached_primitive_lowerings={})
        numbers = [stablehlo.convert(wide, number) for number in context.dim_var_values]
        context = context.replace(module_context=module, dim_var_values=numbers)
    with jax.enable_x64(True):
        return mlir.lower_fun(partial(_evaluate, function=function, on_cpu=on_cpu))(
            context, *operands
        )


def _batch(operands: Sequence[Array], axes: Sequence[Any], function: Flat) -> tuple[Any, Any]:
    moved = (
        operand if axis is None else jnp.moveaxis(operand, axis, int(is_float(operand)))
        for operand, axis in zip(operands, axes, strict=True)
    )
    batched = [axis is not None for axis in axes]

    def over_batch(on_cpu: bool, *values: Array) -> Sequence[Array]:
        member = _with_fixed(partial(function, on_cpu), _where(values, batched, False), batched)
        # On a CPU, two batched LAPACK calls at once can each wait for ever on the other's thread.
        return (partial(lax.map, member) if on_cpu else jax.vmap(member))(_where(values, batched))

    results = _bind(over_batch, *moved)
    return results, [int(is_float(result)) for result in results]


def _with_fixed(function: Callable, fixed: Sequence[Array], moving: Sequence[bool]) -> Callable:
    """`function`, as a function of a list of the arguments that `moving` marks."""

    def of_moving(changed: Sequence[Array]) -> Sequence[Array]:
        rest, own = iter(fixed), iter(changed)
        return function(*(next(own if m else rest) for m in moving))

    return of_moving


def _where(values: Sequence[Any], mask: Sequence[bool], wanted: bool = True) -> list[Any]:
    return [value for value, own in zip(values, mask, strict=True) if own == wanted]


def _push_forward(primals: Sequence[Array], tangents: Sequence[Any], function: Flat) -> Any:
    moving, n = [not isinstance(tangent, ad.Zero) for tangent in tangents], len(primals)

    def push(on_cpu: bool, *values: Array) -> list[Array]:
        own = _with_fixed(partial(function, on_cpu), _where(values[:n], moving, False), moving)
        pushed = jax.jvp(own, [_where(values[:n], moving)], [list(values[n:])])[1]
        return list(filter(is_float, pushed))

    results = _primitive.bind(*primals, function=function)
    pushed = iter(_bind(push, *primals, *_where(tangents, moving)))
    return results, [
        next(pushed) if is_float(result) else ad.Zero(jax.typeof(result).to_tangent_aval())
        for result in results
    ]


def _pull_back(cotangents: Sequence[Any], *operands: Any, function: Flat) -> list[Any]:
    linear = [ad.is_undefined_primal(operand) for operand in operands]
    fixed = _where(operands, linear, False)

    def pull(on_cpu: bool, *values: Array) -> Any:
        shapes = (jax.ShapeDtypeStruct(x.aval.shape[1:], "f8") for x in _where(operands, linear))
        of_linear = _with_fixed(partial(function, on_cpu), values[: len(fixed)], linear)
        return jax.linear_transpose(of_linear, list(shapes))(list(values[len(fixed) :]))[0]

    pulled = iter(_bind(pull, *fixed, *map(ad.instantiate_zeros, cotangents)))
    return [next(pulled) if own else None for own in linear]


_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(_shapes)
mlir.register_lowering(_primitive, partial(_lower, False))
mlir.register_lowering(_primitive, partial(_lower, True), platform="cpu")
batching.primitive_batchers[_primitive] = _batch
ad.primitive_jvps[_primitive] = _push_forward
ad.primitive_transposes[_primitive] = _pull_back
