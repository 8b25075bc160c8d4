"""Support vector regression."""

from jaxtyping import Array

from jaxlearn.core.data import Data
from jaxlearn.core.driver import Runs
from jaxlearn.core.model import RegressorModel
from jaxlearn.core.module import NON_NEGATIVE, POSITIVE_OR_INFINITE, Setting, setting
from jaxlearn.core.supervised import Regressor
from jaxlearn.solvers.problem import Problem
from jaxlearn.solvers.programmes import Programmes, problems_on_all_rows
from jaxlearn.svm.dual_machine import DualModel, Machine


class SVRModel(DualModel, RegressorModel):
    """A fitted `SVR` or `KernelRidge`: one dual problem for each output."""

    def _predict(self, X: Array) -> Array:
        return self._scores(X)


class MachineRegressor(Machine[SVRModel], Regressor[SVRModel]):
    """A machine with a problem for each column of y. A single column is taken as a vector."""

    @property
    def _takes_many_targets(self) -> bool:
        return True

    def _finish(self, task: Programmes, runs: Runs) -> SVRModel:
        return SVRModel(**self._parts(task, runs))


class SVR(MachineRegressor):
    r"""Support vector regression, for one or several outputs.

    With :math:`f(x) = w \cdot \phi(x) + b` and weights :math:`s_i`, it minimises
    :math:`\tfrac12 |w|^2 + C \sum_i s_i \max(0, |y_i - f(x_i)| - \epsilon)`.

    The gradient, in `C`, `epsilon`, the kernel, X, y and the weights, is that of the exact
    optimum, with each row held inside, on or outside the tube. At weight 0 it is one-sided.

    Args:
        kernel: The kernel. The default is `RBF` with gamma "scale".
        C: The price of a unit of error.
        epsilon: The half-width of the tube in which errors are free.
        tol: LIBSVM's stopping tolerance. It shrinks with targets that span less than ±1.
        max_iter: The cap on steps for each output; by default at least ten million.
        solver: "dual", "primal", or "auto" for the primal on many rows of a low-rank kernel.

    Example:
        >>> X = jnp.linspace(0, 3, 30)[:, None]
        >>> model = jl.SVR(C=10.0, epsilon=0.01).fit(X, jnp.sin(X[:, 0]))
        >>> print(model.predict([[0.5], [1.5]]).round(1))
        [0.5 1. ]

    Smola and Schölkopf, *A tutorial on support vector regression* (2004).
    """

    C: Setting = setting(1.0, POSITIVE_OR_INFINITE)
    epsilon: Setting = setting(0.1, NON_NEGATIVE)

    def _problems(self, data: Data) -> Problem:
        return problems_on_all_rows(data, data.y, lower=-self.C, upper=self.C, epsilon=self.epsilon)
