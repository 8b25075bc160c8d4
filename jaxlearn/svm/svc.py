"""Support vector classification."""

import abc
from dataclasses import KW_ONLY
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.data import Data
from jaxlearn.core.driver import Runs
from jaxlearn.core.module import (
    POSITIVE_OR_INFINITE,
    Domain,
    Setting,
    require_choice,
    setting,
    static,
)
from jaxlearn.core.supervised import Classifier
from jaxlearn.solvers import pairs
from jaxlearn.solvers.machine import PairwiseModel
from jaxlearn.solvers.problem import Problem
from jaxlearn.solvers.programmes import Programmes, problems_on_all_rows, stack_problems
from jaxlearn.svm.dual_machine import DualModel, Machine

_LOSSES = ("hinge", "squared_hinge", "epsilon_insensitive", "squared_epsilon_insensitive")
_BELOW_ONE = Domain("at least 0 and below 1", lambda value: (value >= 0) & (value < 1), True)


class SVCModel(DualModel, PairwiseModel):
    """A fitted `SVC` or `LSSVC`: one dual problem for each pair of classes.

    With more than two classes, `decision_function` is scikit-learn's: each class's votes, plus a
    squashed sum of its pairs' scores. Its gradient holds the votes fixed.
    """


class PairwiseClassifier(Machine[SVCModel], Classifier[SVCModel]):
    """A machine that separates each pair of classes, and lets the pairs vote."""

    _: KW_ONLY
    break_ties: bool = static(default=False)
    decision_function_shape: str = static(default="ovr")

    def __check_init__(self) -> None:
        require_choice("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))

    @property
    def _few_rows(self) -> int:
        return pairs.FEW_ROWS

    @abc.abstractmethod
    def _terms(self, sign: Float[Array, "pairs m"]) -> dict[str, Any]:
        """The bounds, ridge and epsilon of the problems whose targets are `sign`."""

    def _problems(self, data: Data) -> Problem:
        split, lower = pairs.split_into_pairs(data), pairs.lower_sign(data.n_classes)
        sign = jnp.where(split.is_lower, lower, -lower).astype(data.X.dtype)
        return stack_problems(data, split.rows, split.size, sign, **self._terms(sign))

    def _problems_on_all_rows(self, data: Data) -> Problem:
        sign = pairs.signs(data)
        problems = problems_on_all_rows(data, sign.T, **self._terms(sign))
        return problems._replace(weight=problems.weight * (problems.target != 0))

    def _guesses(self, task: Programmes, warm: Any) -> Array | None:
        if warm is not None:
            warm = pairs.gather_by_pair(pairs.split_into_pairs(task.data), warm).T
        return super()._guesses(task, warm)

    def _by_row(self, data: Data, values: Array) -> Array:
        return pairs.gather_by_row(data, values)

    def _finish(self, task: Programmes, runs: Runs) -> SVCModel:
        return SVCModel(
            **self._parts(task, runs),
            present=task.data.class_totals > 0,
            break_ties=self.break_ties,
            decision_function_shape=self.decision_function_shape,
        )


class SVC(PairwiseClassifier):
    r"""The support vector classifier.

    With margins :math:`m_i = y_i (w \cdot \phi(x_i) + b)` and weights :math:`s_i`, it minimises
    :math:`\tfrac12 |w|^2 + C \sum_i s_i\, \ell(m_i)` for each pair of classes. The loss is:

    ================================= ==========================================================
    ``"hinge"``                       :math:`\max(0, 1 - m)`
    ``"squared_hinge"``               :math:`\tfrac12 \max(0, 1 - m)^2`
    ``"epsilon_insensitive"``         :math:`\max(0, |1 - m| - \epsilon)`
    ``"squared_epsilon_insensitive"`` :math:`\tfrac12 \max(0, |1 - m| - \epsilon)^2`
    ================================= ==========================================================

    The gradient, in `C`, `epsilon`, the kernel, X and the weights, is that of the exact optimum,
    with each row held inside, on or outside its margin. At weight 0 it is one-sided. The primal
    solver differentiates a hinge whose corner is rounded over a small width.

    Args:
        kernel: The kernel. The default is `RBF` with gamma "scale".
        C: The price of a unit of loss. ``inf`` asks for a hard margin.
        loss: One of the four above, known also as L1, L2, R1 and R2.
        epsilon: The width of the last two losses. At 0 they give the modulus loss and `LSSVC`.
        tol: LIBSVM's stopping tolerance.
        max_iter: The cap on steps for each pair of classes; by default at least ten million.
        solver: "dual", "primal", or "auto" for the primal on many rows of a low-rank kernel.
        classes: The labels, or their count. Needed when y is traced.
        class_weight: A dict by label, a number for each class, or "balanced".
        break_ties: Whether tied votes go to the more confident class, rather than the first.
        decision_function_shape: "ovr" for a score for each class, or "ovo" for each pair.

    Example:
        >>> X, y = jnp.arange(6.0)[:, None], [0, 0, 1, 0, 1, 1]
        >>> svc = jl.SVC(kernel=jl.kernels.RBF(gamma=0.5), C=1.0)
        >>> svc.fit(X, y).predict([[0.5], [4.5]])
        array([0, 1])
        >>> grads = jax.grad(lambda svc: svc.fit(X, y).decision_function([[4.5]])[0])(svc)
        >>> print(f"{grads.C:.3f}")
        0.174

    Cortes and Vapnik, *Support-vector networks* (1995). Chang and Lin, *LIBSVM* (2011).
    """

    C: Setting = setting(1.0, POSITIVE_OR_INFINITE)
    _: KW_ONLY
    loss: str = static(default="hinge")
    epsilon: Setting = setting(0.0, _BELOW_ONE)

    def __check_init__(self) -> None:
        require_choice("loss", self.loss, _LOSSES)

    def _terms(self, sign: Array) -> dict[str, Any]:
        squared = self.loss.startswith("squared")
        limit = jnp.inf if squared else self.C
        terms = {"ridge": 1 / self.C if squared else 0.0}
        if self.loss.endswith("hinge"):
            lower, upper = jnp.where(sign < 0, -limit, 0), jnp.where(sign > 0, limit, 0)
            return terms | {"lower": lower, "upper": upper}
        return terms | {"lower": -limit, "upper": limit, "epsilon": self.epsilon}
