"""What kernel machines of any kind fit: a kernel expansion plus a bias."""

from dataclasses import KW_ONLY
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.blocks import take
from jaxlearn.core.data import Data
from jaxlearn.core.distances import matmul
from jaxlearn.core.masks import selected_first
from jaxlearn.core.model import ClassifierModel, Model, best_index
from jaxlearn.core.module import is_traced, static
from jaxlearn.kernels.base import Kernel
from jaxlearn.kernels.dot_product import Linear
from jaxlearn.kernels.expansion import Expansion
from jaxlearn.solvers import pairs


def expansion_of(
    kernel: Kernel,
    data: Data,
    coef: Float[Array, "n columns"],
    in_use: Bool[Array, " n"],
    origin: Float[Array, " d"] | None = None,
) -> Expansion:
    """Store the rows of `data` that are `in_use`. A classifier gives its rows sorted by class."""
    order, count = selected_first(in_use)
    index = order if data.by_class is None else data.by_class[order]
    kept = jnp.arange(len(index)) < count
    return Expansion(
        kernel,
        take(kernel.landmarks(data.X), index),
        jnp.where(kept[:, None], coef[order], 0),
        jnp.where(kept, index, -1),
        data.y[index] if data.n_classes else jnp.zeros_like(index),
        origin,
        data.n_classes if data.n_classes > 2 else 1,
    )


def earlier_coef(model: Any, kind: Any, learner: Any, data: Data, columns: int) -> Array:
    """The coefficients of a warm start, which must be of this `kind`, for each row of `data`."""
    if not isinstance(model, kind) or model.expansion.coef.shape[1:] != (columns,):
        raise ValueError(
            f"warm_start must be one model from {type(learner).__name__}, with the same classes "
            "or outputs."
        )
    return _coef_by_row(model.expansion.index, model.expansion.coef, data.weight)


@jax.jit
def _coef_by_row(index: Array, coef: Array, weight: Array) -> Array:
    dense = jnp.zeros((len(weight), coef.shape[1]), weight.dtype)
    # Spare rows add 0, and a failed model may hold anything.
    return dense.at[index].add(
        jnp.where(jnp.isfinite(coef), coef, 0).astype(weight.dtype), mode="drop"
    )


class MachineModel(Model):
    """A fitted kernel machine, with one score for each of its problems.

    On a concrete model, the accessors of support vectors give just those. Under a trace their
    number is not known, so they give a fixed capacity, and `support_mask` marks the real ones.

    Attributes:
        expansion: The support vectors and their coefficients, with spare capacity.
    """

    expansion: Expansion
    bias: Float[Array, " problems"]

    def _per_problem(self, sums: Float[Array, "groups n columns"]) -> Float[Array, "problems n"]:
        return sums[0].T

    def _map_scores(self, X: Float[Array, "n d"], finish: Any) -> Array:
        """Pass the scores of each block of rows, shaped (problems, rows), to `finish`."""
        return self.expansion.map(X, lambda s: finish(self._per_problem(s) + self.bias[:, None]))

    def _scores(self, X: Float[Array, "n d"]) -> Float[Array, "n ..."]:
        return self._map_scores(X, lambda scores: scores[0] if len(scores) == 1 else scores.T)

    def _primal(self) -> Float[Array, "groups d columns"]:
        return self.expansion.primal()

    def _trimmed(self) -> Self:
        return self.replace(expansion=self.expansion.trimmed())

    @property
    def kernel(self) -> Kernel:
        """The kernel, with its defaults resolved."""
        return self.expansion.kernel

    @property
    def support_mask(self) -> Bool[Array, " capacity"]:
        """Which of the stored rows are support vectors."""
        return jnp.any(self.expansion.coef != 0, axis=-1)

    def _of_support(self, stored: Array) -> Array:
        if is_traced(mask := self.support_mask):
            return stored
        if mask.ndim > 1:
            raise ValueError(
                "The members of a batch have different numbers of support vectors. Pick one with "
                "jax.tree.map(lambda leaf: leaf[i], models), or read them inside jax.vmap."
            )
        return (
            stored[np.asarray(mask)] if is_traced(stored) else jnp.asarray(np.asarray(stored)[mask])
        )

    @property
    def support(self) -> Int[Array, " support"]:
        """The training rows that are support vectors. Under a trace, -1 fills the other places."""
        return self._of_support(jnp.where(self.support_mask, self.expansion.index, -1))

    @property
    def support_vectors(self) -> Float[Array, "support d"]:
        """The support vectors."""
        if self.kernel.is_precomputed:
            raise AttributeError("A Precomputed kernel has no vectors; `support` gives their rows.")
        return self._of_support(self.expansion.points)

    @property
    def dual_coef(self) -> Float[Array, "columns support"]:
        """The signed coefficients of the support vectors, in scikit-learn's layout."""
        return self._of_support(self.expansion.coef).T

    @property
    def coef(self) -> Float[Array, "problems d"]:
        """The weight vector of each problem. Only a `Linear` kernel has one."""
        if type(self.kernel) is not Linear:
            raise AttributeError("coef exists only for a Linear kernel.")
        return _weight_vectors(self)

    @property
    def intercept(self) -> Float[Array, " problems"]:
        """The constant in each problem's score."""
        if self.expansion.origin is None:
            return self.bias
        return self.bias - matmul(self.coef, self.expansion.origin[..., None])[..., 0]


@jax.jit
def _weight_vectors(model: MachineModel) -> Array:
    return model._for_each_member(lambda own: own._per_problem(own._primal()))


class PairwiseModel(MachineModel, ClassifierModel):
    """A kernel machine with one problem for each pair of classes.

    Attributes:
        present: Which classes had weight. The others are never predicted.
    """

    present: Bool[Array, " k"]
    _: KW_ONLY
    break_ties: bool = static(default=True)
    decision_function_shape: str = static(default="ovr")

    def _per_problem(self, sums: Array) -> Array:
        return sums[0].T if len(sums) == 1 else pairs.add_sides(sums)

    def _class_scores(self, X: Array, confidence: bool = True) -> Array:
        if len(self.present) == 2:
            return self._scores(X)
        return self._map_scores(X, lambda scores: pairs.tally(scores, self.present, confidence))

    def _smooth_scores(self, X: Array) -> Array:
        return self._map_scores(X, lambda scores: pairs.least_margins(scores, self.present))

    def _decision_function(self, X: Array) -> Array:
        return self._scores(X) if self.decision_function_shape == "ovo" else self._class_scores(X)

    def _predict_index(self, X: Array) -> Array:
        return best_index(self._class_scores(X, confidence=self.break_ties))

    @property
    def n_support(self) -> Int[Array, " k"]:
        """The number of support vectors in each class."""
        classes = jnp.arange(self.present.shape[-1])
        return self._for_each_member(
            lambda own: jnp.zeros_like(classes).at[own.expansion.group].add(own.support_mask)
        )
