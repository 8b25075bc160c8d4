"""The balancing board machine."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Bool, Float

from jaxlearn.core.cholesky import cholesky
from jaxlearn.core.distances import matmul, safe_sqrt
from jaxlearn.core.driver import Iterate, repeat, running
from jaxlearn.core.float64 import in_float64
from jaxlearn.core.implicit import implicit_solution, known_value
from jaxlearn.core.module import NON_NEGATIVE, Setting, require_count, setting, static
from jaxlearn.core.status import Status, flag, worst
from jaxlearn.version_space import newton
from jaxlearn.version_space.learner import Plane, Searcher, plane_of, wide_iterate, wide_step
from jaxlearn.version_space.model import VersionSpaceModel
from jaxlearn.version_space.walls import Space, is_singular, unit

_SMALLEST_RATE, _ROUNDINGS = 1e-9, 64


class Cones(NamedTuple):
    """The circular cone inside each face: its axis is a column, and `sine` is of its half-angle."""

    axes: Float[Array, "m m"]
    sine: Float[Array, " m"]


def inscribe_cones(normals: Array, factor: Array, live: Bool[Array, " m"]) -> Cones:
    """The cone of each face that touches all its sides. `factor` is the Cholesky factor of N."""
    live &= jnp.sum(live) > 2
    apart = live[:, None] & live[None] & ~jnp.eye(len(live), dtype=bool)
    sines = safe_sqrt(jnp.where(apart, 1 - normals * normals, 0))
    axes = cho_solve((factor, True), sines)
    sine = lax.rsqrt(jnp.where(live, jnp.sum(sines * axes, axis=0), 2))
    return Cones(axes * sine[None], sine)


def board(normals: Array, cones: Cones, live: Array, beta: Array) -> tuple[Array, Array]:
    """The centroid of the board that touches the sphere at `beta`, and whether it has one."""
    n, sine = jnp.sum(live), cones.sine
    d = jnp.where(live, matmul(normals, beta), 1)
    has_cone = live & (n > 2)  # Between two walls the faces are rays, and the board is exact.
    g = jnp.where(has_cone, matmul(d * live, cones.axes), 1)
    delta = g * g - (1 - d * d) * sine * sine
    # The volumes themselves underflow even in float64.
    logs = jnp.log(d) + jnp.log1p(-sine * sine) / 2 + (n - 2) * jnp.log(sine)
    share = jax.nn.softmax(logs - (n - 1) / 2 * jnp.log(delta), where=live)
    h = share * sine * sine / delta
    centroid = matmul(cones.axes, share * g / delta) - jnp.sum(h) * beta + h * d
    centroid = jnp.where(n > 2, centroid, live / (2 * d))
    return centroid, jnp.all((d > 0) & (g > 0) & (delta > 0))


class _Balance(NamedTuple):
    beta: Float[Array, " m"]
    tilt: Float[Array, " m"]
    rate: Float[Array, ""]


def _begin(space: Space) -> Iterate:
    normals, live = space.normals(), space.live
    factor, center = cholesky(normals), newton.find_center(normals, live)
    beta, cones = unit(normals, center.values * live), inscribe_cones(normals, factor, live)
    centroid, _ = board(normals, cones, live, beta)
    now = running((cones, _Balance(beta, centroid - beta, jnp.array(0.5))), beta.dtype)
    # Up to three walls, the cones are the faces, and the analytic centre balances the board.
    unbalanced = flag(Status.RUNNING, jnp.sum(live) > 3)
    singular = flag(Status.NO_INVERSE, is_singular(factor))
    return now._replace(status=worst(unbalanced, center.status, singular))


def _advance(space: Space, cones: Cones, now: Iterate, tol: Array, until: Array) -> Iterate:
    normals = space.normals()

    def iteration(now: Iterate) -> Iterate:
        beta, tilt, rate = now.values
        moved = unit(normals, beta + rate * tilt)
        centroid, valid = board(normals, cones, space.live, moved)
        new_tilt = centroid - moved
        pull = matmul(normals, new_tilt)
        onward = valid & (jnp.sum(pull * tilt) >= 0)
        rate = jnp.where(onward, jnp.minimum(1, 1.1 * rate), rate / 2)
        distance = jnp.where(valid, safe_sqrt(jnp.sum(pull * new_tilt)), now.distance)
        short = jnp.where(rate < _SMALLEST_RATE, flag(Status.IMPRECISE), flag(Status.RUNNING))
        beta, tilt = jnp.where(valid, moved, beta), jnp.where(valid, new_tilt, tilt)
        rounding = _ROUNDINGS * jnp.finfo(beta.dtype).eps * jnp.sum(beta * beta)
        status = jnp.where(
            distance <= jnp.maximum(tol, jnp.minimum(rounding, 1e-3)), flag(Status.CONVERGED), short
        )
        return Iterate(_Balance(beta, tilt, rate), status, now.n_iter + 1, distance)

    return repeat(iteration, now, until)


def _plane(space: Space, cones: Cones, state: _Balance) -> Plane:
    normals, live = space.normals(), space.live

    def imbalance(beta: Array, inputs: tuple) -> Array:
        normals, cones, live = inputs
        return board(normals, cones, live, unit(normals, beta * live))[0] - beta

    def cones_of(inputs: tuple) -> Cones:
        return inscribe_cones(inputs[0], cholesky(inputs[0]), inputs[1])

    cones = known_value(cones_of, cones, (normals, live))
    beta = implicit_solution(imbalance, None, state.beta, (normals, cones, live))
    return plane_of(space, normals, beta)


class BalancingBoardMachine(Searcher[VersionSpaceModel]):
    r"""The point of the unit sphere at which a flat slice of version space balances.

    The slice that touches the sphere at :math:`w` is the board. Its centroid is estimated from a
    circular cone inside each face, and :math:`w` moves towards that until the two meet. With the
    exact centroid the answer would be `AnalyticCenterMachine`'s, which is the start. It needs an
    invertible kernel matrix. The set-up costs :math:`O(n^3)` and an iteration :math:`O(n^2)`.
    This is a reconstruction from a description, not the published algorithm.

    The gradient, in `ridge`, `bias`, the kernel, X and the positive weights, is that of the exact
    point of balance.

    Args:
        kernel: The kernel. The default is `RBF` with gamma "scale".
        ridge: The softness of the margin. 0 is hard.
        bias: The constant that is added to the kernel.
        tol: How far the centroid may be from :math:`w`. It is raised to what float64 resolves.
        max_iter: The cap on iterations for each pair of classes.
        classes: The labels, or their count. Needed when y is traced.
        class_weight: A dict by label, a number for each class, or "balanced".

    Example:
        >>> X, y = [[0.0], [1.0], [3.0], [4.0]], [0, 0, 1, 1]
        >>> jl.BalancingBoardMachine().fit(X, y).predict([[0.5], [3.5]])
        array([0, 1])

    Maire, *Balancing board machines* (2003).
    """

    _: KW_ONLY
    tol: Setting = setting(1e-6, NON_NEGATIVE, trainable=False)
    max_iter: int = static(default=2000)

    _steps_factor: ClassVar[bool] = True
    _most_rows: ClassVar[float] = 12_288  # Its cones are further matrices.

    def __check_init__(self) -> None:
        require_count("max_iter", self.max_iter)

    def _work(self, m: int) -> int:
        return min(16 * m * m, 1 << 26)  # A step forms N again, so it takes many iterations.

    def _begin_pair(self, space: Space, key: Any, guess: Array | None) -> Iterate:
        return wide_iterate(_begin, space)

    def _advance(self, space: Space, matrix: Any, now: Iterate, until: Array) -> Iterate:
        return wide_step(_advance, space, now, self.tol, until)

    def _plane(self, space: Space, now: Iterate) -> Plane:
        return in_float64(_plane, space, *now.values)
