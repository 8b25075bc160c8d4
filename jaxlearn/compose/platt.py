"""Platt's sigmoid: a logistic regression of labels on one score."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxlearn.core.distances import matmul
from jaxlearn.core.implicit import implicit_solution
from jaxlearn.core.moments import spread, weighted_mean

_NEWTON_STEPS = 25
_STEP_LENGTHS = (1.0, 0.5, 0.125, 0.01)
# Keeps the Hessian invertible when all scores are equal.
_DAMPING = 1e-7
# In standard deviations of the score. A few rows can reverse the trend, and that is only noise.
_LEAST_SLOPE = 1e-3


def _loss(line: Float[Array, " 2"], inputs: tuple[Array, Array, Array]) -> Float[Array, ""]:
    design, target, share = inputs
    logits = matmul(design, line)
    return jnp.sum(share * (jax.nn.softplus(logits) - target * logits)) + _DAMPING * line[0] ** 2


def _solve_hessian(line: Array, inputs: tuple, right: Array) -> Array:
    (a, b), (_, c) = jax.hessian(_loss)(line, inputs)
    return jnp.stack([c * right[0] - b * right[1], a * right[1] - b * right[0]]) / (a * c - b * b)


def _minimise(start: Array, inputs: tuple) -> Array:
    def step(_: Array, line: Array) -> Array:
        direction = _solve_hessian(line, inputs, jax.grad(_loss)(line, inputs))
        trials = line[None] - jnp.array(_STEP_LENGTHS, line.dtype)[:, None] * direction[None]
        losses = jax.vmap(_loss, (0, None))(trials, inputs)
        # The longest step that does no harm beyond rounding.
        harmless = losses <= _loss(line, inputs) * (1 + 16 * jnp.finfo(line.dtype).eps)
        return jnp.where(jnp.any(harmless), trials[jnp.argmax(harmless)], line)

    return lax.fori_loop(0, _NEWTON_STEPS, step, start)


def fit_sigmoid(
    scores: Float[Array, " n"], positive: Bool[Array, " n"], weight: Float[Array, " n"]
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """The positive slope and the shift for which ``sigmoid(slope * score + shift)`` fits best.

    The labels are softened as if each side had one more row of each class.
    """
    n_positive, n_negative = jnp.sum(weight * positive), jnp.sum(weight * ~positive)
    target = jnp.where(positive, (n_positive + 1) / (n_positive + 2), 1 / (n_negative + 2))
    centre, unit = weighted_mean(scores, weight), spread(scores[:, None], weight)
    unit = jnp.where(unit > 0, unit, 1)
    design = jnp.stack([(scores - centre) / unit, jnp.ones_like(scores)], axis=1)
    inputs = (design, target, weight / jnp.maximum(jnp.sum(weight), jnp.finfo(unit.dtype).tiny))

    flat = jnp.stack([jnp.zeros_like(unit), jax.scipy.special.logit(weighted_mean(target, weight))])
    line = _minimise(*lax.stop_gradient((flat, inputs)))
    line = implicit_solution(jax.grad(_loss), _solve_hessian, line, inputs)
    slope, shift = jnp.where(line[0] > _LEAST_SLOPE, line, flat.at[0].set(_LEAST_SLOPE))
    return slope / unit, shift - slope * centre / unit
