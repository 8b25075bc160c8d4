"""The p-centre machines."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxlearn.core.distances import matmul, safe_sqrt
from jaxlearn.core.driver import Iterate, repeat, running
from jaxlearn.core.float64 import in_float64, rounded
from jaxlearn.core.implicit import known_value
from jaxlearn.core.module import NON_NEGATIVE, Setting, require_count, setting, static
from jaxlearn.core.status import Status, flag, worst
from jaxlearn.core.tight_loops import entry
from jaxlearn.version_space import newton
from jaxlearn.version_space.learner import MAX_ROWS, Plane, Searcher, Spaces, plane_of, wide_iterate
from jaxlearn.version_space.model import VersionSpaceModel
from jaxlearn.version_space.walls import Space, strayed, unit

_ROWS_AT_A_TIME = 8
_NEVER = 1e15  # Above any rate, and finite so that derivatives are.


class Point(NamedTuple):
    """The point ``share * start + offset``, and its distances from the walls.

    The start's coefficients may cancel, and need float64. The moves are small and do not, so
    keeping them apart, and updating the distances, lets the iteration run in float32.
    """

    share: Float[Array, ""]
    offset: Float[Array, " m"]
    distances: Float[Array, " m"]


def _extremes(normals: Array, per_distance: Array, ignored: Array) -> tuple[Array, Array]:
    """The least and the greatest relative rate at which each normal changes a wall's distance."""
    rates = normals * per_distance[None]
    return jnp.min(rates + ignored[None], axis=1), jnp.max(rates, axis=1)


