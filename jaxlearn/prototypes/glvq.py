"""Generalised LVQ, with an optional learnt metric."""

from dataclasses import KW_ONLY
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxlearn.core.data import Data
from jaxlearn.core.distances import matmul
from jaxlearn.core.driver import Iterate, Runs, as_only_run
from jaxlearn.core.frame import Frame
from jaxlearn.core.implicit import offsets_at_root
from jaxlearn.core.keys import Key
from jaxlearn.core.module import NON_NEGATIVE, POSITIVE, Setting, require_choice, setting, static
from jaxlearn.core.moments import column_spreads
from jaxlearn.core.nearest import block_size
from jaxlearn.core.sums import sum_blocks
from jaxlearn.prototypes.nearest_prototype import (
    PrototypeLearner,
    PrototypeModel,
    first_prototypes,
    project,
    spacing_of,
    squared_distances,
)
from jaxlearn.solvers.minimisation import Minimiser, Stopping
from jaxlearn.solvers.quasi_newton import QuasiNewton

# The power of the mean that stands for a minimum, and what keeps a distance off 0.
_SHARPNESS, _LEAST = 64, 1e-10


def _soft_minimum(squares: Float[Array, "k n"], among: Bool[Array, "k n"], lone: bool) -> Array:
    """(Σ squares⁻ᵖ)^(-1/p) over the prototypes `among`, of which there may be a `lone` one."""
    if lone:
        return jnp.sum(jnp.where(among, squares, 0), axis=0)
    least = lax.stop_gradient(jnp.min(jnp.where(among, squares, jnp.inf), axis=0))
    ratios = jnp.where(among, least[None] / squares, 0) ** _SHARPNESS
    return least * jnp.sum(ratios, axis=0) ** (-1 / _SHARPNESS)


class _Margins(QuasiNewton):
    """The rows of `data` are in their `frame` over a `scale`, and their weights sum to 1.

    A point is the prototypes, and then the entries of Ω, with logarithms on its diagonal.
    """

    frame: Frame
    scale: Float[Array, " d"]
    data: Data
    present: Bool[Array, " classes"]
    beta: Float[Array, ""]
    alpha: Float[Array, ""]
    count: int = static()
    metric: str = static()

    @property
    def work(self) -> int:
        (n, d), k = self.data.X.shape, self.count * self.data.n_classes
        return 4 * n * (k + 8 + d * (self.metric == "matrix")) * (d + 64)

    def pack(self, units: Float[Array, "k d"], omega: Array | None) -> Float[Array, " size"]:
        if omega is None:
            return units.ravel()
        if omega.ndim == 1:
            return jnp.append(units, jnp.log(omega))
        return jnp.append(units, jnp.tril(omega, -1) + jnp.diag(jnp.log(jnp.diag(omega))))

    def unpack(self, point: Array) -> tuple[Float[Array, "k d"], Array | None, Array]:
        """The prototypes, Ω, and its penalty."""
        d = self.data.X.shape[1]
        units, logs = jnp.split(point, [self.count * self.data.n_classes * d])
        units, omega = units.reshape(-1, d), jnp.exp(logs)
        if self.metric == "euclidean":
            return units, None, jnp.zeros_like(self.alpha)
        if self.metric == "matrix":
            entries = logs.reshape(d, d)
            logs = jnp.diag(entries)
            omega = jnp.tril(entries, -1) + jnp.diag(jnp.exp(logs))
        return units, omega, self.alpha * (jnp.sum(omega * omega) / 2 - jnp.sum(logs)) / d

    def evaluate(self, point: Array) -> tuple[Array, Array]:
        count, classes = self.count, self.data.n_classes
        owners = np.arange(count * classes, dtype=np.int32)[:, None] // count

        def loss(found: tuple, shared: tuple, rows: tuple[Array, Array], weight: Array) -> Array:
            (units, omega), (spacing, present, beta) = found, shared
            squares = squared_distances(units, project(rows[0], omega), spacing) + _LEAST
            own = owners == rows[1][None]
            near = _soft_minimum(squares, own, count == 1)
            rivals = ~own & jnp.repeat(present, count)[:, None]
            far = _soft_minimum(squares, rivals, len(units) == 2)
            return matmul(weight, jax.nn.sigmoid(beta * (near - far) / (near + far)))

        def projected(point: Array) -> tuple[tuple, Array]:
            units, omega, penalty = self.unpack(point)
            return (project(units, omega), omega), penalty

        (found, penalty), pull_back = jax.vjp(projected, point)
        value, slope = sum_blocks(
            lambda shared, *block: jax.value_and_grad(loss)(*shared, *block),
            (found, (spacing_of(found[0]), self.present, self.beta)),
            (self.data.X, self.data.y),
            self.data.weight,
            block_size(*found[0].shape),
        )
        return value + penalty, pull_back((slope, jnp.ones_like(penalty)))[0]


