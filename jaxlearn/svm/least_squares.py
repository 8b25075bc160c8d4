"""The machines whose loss is a square, so that their dual is a linear system."""

from typing import Any

from jaxtyping import Array

from jaxlearn.core.data import Data
from jaxlearn.core.module import NON_NEGATIVE, POSITIVE_OR_INFINITE, Setting, setting
from jaxlearn.kernels.base import Kernel, kernel_field
from jaxlearn.kernels.dot_product import Linear
from jaxlearn.solvers.problem import Problem
from jaxlearn.solvers.programmes import problems_on_all_rows
from jaxlearn.svm.svc import PairwiseClassifier
from jaxlearn.svm.svr import MachineRegressor


class LSSVC(PairwiseClassifier):
    r"""The least-squares support vector classifier.

    For each pair of classes, with labels :math:`y = \pm 1` and weights :math:`s`, it solves

    .. math:: (K + \operatorname{diag}(1 / C s))\, \beta + b = y, \qquad \sum_i \beta_i = 0.

    Small systems are factored. Large ones go to the dual solver, which never forms :math:`K`.
    The solution is smooth in `C`, the kernel, X and the weights, and the gradient is exact.

    Args:
        kernel: The kernel. The default is `RBF` with gamma "scale".
        C: One over the ridge.
        tol: The stopping tolerance for large systems.
        max_iter: Their cap on steps; by default at least ten million.
        solver: "dual", "primal", or "auto" for the primal on many rows of a low-rank kernel.
        classes: The labels, or their count. Needed when y is traced.
        class_weight: A dict by label, a number for each class, or "balanced".
        break_ties: Whether tied votes go to the more confident class, rather than the first.
        decision_function_shape: "ovr" for a score for each class, or "ovo" for each pair.

    Example:
        >>> model = jl.LSSVC(C=10.0).fit([[0.0], [1.0], [3.0], [4.0]], ["a", "a", "b", "b"])
        >>> model.predict([[0.5], [3.5]])
        array(['a', 'b'], dtype='<U1')

    Suykens and Vandewalle, *Least squares support vector machine classifiers* (1999).
    """

    C: Setting = setting(1.0, POSITIVE_OR_INFINITE)

    @property
    def _is_least_squares(self) -> bool:
        return True

    def _terms(self, sign: Array) -> dict[str, Any]:
        return {"ridge": 1 / self.C}


class KernelRidge(MachineRegressor):
    r"""Ridge regression in a kernel's feature space, without a bias, for one or several outputs.

    With weights :math:`s` it solves :math:`(K + \operatorname{diag}(\alpha / s))\, \beta = y`.

    Small systems are factored. Large ones go to the dual solver, which never forms :math:`K`.
    The solution is smooth in `alpha`, the kernel, X, y and the weights, and the gradient is exact.

    Args:
        kernel: The kernel. The default is `Linear`, as in scikit-learn.
        alpha: The ridge.
        tol: The stopping tolerance for large systems.
        max_iter: Their cap on steps; by default at least ten million.
        solver: "dual", "primal", or "auto" for the primal on many rows of a low-rank kernel.

    Example:
        >>> X = jnp.linspace(0, 3, 30)[:, None]
        >>> model = jl.KernelRidge(jl.kernels.RBF(), alpha=0.01).fit(X, jnp.sin(X[:, 0]))
        >>> print(model.predict([[0.5], [1.5]]).round(1))
        [0.5 1. ]

    Saunders, Gammerman and Vovk, *Ridge regression learning algorithm in dual variables* (1998).
    """

    kernel: Kernel = kernel_field(Linear())
    alpha: Setting = setting(1.0, NON_NEGATIVE)

    @property
    def _is_least_squares(self) -> bool:
        return True

    @property
    def _is_balanced(self) -> bool:
        return False

    def _problems(self, data: Data) -> Problem:
        return problems_on_all_rows(data, data.y, ridge=self.alpha, total=None)
