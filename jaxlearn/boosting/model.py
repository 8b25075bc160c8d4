"""Fitted boosted trees."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.boosting.rounds import Ensemble
from jaxlearn.core.blocks import bucket
from jaxlearn.core.model import LogitsModel, Model, RegressorModel
from jaxlearn.core.module import frozen, static
from jaxlearn.trees.ranks import category_mask
from jaxlearn.trees.tree import Tree


class BoostingModel(Model):
    """A sum of trees.

    Attributes:
        baseline: The score before any tree: one, or one for each of three or more classes.
        nodes: The trees, stacked by round and by score. Those after ``info.n_iter`` rounds add 0.
            A `value` includes the learning rate, a `weight` counts rows, a `gain` is twice the
            fall in the training loss, and `impurity` is 0.
        validation_loss: The held-out loss before each round and after the last, and then NaN.
    """

    baseline: Float[Array, " trees"]
    nodes: Tree
    validation_loss: Float[Array, " rounds"] = frozen()
    n_categories: tuple[int, ...] = static()

    @property
    def _ensemble(self) -> Ensemble:
        return Ensemble(self.baseline, self.nodes, self.info.n_iter * ~self.info.failed)

    @property
    def _answers_on_one_core(self) -> bool:
        return True

    def _scores(self, X: Float[Array, "n d"]) -> Array:
        moves = self._ensemble.moves(X, category_mask(self.n_categories, X.shape[1]))
        scores = self.baseline[:, None] + moves
        return scores[0] if len(scores) == 1 else scores.T

    def _trimmed(self) -> Self:
        size = bucket(int(np.max(self.info.n_iter)), 128)
        if self.info.n_iter.ndim or size >= len(self.nodes.left):
            return self
        nodes = jax.device_put(jax.tree.map(lambda leaf: np.asarray(leaf)[:size], self.nodes))
        return self.replace(nodes=nodes, validation_loss=self.validation_loss[: size + 1])

    @property
    def feature_importances(self) -> Float[Array, " d"]:
        """Each feature's share of the fall in the training loss."""

        def shares(member: Any) -> Array:
            nodes = jax.tree.map(jnp.ravel, member.nodes)
            return jnp.where(member.info.failed, jnp.nan, nodes.importances(self.n_features_in))

        return self._for_each_member(shares)


class BoostingClassifierModel(BoostingModel, LogitsModel):
    """A fitted `GradientBoostingClassifier`. Its scores are log odds."""

    def _decision_function(self, X: Float[Array, "n d"]) -> Array:
        return self._scores(X)


class BoostingRegressorModel(BoostingModel, RegressorModel):
    """A fitted `GradientBoostingRegressor`."""

    def _predict(self, X: Float[Array, "n d"]) -> Float[Array, " n"]:
        return self._scores(X)
