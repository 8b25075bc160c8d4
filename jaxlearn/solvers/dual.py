"""The public face of the dual solver."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.core.data import Data
from jaxlearn.core.driver import Runs
from jaxlearn.core.inputs import as_targets
from jaxlearn.core.learner import Call, Schema
from jaxlearn.core.model import Model
from jaxlearn.core.module import NON_NEGATIVE, REAL, Domain, Setting, setting
from jaxlearn.kernels.base import Kernel
from jaxlearn.solvers.problem import Problem
from jaxlearn.solvers.programmes import DualLearner, Programmes, problems_on_all_rows

_LOWER = Domain("a number or minus infinity", lambda value: value < np.inf)
_UPPER = Domain("a number or infinity", lambda value: value > -np.inf)


class DualSolution(Model):
    """What `solve_dual` returns. Its score at x is ``kernel(x, X) @ coef + bias``.

    Attributes:
        coef: A coefficient for each row.
        bias: The multiplier of the constraint on the sum, or 0 without one.
        objective: The minimum.
        kernel: The kernel, with its defaults resolved.
    """

    coef: Float[Array, " n"]
    bias: Float[Array, ""]
    objective: Float[Array, ""]
    kernel: Kernel


class _Programme(DualLearner[DualSolution]):
    lower: Setting = setting(None, _LOWER, scalar=False)
    upper: Setting = setting(None, _UPPER, scalar=False)
    ridge: Setting = setting(None, NON_NEGATIVE, scalar=False)
    epsilon: Setting = setting(None, NON_NEGATIVE)
    total: Setting = setting(None, REAL)

    @property
    def _is_balanced(self) -> bool:
        return False

    def _read(self, rows: Data, y: Any, known: Schema) -> Call:
        for name in ("lower", "upper", "ridge"):
            if (shape := np.shape(getattr(self, name))) not in ((), (len(rows.X),)):
                raise ValueError(f"{name} has shape {shape}, but X has {len(rows.X)} rows.")
        return Call(self, rows.replace(y=as_targets(y, rows.X)), known)

    def _problems(self, data: Data) -> Problem:
        terms = {name: getattr(self, name) for name in ("lower", "upper", "ridge", "epsilon")}
        return problems_on_all_rows(data, data.y, total=self.total, **terms)

    def _warm(self, model: DualSolution, data: Data) -> Array:
        if not isinstance(model, DualSolution) or model.coef.shape != (len(data.X),):
            raise ValueError("warm_start must be a DualSolution for the same number of rows.")
        return jnp.nan_to_num(model.coef[:, None].astype(data.X.dtype))

    def _finish(self, task: Programmes, runs: Runs) -> DualSolution:
        solution, info = task.solutions(runs), task.info(runs)
        values = solution.coef[0, : len(task.data.X)], solution.bias[0], solution.objective[0]
        coef, bias, objective = (jnp.where(info.failed, jnp.nan, value) for value in values)
        return DualSolution(coef, bias, objective, task.gram.kernel, info=info)


def solve_dual(
    kernel: Kernel,
    X: Any,
    target: Any,
    *,
    lower: Any = -np.inf,
    upper: Any = np.inf,
    total: Any = 0.0,
    epsilon: Any = 0.0,
    ridge: Any = 0.0,
    sample_weight: Any = None,
    tol: Any = 1e-3,
    max_iter: int | None = None,
    warm_start: DualSolution | None = None,
    progress: bool = False,
) -> DualSolution:
    r"""Solve the quadratic programme behind the support vector machines, without forming K.

    .. math::

        \min_\beta\ \tfrac12 \beta^T K \beta - t^T \beta + \epsilon \sum_i |\beta_i|
        + \sum_i \frac{\lambda_i \beta_i^2}{2 w_i}
        \quad\text{with}\quad w_i l_i \le \beta_i \le w_i u_i,\ \ \sum_i \beta_i = s

    It works under ``jit``, ``vmap`` and ``grad``, and reports failure as a ``fit`` does. The
    gradient is that of the exact optimum, with each coefficient held free or at its bound.

    Args:
        kernel: Gives :math:`K` from the rows of `X`.
        X: The points.
        target: :math:`t`, one for each row.
        lower: :math:`l`, one number or one for each row.
        upper: :math:`u`, likewise.
        total: :math:`s`. None drops that constraint, and with it the bias.
        epsilon: :math:`\epsilon`.
        ridge: :math:`\lambda`, one number or one for each row.
        sample_weight: :math:`w`. A row of weight 2 acts as two rows.
        tol: The stopping tolerance, as in `SVC`.
        max_iter: The cap on steps, as in `SVC`.
        warm_start: An earlier solution to start from.
        progress: Show a bar in a plain call.

    Example:
        A soft-margin SVM, where the coefficients are the labels times the multipliers:

        >>> X, y = jnp.array([[0.0], [1.0], [3.0], [4.0]]), jnp.array([-1.0, -1.0, 1.0, 1.0])
        >>> box = dict(lower=jnp.minimum(10 * y, 0), upper=jnp.maximum(10 * y, 0))
        >>> solution = jl.solvers.solve_dual(jl.kernels.Linear(), X, y, **box)
        >>> print(solution.coef.round(2) + 0, solution.bias.round(2))
        [ 0.  -0.5  0.5  0. ] -2.0
    """
    programme = _Programme(kernel, lower, upper, ridge, epsilon, total, tol=tol, max_iter=max_iter)
    return programme.fit(
        X, target, sample_weight=sample_weight, warm_start=warm_start, progress=progress
    )
