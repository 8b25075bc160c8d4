"""The losses of boosting. Scores have a row for each tree of a round, and a column for each row."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.moments import sum_by_group, weighted_mean

Scores = Float[Array, "trees n"]


@jax.tree_util.register_static
class Loss(int):
    """The log loss of that many classes, or for 0 half the squared error."""

    @property
    def n_trees(self) -> int:
        """In a round."""
        return int(self) if self > 2 else 1

    def baseline(self, y: Array, weight: Float[Array, " n"]) -> Float[Array, " trees"]:
        """The best constant scores."""
        if not self:
            return weighted_mean(y, weight)[None]
        totals = sum_by_group(weight, y, int(self))
        logs = jnp.log(
            jnp.maximum(totals / jnp.where(jnp.sum(totals) > 0, jnp.sum(totals), 1), 1e-30)
        )
        return logs if self > 2 else logs[1:] - logs[:1]

    def at(self, scores: Scores, y: Array) -> Float[Array, " n"]:
        """Each row's."""
        if not self:
            return jnp.square(scores[0] - y) / 2
        if self == 2:
            return jax.nn.softplus(jnp.where(y > 0, -scores[0], scores[0]))
        return jax.nn.logsumexp(scores, axis=0) - jnp.take_along_axis(scores, y[None], 0)[0]

    def slopes(self, scores: Scores, y: Array) -> tuple[Scores, Scores]:
        """Its first and second derivative in each score."""
        if not self:
            return scores - y[None], jnp.ones_like(scores)
        chances = jax.nn.sigmoid(scores) if self == 2 else jax.nn.softmax(scores, axis=0)
        truth = y[None] == jnp.arange(self - self.n_trees, self)[:, None]
        return chances - truth, chances * (1 - chances)
