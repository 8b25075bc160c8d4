"""The analytic centre machine."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar

import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.core.driver import Iterate, running
from jaxlearn.core.float64 import in_float64
from jaxlearn.core.module import NON_NEGATIVE, Setting, require_count, setting, static
from jaxlearn.version_space import newton
from jaxlearn.version_space.learner import Plane, Searcher, plane_of, wide_iterate
from jaxlearn.version_space.model import VersionSpaceModel
from jaxlearn.version_space.walls import Space, unit


def _begin(space: Space, guess: Array | None) -> Iterate:
    beta = jnp.sqrt(space.rows.weight)
    if guess is not None:
        earlier = guess * space.rows.sign * space.lengths()
        known = earlier > 0
        typical = jnp.sum(earlier * known) / jnp.maximum(jnp.sum(known), 1)
        beta = jnp.where(known, earlier, jnp.where(typical > 0, typical, beta))
    return running(beta, beta.dtype)


def _weights(space: Space) -> Array:
    """The scale of the weights does not move the centre, so it is taken out."""
    weight = space.rows.weight
    mean = jnp.sum(weight * space.live) / jnp.maximum(jnp.sum(space.live), 1)
    return jnp.where(space.live, weight / jnp.where(mean > 0, mean, 1), 1)


def _advance(space: Space, now: Iterate, tol: Array, until: Array) -> Iterate:
    return newton.advance(space.normals(), _weights(space), space.live, now, tol, until)


def _plane(space: Space, beta: Array) -> Plane:
    normals = space.normals()
    beta = newton.with_derivatives(normals, _weights(space), beta)
    return plane_of(space, normals, unit(normals, beta * space.live))


class AnalyticCenterMachine(Searcher[VersionSpaceModel]):
    r"""The unit vector that maximises the product of its distances from the walls.

    With wall distances :math:`d_i` and weights :math:`s_i`, it maximises
    :math:`\sum_i s_i \log d_i` over :math:`|w| = 1`. Unlike the SVM it heeds every wall, which
    suits a long, thin version space. It works with a singular kernel matrix. Each Newton step
    costs :math:`O(n^3)`, and five to ten suffice. The idea is published, though there the unit
    sphere may hold the coefficients rather than :math:`w`; the iteration is a reconstruction.

    The centre is smooth in `ridge`, `bias`, the kernel, X and the positive weights, and the
    gradient is exact, to any order.

    Args:
        kernel: The kernel. The default is `RBF` with gamma "scale".
        ridge: The softness of the margin. 0 is hard.
        bias: The constant that is added to the kernel.
        tol: How far each :math:`n \beta_i d_i` may be from 1.
        max_iter: The cap on Newton steps for each pair of classes.
        classes: The labels, or their count. Needed when y is traced.
        class_weight: A dict by label, a number for each class, or "balanced".

    Example:
        >>> X, y = [[1, 0, 0], [1, 2, 0], [1, -1, -3]], [1, 1, -1]
        >>> learner = jl.AnalyticCenterMachine(jl.kernels.Linear(), ridge=0.0, bias=0.0)
        >>> print(learner.fit(X, y).coef.round(3))
        [[0.577 0.577 0.577]]

    Trafalis and Malyscheff, *An analytic center machine* (2002).
    """

    _: KW_ONLY
    tol: Setting = setting(newton.TOL, NON_NEGATIVE, trainable=False)
    max_iter: int = static(default=newton.MAX_ITER)

    _steps_factor: ClassVar[bool] = True

    def __check_init__(self) -> None:
        require_count("max_iter", self.max_iter)

    def _work(self, m: int) -> int:
        return min(m**3 // 16 + 1, 1 << 30)  # A step forms N again.

    def _begin_pair(self, space: Space, key: Any, guess: Array | None) -> Iterate:
        return wide_iterate(_begin, space, guess)

    def _advance(self, space: Space, matrix: Any, now: Iterate, until: Array) -> Iterate:
        return wide_iterate(_advance, space, now, self.tol, until)

    def _plane(self, space: Space, now: Iterate) -> Plane:
        return in_float64(_plane, space, now.values)
