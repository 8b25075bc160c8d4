"""Soft assignments of rows to centres, as in a mixture of equal spheres."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.batching import in_any_member
from jaxlearn.core.blocks import fewest_rows
from jaxlearn.core.distances import inner_products, matmul, summed_differences, with_ones
from jaxlearn.core.implicit import known_value
from jaxlearn.core.nearest import NARROW, first_minimum
from jaxlearn.core.sums import sum_blocks

_BLOCK_ELEMENTS = 1 << 18


def work_per_pass(rows: Float[Array, "n d"], k: int) -> int:
    """That of `Spheres.moments`, in multiplications or their worth of time."""
    return len(rows) * k * (2 * rows.shape[1] + 128)


class Moments(NamedTuple):
    """Sums over rows, each times its weight.

    Attributes:
        energy: Of the rows' free energies.
        cost: Of their expected costs.
        mass: Of their shares in each centre.
        sums: Of the rows times those shares.
    """

    energy: Float[Array, ""]
    cost: Float[Array, ""]
    mass: Float[Array, " k"]
    sums: Float[Array, "k d"]


def _by_product(inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
    rows, centres, bias = inputs
    offsets = jnp.sum(centres * centres, axis=1) + bias
    columns = jnp.concatenate([-2 * centres, offsets[:, None]], axis=1)
    return inner_products(with_ones(rows), columns), jnp.sum(rows * rows, axis=1)


def _by_differences(inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
    rows, centres, bias = inputs
    return summed_differences(rows, centres, 2) + bias[None], jnp.zeros_like(rows[:, 0])


class Spheres(NamedTuple):
    """Centres in a `Frame`. A row's share in one is in proportion to exp(-cost / temperature).

    Its cost there is the squared distance plus the centre's `bias`.
    """

    centres: Float[Array, "k d"]
    bias: Float[Array, " k"]
    temperature: Float[Array, ""]

    @property
    def block_size(self) -> int:
        """How many rows to take at a time."""
        return max(fewest_rows(len(self.centres)), _BLOCK_ELEMENTS // len(self.centres))

    def costs(self, rows: Float[Array, "n d"]) -> tuple[Float[Array, "n k"], Float[Array, " n"]]:
        """The costs less a number for each row, and that, to a thousandth of the temperature."""
        inputs = (rows, self.centres, self.bias)
        fixed, temperature = lax.stop_gradient((inputs, self.temperature))
        if rows.shape[1] <= NARROW:
            return known_value(_by_product, _by_differences(fixed), inputs)
        rounding = jnp.finfo(rows.dtype).eps * jnp.max(jnp.sum(fixed[1] * fixed[1], axis=1))
        cancels = in_any_member(1e3 * rounding > temperature)
        return known_value(
            _by_product, lax.cond(cancels, _by_differences, _by_product, fixed), inputs
        )

    def _odds(self, rows: Array) -> tuple[Array, Array, Array, Array]:
        """Each row's shares times a total, that total, its free energy, and its expected cost."""
        costs, rest = self.costs(rows)
        least = lax.stop_gradient(jnp.min(costs, axis=1))
        excess = costs - least[:, None]
        # XLA may work a cost out twice, with other rounding, which must not pass for an excess.
        rounding = jnp.finfo(least.dtype).eps * jnp.abs(least)
        odds = jnp.exp(excess * (-1 / jnp.maximum(self.temperature, rounding))[:, None])
        total, base = jnp.sum(odds, axis=1), least + rest
        expected = base + jnp.sum(odds * excess, axis=1) / total
        return odds, total, base - self.temperature * jnp.log(total), expected

    def cheapest(self, rows: Float[Array, "n d"]) -> Int[Array, " n"]:
        """The centre in which each row has the greatest share."""
        return first_minimum(lax.stop_gradient(self.costs(rows)[0]), 1)

    def shares(self, rows: Float[Array, "n d"]) -> Float[Array, "n k"]:
        """Each row's soft assignment."""
        odds, total, *_ = self._odds(rows)
        return odds / total[:, None]

    def energies(self, rows: Float[Array, "n d"]) -> Float[Array, " n"]:
        """Each row's free energy, -T log Σ exp(-cost / T)."""
        return self._odds(rows)[2]

    def _block_moments(self, rows: Array, weight: Array) -> Moments:
        odds, total, energies, costs = self._odds(rows)
        sums = matmul((with_ones(rows) * (weight / total)[:, None]).T, odds).T
        return Moments(matmul(weight, energies), matmul(weight, costs), sums[:, -1], sums[:, :-1])

    def moments(self, rows: Float[Array, "n d"], weight: Float[Array, " n"]) -> Moments:
        """EM's expectation step."""
        return sum_blocks(Spheres._block_moments, self, rows, weight, self.block_size)
