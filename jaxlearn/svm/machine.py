"""What the support vector machines share: a model that is a kernel expansion plus a bias."""

from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.blocks import take
from jaxlearn.core.data import Data
from jaxlearn.core.distances import matmul
from jaxlearn.core.driver import Runs
from jaxlearn.core.masks import selected_first
from jaxlearn.core.model import Model
from jaxlearn.core.module import frozen, is_traced
from jaxlearn.kernels.base import Kernel
from jaxlearn.kernels.dot_product import Linear
from jaxlearn.kernels.expansion import Expansion
from jaxlearn.solvers.programmes import DualLearner, Programmes


class MachineModel(Model):
    """A fitted kernel machine, with one score for each of its dual problems.

    On a concrete model, the accessors of support vectors give just those. Under a trace their
    number is not known, so they give a fixed capacity, and `support_mask` marks the real ones.

    Attributes:
        expansion: The support vectors and their coefficients, with spare capacity.
        objective: The minimum of each dual problem, as `solve_dual` states it.
    """

    expansion: Expansion
    bias: Float[Array, " problems"]
    squared_norm: Float[Array, " problems"] = frozen()
    objective: Float[Array, " problems"] = frozen()

    def _per_problem(self, sums: Float[Array, "groups n columns"]) -> Float[Array, "problems n"]:
        return sums[0].T

    def _map_scores(self, X: Float[Array, "n d"], finish: Any) -> Array:
        """Pass the scores of each block of rows, shaped (problems, rows), to `finish`."""
        return self.expansion.map(X, lambda s: finish(self._per_problem(s) + self.bias[:, None]))

    def _scores(self, X: Float[Array, "n d"]) -> Float[Array, "n ..."]:
        return self._map_scores(X, lambda scores: scores[0] if len(scores) == 1 else scores.T)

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
        return self._for_each_member(lambda own: own._per_problem(own.expansion.primal()))

    @property
    def intercept(self) -> Float[Array, " problems"]:
        """The constant in each problem's score."""
        if self.expansion.origin is None:
            return self.bias
        return self.bias - matmul(self.coef, self.expansion.origin[..., None])[..., 0]

    @property
    def margin(self) -> Float[Array, " problems"]:
        """One over the length of each weight vector: the distance from score 0 to score 1."""
        return 1 / jnp.sqrt(jnp.maximum(self.squared_norm, 0))


Fitted = TypeVar("Fitted", bound=MachineModel)


class Machine(DualLearner[Fitted]):
    """A dual learner whose model keeps the rows with a coefficient."""

    def _by_row(self, data: Data, values: Array) -> Array:
        """The values of the problems' rows, with a row for each of `_row_order`."""
        return values[:, : len(data.X)].T

    def _parts(self, task: Programmes, runs: Runs) -> dict[str, Any]:
        """The fields of a `MachineModel`."""
        data, kernel, solution = task.data, task.gram.kernel, task.solutions(runs)
        coef, in_use = (self._by_row(data, values) for values in (solution.coef, solution.in_use))
        order, count = selected_first(jnp.any(in_use, axis=1))
        index = order if data.by_class is None else data.by_class[order]
        kept = jnp.arange(len(index)) < count
        expansion = Expansion(
            kernel,
            take(kernel.landmarks(data.X), index),
            jnp.where(kept[:, None], coef[order], 0),
            jnp.where(kept, index, -1),
            data.y[index] if data.n_classes else jnp.zeros_like(index),
            task.origin,
            data.n_classes if data.n_classes > 2 else 1,
        )
        info = task.info(runs)
        return {"expansion": expansion, "info": info} | {
            name: jnp.where(info.failed, jnp.nan, getattr(solution, name))
            for name in ("bias", "squared_norm", "objective")
        }

    def _warm(self, model: Fitted, data: Data) -> Float[Array, "n columns"]:
        outputs = 1 if data.y is None else data.y.size // len(data.X)
        columns = data.n_classes - 1 if data.n_classes else outputs
        if not isinstance(model, MachineModel) or model.expansion.coef.shape[1:] != (columns,):
            raise ValueError(
                f"warm_start must be one model from {type(self).__name__}, with the same classes "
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
