"""The two machines that need one solve with the walls' normals, and no iteration."""

import abc
from functools import partial

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Int

from jaxlearn.core.cholesky import cholesky
from jaxlearn.core.data import Data
from jaxlearn.core.distances import matmul
from jaxlearn.core.float64 import in_float64
from jaxlearn.core.implicit import implicit_solution
from jaxlearn.core.keys import Key
from jaxlearn.core.status import Info, Status, flag
from jaxlearn.version_space.learner import Plane, VersionSpaceLearner, plane_of
from jaxlearn.version_space.model import VersionSpaceModel
from jaxlearn.version_space.walls import Space, is_singular, unit


def _at_distances(space: Space, normals: Array, factor: Array, distances: Array) -> Plane:
    """The unit vector whose distances from the walls are proportional to `distances`."""
    factor, distances = lax.stop_gradient(factor), distances * space.live
    beta = implicit_solution(
        lambda beta, inputs: matmul(inputs[0], beta) - inputs[1],
        lambda _, inputs, right: cho_solve((inputs[2], True), right),
        cho_solve((factor, True), distances),
        (normals, distances, factor),
    )
    return plane_of(
        space, normals, unit(normals, beta), flag(Status.NO_INVERSE, is_singular(factor))
    )


class DirectLearner(VersionSpaceLearner[VersionSpaceModel]):
    """A learner with a closed form."""

    @staticmethod
    @abc.abstractmethod
    def _plane(space: Space) -> Plane: ...

    def _fit(self, data: Data, key: Key, fault: Int[Array, ""]) -> VersionSpaceModel:
        spaces = self._spaces(data)
        planes = spaces.map(partial(in_float64, self._plane))
        return VersionSpaceModel(**spaces.parts(planes, Info(fault, jnp.int32(0))))


class DirectSVM(DirectLearner):
    r"""The unit vector that is equally far from every wall: :math:`\beta \propto N^{-1} 1`.

    It is the maximum-margin solution only if every row is a support vector of that. With an RBF
    kernel it has the direction of a least-squares SVM. It costs one factorisation, and needs an
    invertible kernel matrix. This is a reconstruction from a description, not a published
    algorithm, and it is not Roobaert's method of the same name.

    The gradient, in `ridge`, `bias`, the kernel, X and the positive weights, is exact.

    Args:
        kernel: The kernel. The default is `RBF` with gamma "scale".
        ridge: The softness of the margin. 0 is hard.
        bias: The constant that is added to the kernel.
        classes: The labels, or their count. Needed when y is traced.
        class_weight: A dict by label, a number for each class, or "balanced".

    Example:
        >>> jl.DirectSVM().fit([[0.0], [1.0], [3.0], [4.0]], [0, 0, 1, 1]).predict([[0.5], [3.5]])
        array([0, 1])

    Brückner, *Large margin kernel machines for binary classification* (slides, 2005).
    """

    @staticmethod
    def _plane(space: Space) -> Plane:
        normals = space.normals()
        # A row that stands for several copies keeps the margin that each of them would have.
        distances = jnp.sqrt(space.diagonal(weighted=False)) * space.per_length()
        return _at_distances(space, normals, cholesky(lax.stop_gradient(normals)), distances)


class DirectBayesPointMachine(DirectLearner):
    r"""The mean of the corners of version space on the unit sphere.

    That is :math:`\beta \propto N^{-1} h`, with :math:`h_j = 1 / \sqrt{(N^{-1})_{jj}}`. It is a
    quick, rough stand-in for the Bayes point, and needs an invertible kernel matrix. This is a
    reconstruction from a description, not a published algorithm.

    The gradient, in `ridge`, `bias`, the kernel, X and the positive weights, is exact.

    Args:
        kernel: The kernel. The default is `RBF` with gamma "scale".
        ridge: The softness of the margin. 0 is hard.
        bias: The constant that is added to the kernel.
        classes: The labels, or their count. Needed when y is traced.
        class_weight: A dict by label, a number for each class, or "balanced".

    Example:
        >>> X, y = [[1, 0, 0], [1, 2, 0], [1, -1, -3]], [1, 1, -1]
        >>> learner = jl.DirectBayesPointMachine(jl.kernels.Linear(), ridge=0.0, bias=0.0)
        >>> print(learner.fit(X, y).coef.round(3))
        [[0.557 0.368 0.745]]

    Brückner, *Large margin kernel machines for binary classification* (slides, 2005).
    """

    @staticmethod
    def _plane(space: Space) -> Plane:
        normals = space.normals()
        factor = cholesky(normals)
        inverse = solve_triangular(factor, jnp.eye(len(factor), dtype=factor.dtype), lower=True)
        return _at_distances(space, normals, factor, lax.rsqrt(jnp.sum(inverse * inverse, axis=0)))