def _extremes_by_rows(normals: Array, per_distance: Array, ignored: Array) -> tuple[Array, Array]:
    """The same from a few rows of the symmetric N at a time, which a CPU does thrice as fast."""

    def add(group: Array, extremes: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = extremes
        for offset in range(_ROWS_AT_A_TIME):
            wall = group * _ROWS_AT_A_TIME + offset  # Past the end, `entry` repeats the last.
            rates = entry(normals, wall) * entry(per_distance, wall)
            counted = rates + entry(ignored, wall)
            low, high = jnp.where(counted < low, counted, low), jnp.where(rates > high, rates, high)
        return low, high

    start = (jnp.full_like(ignored, _NEVER), jnp.zeros_like(ignored))
    return lax.fori_loop(0, -(-len(normals) // _ROWS_AT_A_TIME), add, start)


_quick_extremes = partial(lax.platform_dependent, cpu=_extremes_by_rows, default=_extremes)


def move(
    exact: bool, extremes: Any, normals: Array, live: Bool[Array, " m"], start: Array, point: Point
) -> tuple[Point, Array]:
    """The mean of the midpoints of the chords along the normals, and n times the way to it."""
    n = jnp.maximum(jnp.sum(live.astype(start.dtype)), 1)
    d, beta = point.distances, point.share * start + point.offset
    low, high = extremes(normals, live / jnp.where(live, d, 1), (_NEVER * ~live).astype(d.dtype))
    if exact:
        rho = jnp.sqrt(jnp.maximum(1 - d * d, 1e-12))
        z = live * (jnp.arctan((low - d) / rho) + jnp.arctan((high - d) / rho)) / (2 * rho)
        radial, count = -jnp.sum(z * d), n
    else:
        squared_norm = jnp.sum(beta * d)
        half_chord = jnp.sqrt(d * d + 1 - squared_norm)
        ahead = 1 / jnp.maximum(-low, 1 / (half_chord - d))
        behind = 1 / jnp.maximum(high, 1 / (half_chord + d))
        z = live * (ahead - behind) / 2
        radial, count = lax.rsqrt(jnp.where(squared_norm > 0, 4 * squared_norm, 1)) - 1, n + 1
    pull = matmul(normals, z)
    way = safe_sqrt(jnp.sum((z + radial * beta) * (pull + radial * d))) / count
    keep, step = (jnp.cos(way), jnp.sinc(way / jnp.pi) / count) if exact else (1, 1 / count)
    keep += step * radial
    return Point(
        keep * point.share, keep * point.offset + step * z, keep * d + step * pull
    ), n * way


def _first_point(exact: bool, normals: Array, live: Array, center: Array) -> tuple[Array, Point]:
    start = unit(normals, center * live) * (1 if exact else 0.5)
    return start, Point(jnp.ones_like(start[0]), jnp.zeros_like(start), matmul(normals, start))


class _Walk(NamedTuple):
    center: Any
    start: Float[Array, " m"]
    point: Point


def _begin(exact: bool, space: Space) -> Iterate:
    normals = space.normals()
    center = newton.find_center(normals, space.live)
    now = running(
        (center.values, *_first_point(exact, normals, space.live, center.values)), normals.dtype
    )
    return now._replace(status=worst(now.status, center.status))


def _plane(exact: bool, max_iter: int, space: Space, walk: _Walk, n_iter: Array) -> Plane:
    normals, live = space.normals(), space.live

    def replay(inputs: tuple) -> Array:
        normals, live, center, n_iter = inputs
        center = newton.with_derivatives(normals, jnp.ones_like(center), center)
        start, first = _first_point(exact, normals, live, center)

        @partial(jax.checkpoint, prevent_cse=False)
        def iteration(point: Point, number: Array) -> tuple[Point, None]:
            moved, _ = move(exact, _extremes, normals, live, start, point)
            return jax.tree.map(partial(jnp.where, number < n_iter), moved, point), None

        last = lax.scan(iteration, first, jnp.arange(max_iter))[0]
        return last.share * start + last.offset

    start, _ = _first_point(exact, normals, live, walk.center)
    beta = walk.point.share * start + walk.point.offset
    beta = unit(normals, known_value(replay, beta, (normals, live, walk.center, n_iter)))
    return plane_of(space, normals, beta, strayed(normals, beta, live))


class PCenterMachine(Searcher[VersionSpaceModel]):
    r"""A point that is the mean of the midpoints of the chords through it along the walls' normals.

    It starts at the analytic centre and moves to that mean again and again, at :math:`O(n^2)`
    each time, and never leaves version space. **The start and the cap are part of the
    definition:** most fits reach the cap, which counts as converged, and many more iterations can
    lead away from the Bayes point. It works with a singular kernel matrix. Both forms are
    reconstructions from a description, not published algorithms.

    The gradient is the exact derivative of that procedure: implicit at the analytic centre, and
    then through every iteration, with their number and the wall that ends each chord held fixed.
    So it equals finite differences, and its cost grows with `max_iter`.

    Args:
        kernel: The kernel. The default is `RBF` with gamma "scale".
        ridge: The softness of the margin. 0 is hard.
        exact: True for great circles on the unit sphere. False for straight chords in the unit
            ball, which the sphere may end.
        bias: The constant that is added to the kernel.
        tol: It stops early when n times the next move is below this.
        max_iter: The number of iterations for each pair of classes, if it does not stop early.
        classes: The labels, or their count. Needed when y is traced.
        class_weight: A dict by label, a number for each class, or "balanced".

    Example:
        >>> X, y = [[1, 0, 0], [1, 2, 0], [1, -1, -3]], [1, 1, -1]
        >>> learner = jl.PCenterMachine(jl.kernels.Linear(), ridge=0.0, bias=0.0, exact=True)
        >>> print(learner.fit(X, y).coef.round(2))
        [[0.55 0.57 0.6 ]]

    Brückner, *Large margin kernel machines for binary classification* (slides, 2005). Moretti,
    *A weighted projection centering method* (2003).
    """

    _: KW_ONLY
    exact: bool = static(default=True)
    tol: Setting = setting(1e-4, NON_NEGATIVE, trainable=False)
    max_iter: int = static(default=2000)

    def __check_init__(self) -> None:
        require_count("max_iter", self.max_iter)

    def _work(self, m: int) -> int:
        return 3 * m * m

    def _matrices(self, spaces: Spaces) -> Array:
        count, m = spaces.split.rows.shape
        if count * m * m > MAX_ROWS**2:
            raise ValueError(
                f"PCenterMachine keeps a matrix of {m:,} rows for each of {count:,} pairs of "
                "classes, which is too many. Wrap it in OneVsOne, which holds one at a time."
            )
        return spaces.map(Space.normals)

    def _begin_pair(self, space: Space, key: Any, guess: Array | None) -> Iterate:
        now = wide_iterate(partial(_begin, self.exact), space)
        center, *rest = now.values
        return now._replace(values=_Walk(center, *rounded(rest)))

    def _advance(self, space: Space, matrix: Any, now: Iterate, until: Array) -> Iterate:
        def iteration(now: Iterate) -> Iterate:
            walk = now.values
            moved, distance = move(
                self.exact, _quick_extremes, matrix, space.live, walk.start, walk.point
            )
            moves = distance >= self.tol
            point = jax.tree.map(partial(jnp.where, moves), moved, walk.point)
            n_iter = now.n_iter + moves
            status = flag(Status.RUNNING, moves & (n_iter < self.max_iter))
            return Iterate(walk._replace(point=point), status, n_iter, distance)

        return repeat(iteration, now, until)

    def _plane(self, space: Space, now: Iterate) -> Plane:
        return in_float64(partial(_plane, self.exact, self.max_iter), space, now.values, now.n_iter)
