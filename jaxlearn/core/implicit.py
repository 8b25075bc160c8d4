"""Implicit differentiation: derivatives of a solution from its equations, not its iterations."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

Solution = TypeVar("Solution")


def _push_forward(function: Callable[[Any], Any], parameters: Any, tangents: Any) -> Any:
    """The tangent of `function`, spending nothing on the parameters that stand still."""
    leaves, structure = jax.tree.flatten(parameters)
    moving = {
        position: tangent
        for position, tangent in enumerate(structure.flatten_up_to(tangents))
        if not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0
    }

    @jax.checkpoint
    def of_moving(changed: dict[int, Any]) -> Any:
        merged = [changed.get(position, leaf) for position, leaf in enumerate(leaves)]
        return function(jax.tree.unflatten(structure, merged))

    return jax.jvp(of_moving, ({position: leaves[position] for position in moving},), (moving,))[1]


def known_value(function: Callable[[Any], Solution], value: Solution, parameters: Any) -> Solution:
    """Return `value`, which equals ``function(parameters)``, with that function's derivatives."""

    @jax.custom_jvp
    def known(value: Solution, parameters: Any) -> Solution:
        return value

    def differentiate(primals: Any, tangents: Any) -> tuple[Solution, Solution]:
        return known(*primals), _push_forward(function, primals[1], tangents[1])

    known.defjvp(differentiate, symbolic_zeros=True)
    return known(lax.stop_gradient(value), parameters)


def implicit_solution(
    residual: Callable[[Solution, Any], Solution],
    solve: Callable[[Solution, Any, Solution], Solution],
    solution: Solution,
    parameters: Any,
) -> Solution:
    """Return `solution`, with the derivatives that ``residual(solution, parameters) = 0`` implies.

    Unlike ``lax.custom_root`` this traces nothing until it is differentiated, so a plain fit does
    not pay for gradients. It works in both modes and to any order.

    Args:
        residual: Its Jacobian in the solution must be symmetric, as a gradient's is.
        solve: ``solve(solution, parameters, b)`` applies the inverse of that Jacobian to `b`. It
            is never differentiated.
        solution: The root, found in any way.
        parameters: Every traced value that `residual` and `solve` read.
    """

    @jax.custom_jvp
    def root(solution: Solution, parameters: Any) -> Solution:
        return solution

    def differentiate(primals: Any, tangents: Any) -> tuple[Solution, Solution]:
        solution, parameters = root(*primals), primals[1]

        def jacobian(direction: Solution) -> Solution:
            return jax.jvp(lambda at: residual(at, parameters), (solution,), (direction,))[1]

        push = _push_forward(lambda moved: residual(solution, moved), parameters, tangents[1])
        fixed = lax.stop_gradient((solution, parameters))
        change = lax.custom_linear_solve(
            jacobian, push, lambda _, b: solve(*fixed, b), symmetric=True
        )
        return solution, jax.tree.map(jnp.negative, change)

    root.defjvp(differentiate, symbolic_zeros=True)
    return root(lax.stop_gradient(solution), parameters)
