"""The one-class support vector machine, which finds outliers."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlearn.core.data import Data
from jaxlearn.core.driver import Runs
from jaxlearn.core.model import best_index
from jaxlearn.core.module import Domain, Setting, setting
from jaxlearn.solvers.problem import Problem
from jaxlearn.solvers.programmes import Programmes, problems_on_all_rows
from jaxlearn.svm.dual_machine import DualModel, Machine

_SHARE = Domain("above 0 and at most 1", lambda value: (value > 0) & (value <= 1), True)


class OneClassModel(DualModel):
    """A fitted `OneClassSVM`."""

    def _score_samples(self, X: Array) -> Array:
        return self.expansion.map(X, lambda sums: sums[0, :, 0])

    def _predict_index(self, X: Array) -> Array:
        return best_index(self._scores(X))

    def _decision_function(self, X: Array) -> Array:
        return self._scores(X)

    def _decode(self, index: Array) -> Array:
        return jnp.array([-1, 1, 0])[index]

    @property
    def offset(self) -> Float[Array, " 1"]:
        """The value of `score_samples` on the boundary."""
        return -self.bias

    def score_samples(self, X: Any) -> Float[Array, " n"]:
        """The kernel expansion at each row: higher is more typical."""
        return self._answer("_score_samples", X)

    def decision_function(self, X: Any) -> Float[Array, " n"]:
        """`score_samples` less `offset`: positive for inliers."""
        return self._answer("_decision_function", X)

    def predict(self, X: Any) -> Int[Array, " n"]:
        """1 for an inlier and -1 for an outlier. Under a trace, bad input gives 0."""
        return self._decode(self._answer("_predict_index", X))


class OneClassSVM(Machine[OneClassModel]):
    r"""Estimate the region that holds all but a share `nu` of the data.

    With weights :math:`s`, it minimises :math:`\tfrac12 \beta^T K \beta` subject to
    :math:`0 \le \beta_i \le s_i` and :math:`\sum_i \beta_i = \nu \sum_i s_i`.

    The gradient, in `nu`, the kernel, X and the weights, is that of the exact optimum, with each
    row held inside, on or outside the boundary. At weight 0 it is one-sided.

    Args:
        kernel: The kernel. The default is `RBF` with gamma "scale".
        nu: At most this share of the rows are outliers, and at least this share support vectors.
        tol: LIBSVM's stopping tolerance.
        max_iter: The cap on steps; by default at least ten million.

    Example:
        >>> X = jax.random.normal(jax.random.key(0), (200, 2))
        >>> model = jl.OneClassSVM(jl.kernels.RBF(gamma=0.1), nu=0.1).fit(X)
        >>> print(model.predict([[0.0, 0.0], [5.0, 5.0]]))
        [ 1 -1]

    Schölkopf et al., *Estimating the support of a high-dimensional distribution* (2001).
    """

    nu: Setting = setting(0.5, _SHARE)

    @property
    def _is_balanced(self) -> bool:
        return False

    @property
    def _has_primal(self) -> bool:
        return False

    def _problems(self, data: Data) -> Problem:
        total = self.nu * jnp.sum(data.weight)
        target = jnp.zeros_like(data.weight)
        return problems_on_all_rows(data, target, lower=0.0, upper=1.0, total=total)

    def _finish(self, task: Programmes, runs: Runs) -> OneClassModel:
        return OneClassModel(**self._parts(task, runs))
