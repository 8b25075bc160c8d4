"""Fitted decision trees."""

import abc
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlearn.core.model import ClassifierModel, Model, RegressorModel, SharesModel
from jaxlearn.core.module import frozen, is_traced, static
from jaxlearn.trees import text
from jaxlearn.trees.pruning import pruned, pruning_alphas
from jaxlearn.trees.ranks import category_mask
from jaxlearn.trees.tree import Tree


class PruningPath(NamedTuple):
    """The prices of a leaf at which the best subtree changes, and its leaves' mean impurity."""

    ccp_alphas: np.ndarray
    impurities: np.ndarray


class LeafModel(Model):
    """A model whose answer is a value that the leaves hold."""

    nodes: Tree
    n_categories: tuple[int, ...] = static()

    @abc.abstractmethod
    def _values(self, X: Float[Array, "n d"]) -> Float[Array, "n columns"]: ...

    @property
    def _is_category(self) -> np.ndarray:
        return category_mask(self.n_categories, self.n_features_in)

    def _trimmed(self) -> Self:
        return self.replace(nodes=self.nodes.trimmed())

    @property
    def feature_importances(self) -> Float[Array, " d"]:
        """Each feature's share of the fall in impurity. It favours columns of many values."""
        return _importances(self)


@jax.jit
def _importances(model: LeafModel) -> Array:
    def shares(member: LeafModel) -> Array:
        trees = jax.tree.map(
            lambda leaf: leaf if member.nodes.node_count.ndim else leaf[None], member.nodes
        )
        total = jnp.sum(jax.vmap(lambda own: own.importances(member.n_features_in))(trees), axis=0)
        return total / jnp.where(member.info.failed, jnp.nan, jnp.maximum(jnp.sum(total), 1))

    return model._for_each_member(shares)


class LeafClassifierModel(LeafModel, SharesModel):
    """Its probabilities are the shares of the classes in a leaf."""

    def _predict_proba(self, X: Float[Array, "n d"]) -> Float[Array, "n k"]:
        return self._values(X)


class LeafRegressorModel(LeafModel, RegressorModel):
    """It predicts the mean target in a leaf."""

    def _predict(self, X: Float[Array, "n d"]) -> Float[Array, " n"]:
        return self._values(X)[:, 0]


class TreeModel(LeafModel):
    """One tree.

    Attributes:
        ccp_alpha: The price of a leaf that it was pruned at.
    """

    ccp_alpha: Float[Array, ""] = frozen()
    criterion: str = static()

    def _apply(self, X: Float[Array, "n d"]) -> Int[Array, " n"]:
        return self.nodes.leaves(X, self._is_category)

    def _values(self, X: Float[Array, "n d"]) -> Float[Array, "n columns"]:
        return self.nodes.value[self._apply(X)]

    @property
    def tree(self) -> Tree:
        """The nodes. Under a trace or in a batch, the spare ones stay."""
        count = self.nodes.node_count
        return self.nodes if is_traced(self) or count.ndim else self.nodes.cut_to(int(count))

    def _concrete(self) -> Tree:
        if is_traced(self) or self.nodes.node_count.ndim or self.info.failed:
            raise ValueError(f"This needs one fitted tree, outside any trace; got {self!r}.")
        return self.tree

    def apply(self, X: Any) -> Int[Array, " n"]:
        """The number of each row's leaf."""
        return self._answer("_apply", X)

    def get_n_leaves(self) -> Int[Array, ""]:
        """The number of leaves."""
        return (self.nodes.node_count + 1) // 2

    def get_depth(self) -> int:
        """The most tests on the way to a leaf."""
        left, level, depth = self._concrete().left, np.zeros(1, int), 0
        while len(firsts := left[level][left[level] > 0]):
            level, depth = np.append(firsts, firsts + 1), depth + 1
        return depth

    def cost_complexity_pruning_path(self) -> PruningPath:
        """Every subtree that `prune` can give, from this tree to its root."""
        tree = self._concrete()
        alphas = np.asarray(jax.jit(pruning_alphas)(self.nodes))[: len(tree.left)][tree.left > 0]
        prices, step = np.unique(alphas, return_inverse=True)
        rises = np.bincount(step, np.asarray(tree.gain)[tree.left > 0], len(prices))
        least = np.sum((tree.impurity * tree.weight)[tree.left == 0], dtype=float) / tree.weight[0]
        return PruningPath(np.pad(prices, (1, 0)), least + np.pad(np.cumsum(rises), (1, 0)))

    def prune(self, ccp_alpha: Any) -> Self:
        """The subtree with the least impurity plus `ccp_alpha` for each leaf."""
        model = _prune(self, jnp.asarray(ccp_alpha, self.ccp_alpha.dtype))
        return model if is_traced(model) else model._trimmed()

    def export_text(self, *, max_depth: int = 10) -> str:
        """The tests and the leaves as indented lines, in the user's names."""
        return text.outline(self._wording(), max_depth)

    def export_graphviz(self, *, max_depth: int = 10) -> str:
        """The same in Graphviz's DOT language."""
        return text.graphviz(self._wording(), max_depth)

    def explain(self, X: Any) -> list[str]:
        """The tests that the one row of `X` passes on its way, and then its leaf."""
        wording, leaves = self._wording(), self.apply(X)
        if len(leaves) != 1:
            raise ValueError(f"explain takes one row; got {len(leaves)}.")
        return wording.path(int(leaves[0]), np.asarray(self._matrix(X))[0])

    def _wording(self) -> text.Wording:
        names = self.feature_names_in or tuple(f"x[{own}]" for own in range(self.n_features_in))
        categories = self.coding.categories if self.coding else (None,) * len(names)
        classes = self.classes.tolist() if isinstance(self, ClassifierModel) else None
        return text.Wording(self._concrete(), names, categories, classes, self.criterion)


@jax.jit
def _prune(model: TreeModel, alpha: Array) -> TreeModel:
    def prune(member: TreeModel) -> TreeModel:
        nodes = pruned(member.nodes, pruning_alphas(member.nodes), alpha)
        return member.replace(nodes=nodes, ccp_alpha=jnp.maximum(member.ccp_alpha, alpha))

    return model._for_each_member(prune)


class TreeClassifierModel(TreeModel, LeafClassifierModel):
    """A fitted `DecisionTreeClassifier`."""


class TreeRegressorModel(TreeModel, LeafRegressorModel):
    """A fitted `DecisionTreeRegressor`."""
