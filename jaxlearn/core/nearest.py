"""The nearest of some centres, for a block of rows."""

from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.batching import in_any_member
from jaxlearn.core.blocks import fewest_rows, map_blocks
from jaxlearn.core.distances import inner_products, summed_differences
from jaxlearn.core.module import Module, static

# Up to this many features, differences are as quick as a product.
NARROW = 4
# From this many centres or features on, a CPU is quicker with the centres along the last axis.
_MANY = 32


def first_minimum(values: Array, axis: int) -> Int[Array, "..."]:
    """``jnp.argmin``, several times faster on a CPU. With no finite minimum it gives 0.

    XLA may compute `values` twice with other roundings, so that none equals the minimum. So each
    place becomes the mantissa of a float whose exponent grows with its distance from the minimum.
    """
    excess = (values - jnp.min(values, axis=axis, keepdims=True)).astype(jnp.float32)
    exponents = (lax.bitcast_convert_type(excess, jnp.int32) >> 1) & 0x3F800000
    keys = exponents + (lax.broadcasted_iota(jnp.int32, values.shape, axis) + (1 << 23))
    least = jnp.min(lax.bitcast_convert_type(keys, jnp.float32), axis=axis)
    return lax.bitcast_convert_type(least, jnp.int32) & ((1 << 23) - 1)


def minimum_along(values: Array, axis: int) -> Array:
    """``jnp.min``, whose own derivative is NaN when no value equals it."""
    places = first_minimum(lax.stop_gradient(values), axis)
    return jnp.take_along_axis(values, jnp.expand_dims(places, axis), axis).squeeze(axis)


def _without(costs: Array, centres: Int[Array, " n"], axis: int) -> Array:
    own = lax.broadcasted_iota(jnp.int32, costs.shape, axis) == jnp.expand_dims(centres, axis)
    return jnp.where(own, jnp.inf, costs)


def block_size(n_centres: int, n_features: int) -> int:
    """How many rows to measure at a time, so that they and their costs stay in a CPU's cache."""
    return max(
        fewest_rows(n_centres), min(4096, (1 << 20) // (n_centres + n_features)) // 128 * 128
    )


class Codebook(Module):
    """Centres in a `Frame`. A row's cost at one is Σ|x - c|ᵖ, for a `power` of 1 or 2.

    Attributes:
        spacing: The least cost between two centres. It is rough unless `trusted`.
        trusted: Whether they are so far apart that the product form tells them apart.
    """

    centres: Float[Array, "k d"]
    spacing: Float[Array, ""]
    trusted: Bool[Array, ""]
    power: int = static()

    @classmethod
    def of(cls, centres: Float[Array, "k d"], power: int) -> Self:
        """Prepare the `centres`. Nothing that follows has a gradient."""
        centres = lax.stop_gradient(centres)
        norms, places = jnp.sum(centres * centres, axis=1), jnp.arange(len(centres))

        def to_neighbour(own: tuple[Array, Array, Array]) -> Array:
            if power == 1 or centres.shape[1] <= NARROW:
                costs = summed_differences(own[0], centres, power)
            else:
                costs = own[1][:, None] - inner_products(2 * own[0], centres) + norms[None]
            return jnp.min(jnp.where(own[2][:, None] == places[None], jnp.inf, costs), axis=1)

        gaps = jnp.maximum(map_blocks(to_neighbour, (centres, norms, places), 512), 0)
        trusted = jnp.min(gaps - 1e4 * jnp.finfo(centres.dtype).eps * norms) > 0
        return cls(centres, jnp.min(gaps), trusted, power)

    def _from_costs(self, use: Callable[[Array, int, bool], Any], rows: Array) -> Any:
        """``use(costs, axis of the centres, whether the costs lack the rows' squared norms)``."""

        def by_differences() -> Any:
            return use(summed_differences(self.centres, rows, self.power), 0, False)

        def by_product() -> Any:
            norms = jnp.sum(self.centres * self.centres, axis=1)
            if max(self.centres.shape) < _MANY:
                return use(norms[:, None] - inner_products(2 * self.centres, rows), 0, True)
            return use(norms[None] - inner_products(rows, 2 * self.centres), 1, True)

        if self.power == 1 or rows.shape[1] <= NARROW:
            return by_differences()
        return lax.cond(in_any_member(~self.trusted), by_differences, by_product)

    def nearest(self, rows: Float[Array, "n d"]) -> Int[Array, " n"]:
        """The first of the nearest centres."""
        rows = lax.stop_gradient(rows)
        return self._from_costs(lambda costs, axis, _: first_minimum(costs, axis), rows)

    def two_nearest(self, rows: Float[Array, "n d"]) -> tuple[Int[Array, " n"], Int[Array, " n"]]:
        """`nearest`, and the nearest of the other centres."""

        def use(costs: Array, axis: int, _: bool) -> tuple[Array, Array]:
            first = first_minimum(costs, axis)
            return first, first_minimum(_without(costs, first, axis), axis)

        return self._from_costs(use, lax.stop_gradient(rows))

    def margins(
        self, rows: Float[Array, "n d"], norms: Float[Array, " n"], labels: Int[Array, " n"]
    ) -> Float[Array, " n"]:
        """At least how much nearer each row is to the centre of its label than to any other."""

        def use(costs: Array, axis: int, partial: bool) -> Array:
            other = jnp.min(_without(costs, labels, axis), axis=axis)
            own = jnp.take_along_axis(costs, jnp.expand_dims(labels, axis), axis, mode="clip")
            own = own.squeeze(axis)
            if partial:
                rounding = 4 * jnp.finfo(rows.dtype).eps * norms
                other, own = (
                    jnp.maximum(other + norms - rounding, 0),
                    jnp.abs(own + norms) + rounding,
                )
            return other - own if self.power == 1 else jnp.sqrt(other) - jnp.sqrt(own)

        return self._from_costs(use, rows)
