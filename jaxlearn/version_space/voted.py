"""The model of a voted perceptron, which replays the updates on each new row."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlearn.core.batching import map_members
from jaxlearn.core.blocks import bucket, fold_blocks, map_blocks, n_rows, pad_rows, round_up, take
from jaxlearn.core.distances import matmul
from jaxlearn.core.module import frozen
from jaxlearn.kernels.base import Embedded, on_block
from jaxlearn.version_space.learner import Spaces
from jaxlearn.version_space.model import VersionSpaceModel
from jaxlearn.version_space.perceptron_loop import Run
from jaxlearn.version_space.walls import Space

_TILE, _ROWS = 128, 2048


class Updates(NamedTuple):
    """Each update's stored point and sign, and the share of the votes of the iterate after it."""

    slot: Int[Array, "pairs updates"]
    sign: Float[Array, "pairs updates"]
    share: Float[Array, "pairs updates"]


class VotedModel(VersionSpaceModel):
    """A fitted voted perceptron. A pair's score is its iterates' mean vote, from -1 to 1.

    The coefficients and the intercept are those of the last iterate.
    """

    updates: Updates = frozen()
    constant: Float[Array, ""] = frozen()

    def _map_scores(self, X: Array, finish: Any) -> Array:
        left, right = self.kernel.embed(X, self.expansion.filled())
        so_far = jnp.triu(jnp.ones((_TILE, _TILE), X.dtype))  # A product beats a cumulative sum.

        def vote(rows: Embedded, updates: Updates) -> Array:
            def add(carry: tuple[Array, Array], tile: Updates) -> tuple[Any, None]:
                block = on_block(self.kernel, lambda: (rows, take(right, tile.slot)))
                scores = carry[0][:, None] + matmul(
                    (block + self.constant) * tile.sign[None], so_far
                )
                return (
                    scores[:, -1],
                    carry[1] + jnp.sum(jnp.sign(scores) * tile.share[None], 1),
                ), None

            zero, count = jnp.zeros(n_rows(rows), X.dtype), jnp.sum(updates.sign != 0)
            return fold_blocks(add, (zero, zero), updates, _TILE, count)[0][1]

        return map_blocks(
            lambda rows: finish(map_members(lambda own: vote(rows, own), self.updates)), left, _ROWS
        )

    def _trimmed(self) -> Self:
        size = bucket(int(np.count_nonzero(self.updates.sign, axis=-1).max()))
        updates = jax.tree.map(
            lambda leaf: jax.device_put(np.asarray(leaf)[..., :size]), self.updates
        )
        # The points in use come first, so trimming them keeps their slots.
        return super()._trimmed().replace(updates=updates)


def with_votes(model: VersionSpaceModel, spaces: Spaces, runs: Run) -> VotedModel:
    """Add the logs of one run for each pair to the `model` of their last iterates."""
    index = model.expansion.index
    places = jnp.arange(len(index), dtype=jnp.int32)
    slot_of = jnp.zeros_like(index).at[index].add(places * (index >= 0))

    def read(space: Space, run: Run) -> Updates:
        assert run.log is not None
        rank = jnp.cumsum(space.live, dtype=jnp.int32)
        made = jnp.arange(len(run.log.position)) < run.n_updates
        # The last iterate lasts to the end, or to the mistake that the cap left standing.
        position, epoch = run.log
        ended = ~made & (run.cursor == 0) & (run.epoch > epoch[run.n_updates])
        place, epoch = jnp.where(ended, 0, rank[position] - 1), jnp.where(ended, run.epoch, epoch)
        lasted = (jnp.diff(epoch) * rank[-1] + jnp.diff(place)) * made[:-1]
        lasted = lasted.astype(space.X.dtype)
        updates = Updates(
            slot_of[space.rows.source[position[:-1]]],
            space.rows.sign[position[:-1]] * made[:-1],
            lasted / jnp.maximum(jnp.sum(lasted), 1),
        )
        return pad_rows(updates, round_up(len(lasted), _TILE))

    fields = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
    return VotedModel(**fields, updates=spaces.map(read, runs), constant=spaces.stacked.bias)
