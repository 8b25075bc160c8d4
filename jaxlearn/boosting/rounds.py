"""The rounds of boosting as a task for the driver, and the same again for derivatives."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.boosting.bins import Bins
from jaxlearn.boosting.growth import Grower, Limits
from jaxlearn.boosting.losses import Loss, Scores
from jaxlearn.boosting.tallies import Labelled, Listed
from jaxlearn.core.blocks import take
from jaxlearn.core.driver import WORK_PER_STEP, Iterate, repeat, running
from jaxlearn.core.early_stopping import held_out_mean
from jaxlearn.core.float64 import Wide, in_float64, rounded
from jaxlearn.core.implicit import known_value
from jaxlearn.core.module import Module, static
from jaxlearn.core.status import Status, flag
from jaxlearn.core.tight_loops import with_entry
from jaxlearn.trees.ranks import category_mask
from jaxlearn.trees.tree import Tree


class Ensemble(NamedTuple):
    """The first `n_rounds` rounds of trees, whose values add to the `baseline`. The rest add 0."""

    baseline: Float[Array, " trees"]
    nodes: Tree
    n_rounds: Int[Array, ""]

    def moves(self, X: Float[Array, "n d"], is_category: np.ndarray) -> Scores:
        """The sum of the trees."""

        def add(total: Array, trees: Tree) -> tuple[Array, None]:
            return total + lax.map(
                lambda own: own.value[own.leaves(X, is_category), 0], trees
            ), None

        return lax.scan(add, jnp.zeros((len(self.baseline), len(X)), X.dtype), self.nodes)[0]


class Standing(NamedTuple):
    """The values of the `Iterate`.

    Attributes:
        n_given: How many rounds came from a warm start.
        record: The held-out loss before each round, and then NaN.
    """

    ensemble: Ensemble
    n_given: Int[Array, ""]
    scores: Any
    record: Any


class Rounds(Module):
    """Add rounds until there are `max_iter`, or `patience` of them gain under `tol` together.

    Attributes:
        weight: That of each row in training.
        size: How many rows each counts as there.
        held: Its weight in the held-out loss.
        tol: In units of that loss, or for a real target of the baseline's.
    """

    X: Float[Array, "n d"]
    y: Array
    weight: Float[Array, " n"]
    size: Float[Array, " n"]
    held: Float[Array, " n"]
    bins: Bins
    listed: Listed | None
    limits: Limits
    tol: Float[Array, ""]
    loss: Loss
    n_categories: tuple[int, ...] = static()
    max_iter: int = static()
    patience: int = static()
    by_hand: bool = static(default=False)

    @property
    def _is_category(self) -> np.ndarray:
        return category_mask(self.n_categories, self.X.shape[1])

    def start(self, warm: Ensemble | None) -> Iterate:
        """With no trees, or those of an earlier model."""
        dtype, shape = (
            self.X.dtype,
            (self.max_iter, self.loss.n_trees, 2 * self.limits.max_leaves - 1),
        )
        whole, real = jnp.zeros(shape, jnp.int32), jnp.zeros(shape, dtype)
        counts = jnp.ones(shape[:2], jnp.int32)
        nodes = Tree(whole, whole, real, whole > 0, real[..., None], real, real, real, counts)
        ensemble = Ensemble(self.loss.baseline(self.y, self.weight), nodes, jnp.int32(0))
        moves = jnp.zeros((shape[1], len(self.X)), dtype)
        if warm is not None:
            nodes = jax.tree.map(lambda a, b: a.at[*map(slice, b.shape)].set(b), nodes, warm.nodes)
            baseline = jnp.where(warm.n_rounds > 0, warm.baseline, ensemble.baseline)
            ensemble, moves = (
                Ensemble(baseline, nodes, warm.n_rounds),
                warm.moves(self.X, self._is_category),
            )
        scores = Wide(jnp.broadcast_to(ensemble.baseline[:, None], moves.shape), moves)
        record = jnp.full(self.max_iter + 1, jnp.nan, dtype)
        now = running(Standing(ensemble, ensemble.n_rounds, scores, Wide(record, record)), dtype)
        status = flag(Status.RUNNING, ensemble.n_rounds < self.max_iter)
        return now._replace(status=status, n_iter=ensemble.n_rounds)

    def step(self, member: Int[Array, ""], now: Iterate) -> Iterate:
        """A fraction of a second's rounds, in float64: a gain is a difference of squares."""
        new = in_float64(_on_platform, self, now)
        values = new.values._replace(ensemble=rounded(new.values.ensemble))
        return new._replace(values=values, distance=rounded(new.distance))

    def _rounds(self, tallies: Any, now: Iterate) -> Iterate:
        grower = Grower(self.limits, self.bins, tallies)

        def held_out_loss(scores: Scores) -> Array:
            def losses(rows: Array) -> Array:
                return self.loss.at(jnp.take(scores, rows, axis=1, mode="clip"), take(self.y, rows))

            return held_out_mean(losses, self.held)

        def grow(room: Any, slopes: tuple[Array, Array]) -> tuple[Any, Any]:
            parts = jnp.stack([*(own * self.weight for own in slopes), self.size], axis=1)
            room, tree, moves = grower.grow(room, parts)
            return room, (tree, moves)

        def add_round(now: Iterate) -> Iterate:
            (ensemble, n_given, scores, record), room = now.values
            room, (trees, moves) = lax.scan(grow, room, self.loss.slopes(scores, self.y))
            nodes = jax.tree.map(lambda a, b: with_entry(a, now.n_iter, b), ensemble.nodes, trees)
            scores, count = scores + moves, now.n_iter + 1
            record = with_entry(record, count, held_out_loss(scores))
            goes_on = (count < self.max_iter) & ~self._has_stalled(record, n_given, count)
            standing = Standing(Ensemble(ensemble.baseline, nodes, count), n_given, scores, record)
            distance = jnp.max(jnp.abs(trees.value))
            return Iterate((standing, room), flag(Status.RUNNING, goes_on), count, distance)

        standing = now.values
        record = with_entry(standing.record, now.n_iter, held_out_loss(standing.scores))
        work = 16 * (self.X.size + 10 * len(self.X) + 20_000) * self.loss.n_trees
        until = now.n_iter + (1 if self.by_hand else max(1, WORK_PER_STEP // work))
        now = repeat(
            add_round, now._replace(values=(standing._replace(record=record), grower.room())), until
        )
        return now._replace(values=now.values[0])

    def _has_stalled(self, record: Array, first: Array, count: Array) -> Bool[Array, ""]:
        places, mark = jnp.arange(len(record)), count - self.patience
        least = jnp.min(jnp.where((places > mark) & (places <= count), record, jnp.inf))
        return (mark >= first) & (
            least >= record[mark] - self.tol * (1 if self.loss else record[first])
        )

    def attach(self, standing: Standing) -> Ensemble:
        """Give the values of the leaves their derivatives, with the tests held fixed."""
        ensemble, is_category, loss = standing.ensemble, self._is_category, self.loss

        def replay(inputs: tuple) -> tuple[Array, Array]:
            (ensemble, n_given), X, y, weight, limits = inputs

            def refit(tree: Tree, slopes: tuple[Array, Array]) -> tuple[Array, Array]:
                leaves = tree.leaves(X, is_category)
                sums = (jax.ops.segment_sum(own * weight, leaves, len(tree.left)) for own in slopes)
                return limits.value(*sums), leaves

            def add(scores: Scores, item: tuple[Array, Tree]) -> tuple[Scores, Array]:
                number, trees = item
                values, leaves = lax.map(lambda own: refit(*own), (trees, loss.slopes(scores, y)))
                is_new = (number >= n_given) & (number < ensemble.n_rounds)
                values = jnp.where(is_new, values, trees.value[..., 0])
                return scores + jnp.take_along_axis(values, leaves, 1), values[..., None]

            baseline = jnp.where(n_given > 0, ensemble.baseline, loss.baseline(y, weight))
            scores = jnp.broadcast_to(baseline[:, None], (len(baseline), len(X)))
            items = jnp.arange(len(ensemble.nodes.left)), ensemble.nodes
            return baseline, lax.scan(jax.checkpoint(add, prevent_cse=False), scores, items)[1]

        inputs = standing[:2], lax.stop_gradient(self.X), self.y, self.weight, self.limits
        baseline, value = known_value(replay, (ensemble.baseline, ensemble.nodes.value), inputs)
        return Ensemble(baseline, ensemble.nodes._replace(value=value), ensemble.n_rounds)


def _on_platform(task: Rounds, now: Iterate) -> Iterate:
    if task.listed is None:  # The rows are sharded.
        return task._rounds(Labelled(task.bins), now)
    return lax.platform_dependent(
        task,
        now,
        cpu=lambda task, now: task._rounds(task.listed, now),
        default=lambda task, now: task._rounds(Labelled(task.bins), now),
    )
