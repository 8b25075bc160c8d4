"""The model of a version-space machine, whose coefficients may cancel beyond float32."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxlearn.core.batching import in_any_member
from jaxlearn.core.blocks import map_blocks
from jaxlearn.core.float64 import Wide, in_float64, rounded
from jaxlearn.core.module import frozen
from jaxlearn.kernels.expansion import Expansion
from jaxlearn.solvers import pairs
from jaxlearn.solvers.machine import PairwiseModel

_SCORES_PER_BLOCK = 1 << 23


class Tail(NamedTuple):
    """The digits that float32 drops from the coefficients, by training row, and from the biases."""

    coef: Float[Array, "n columns"]
    bias: Float[Array, "pairs ..."]
    needed: Bool[Array, ""]


def trimmed_tail(tail: Tail | None) -> Tail | None:
    """None in place of a concrete tail that is not needed, which spares compiling its branch."""
    return tail if tail is not None and np.any(tail.needed) else None


def _scores(expansion: Expansion, bias: Array, X: Array) -> Float[Array, "n pairs planes"]:
    planes = bias[0].size

    def finish(sums: Float[Array, "groups n columns"]) -> Array:
        sums = sums.reshape(len(sums), -1, sums.shape[2] // planes)
        scores = sums[0].T if len(sums) == 1 else pairs.add_sides(sums)
        return (scores.reshape(len(bias), -1, planes) + bias.reshape(-1, 1, planes)).swapaxes(0, 1)

    return expansion.map(X, finish)


def _carefully(
    function: Any, expansion: Expansion, bias: Array, tail: Tail | None, *rest: Any
) -> Array:
    """``function(expansion, bias, *rest)``, in float64 and with the `tail` if that is needed."""
    if tail is None:
        return function(expansion, bias, *rest)

    def careful() -> Array:
        coef = Wide(expansion.coef, tail.coef[expansion.index] * expansion.in_use[:, None])
        return rounded(
            in_float64(function, expansion.replace(coef=coef), Wide(bias, tail.bias), *rest)
        )

    quick = jax.checkpoint(lambda: function(expansion, bias, *rest))
    return lax.cond(in_any_member(tail.needed), careful, quick)


def map_scores(
    expansion: Expansion, bias: Array, tail: Tail | None, X: Array, finish: Callable[[Array], Any]
) -> Any:
    """Pass the scores of each block of rows, shaped (rows, pairs, planes), to `finish`.

    The columns of `expansion` hold one or more hyperplanes, each with a column for every rival.
    """

    def block(rows: Array) -> Any:
        return finish(_carefully(_scores, expansion, bias, tail, rows))

    return map_blocks(block, X, max(1, _SCORES_PER_BLOCK // bias.size))


class VersionSpaceModel(PairwiseModel):
    r"""A hyperplane for each pair of classes: :math:`f(x) = \sum_i \alpha_i y_i (k(x_i, x) + c)`.

    `dual_coef` is :math:`\alpha_i y_i`, and `intercept` is :math:`c` times their sum. With more
    than two classes, a class's score is its votes plus a squashed sum of its pairs' scores, as in
    `OneVsOne`. Where the coefficients cancel too far for float32, scores and `coef` are summed in
    float64, from more digits than `dual_coef` shows.
    """

    _: KW_ONLY
    tail: Tail | None = frozen(default=None)

    def _map_scores(self, X: Array, finish: Any) -> Array:
        return map_scores(self.expansion, self.bias, self.tail, X, lambda s: finish(s[..., 0].T))

    def _primal(self) -> Array:
        return _carefully(lambda own, _: own.primal(), self.expansion, self.bias, self.tail)

    def _trimmed(self) -> Self:
        return self.replace(expansion=self.expansion.trimmed(), tail=trimmed_tail(self.tail))


def cancels(beta: Float[Array, " m"], distances: Float[Array, " m"], live: Array) -> Array:
    """Whether float32 would move scores by a 10,000th of a typical distance from a wall."""
    noise = jnp.finfo(jnp.float32).eps ** 2 * jnp.sum(beta * beta)
    return noise * jnp.sum(live) > 1e-8 * jnp.sum(live * distances * distances)