def _residual(offsets: Array, inputs: tuple[_Margins, Array]) -> Array:
    return inputs[0].evaluate(inputs[1] + offsets)[1]


class GLVQ(PrototypeLearner, Minimiser[PrototypeModel]):
    r"""Prototypes that minimise a smooth count of the errors, by L-BFGS.

    .. math::

        \min \frac{1}{\sum_i w_i} \sum_i w_i \operatorname{sigmoid}
        \Big(\beta \frac{d_i^+ - d_i^-}{d_i^+ + d_i^-}\Big)

    d⁺ is the squared distance from the nearest prototype of the row's class, and d⁻ from the
    nearest of another. In training "nearest" is (Σ d⁻⁶⁴)^(-1/64), which rounds off the kinks that
    the minimum would lie on. The gradient is that of the minimum, which a fit runs on to under
    ``grad``.

    Args:
        n_prototypes: How many each class has. More than one needs a key.
        beta: β. A higher one cares more for the rows near a border.
        metric: "euclidean", or one to learn on standardised columns, d = ‖(x - p) Ω‖². Ω is
            "diagonal" for a relevance of each column, or a "matrix".
        alpha: The weight of the penalty (‖Ω‖² / 2 - log det Ω) / d, which keeps Ω invertible.
        max_iter: The cap on evaluations.
        tol: The fit ends when the next step would be this share of the spread of X.

    Example:
        >>> X = jax.random.normal(jax.random.key(0), (200, 3))
        >>> model = jl.GLVQ(metric="diagonal").fit(X, X[:, 1] > 0)
        >>> print(model.relevances.argmax(), model.predict([[0.0, 1.0, 0.0]]))
        1 [ True]

    Sato and Yamada (1995). The metrics are those of Hammer and Villmann (2002), and of Schneider,
    Biehl and Hammer (2009).
    """

    _: KW_ONLY
    beta: Setting = setting(10.0, POSITIVE)
    metric: str = static(default="euclidean")
    alpha: Setting = setting(0.01, POSITIVE)
    max_iter: int = static(default=2000)
    tol: Setting = setting(1e-3, NON_NEGATIVE, trainable=False)

    def __check_init__(self) -> None:
        require_choice("metric", self.metric, ("euclidean", "diagonal", "matrix"))

    def _task(self, data: Data) -> _Margins:
        frame = Frame.standard(data.X, data.weight)
        rows, scale = frame.enter(data.X), jnp.ones_like(frame.origin)
        if self.metric != "euclidean":
            spreads = column_spreads(rows, data.weight)
            scale = jnp.where(spreads > 0, spreads * len(spreads) ** 0.5, 1)
        scaled = data.replace(X=rows / scale[None], weight=data.weight / jnp.sum(data.weight))
        stopping = Stopping.of(self.tol, self.max_iter, (scaled, self.beta, self.alpha))
        settings = (self.beta, self.alpha, self.n_prototypes, self.metric)
        return _Margins(frame, scale, scaled, data.class_totals > 0, *settings, stopping=stopping)

    def _start(self, task: _Margins, key: Key, warm: PrototypeModel | None) -> Iterate:
        ones = jnp.ones_like(task.scale)
        omega: Any = {"euclidean": None, "diagonal": ones, "matrix": jnp.diag(ones)}[self.metric]
        units = first_prototypes(task.data, self._groups(task.data, key), self.n_prototypes)
        point = task.pack(units, omega)
        if warm is not None:
            same_kind = jax.tree.map(jnp.shape, warm.omega) == jax.tree.map(jnp.shape, omega)
            units = task.frame.enter(warm.prototypes) / task.scale[None]
            earlier = task.pack(units, warm.omega if same_kind else omega)
            point = jnp.where(warm._covers(task.present), earlier, point)
        return as_only_run(task.start(point))

    def _finish(self, task: _Margins, runs: Runs) -> PrototypeModel:
        point = runs.only.values.point
        point += offsets_at_root(
            _residual, jnp.zeros_like(point), (task, point), runs.info.converged
        )
        units, omega, _ = task.unpack(point)
        return PrototypeModel(units, omega, task.frame, task.scale, task.present, info=runs.info)
