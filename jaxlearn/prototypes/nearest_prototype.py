"""What LVQ and GLVQ share: their start, and the model of the nearest prototype."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.blocks import map_blocks
from jaxlearn.core.clusterer import require_earlier
from jaxlearn.core.data import Data
from jaxlearn.core.distances import matmul, with_ones
from jaxlearn.core.frame import Frame
from jaxlearn.core.iterative import IterativeLearner
from jaxlearn.core.keys import Key, require_key
from jaxlearn.core.model import ClassifierModel, OpenModel
from jaxlearn.core.module import cast_floats, frozen, require_count, static
from jaxlearn.core.moments import sum_by_group
from jaxlearn.core.nearest import Codebook, block_size, first_minimum, minimum_along
from jaxlearn.core.supervised import Classifier
from jaxlearn.solvers.lloyd import partition_rows
from jaxlearn.solvers.points import Points
from jaxlearn.solvers.spheres import Spheres


def project(rows: Float[Array, "n d"], omega: Array | None) -> Float[Array, "n d"]:
    """Rows in the coordinates of a learnt metric: a factor for each column, or a matrix."""
    if omega is None:
        return rows
    return rows * omega[None] if omega.ndim == 1 else matmul(rows, omega)


def squared_distances(
    units: Float[Array, "k d"], rows: Array, spacing: Array
) -> Float[Array, "k n"]:
    """From each prototype to each row, to a thousandth of the prototypes' squared `spacing`."""
    costs, rest = Spheres(rows, jnp.zeros_like(rows[:, 0]), spacing).costs(units)
    return jnp.maximum(costs + rest[:, None], 0)


def spacing_of(units: Float[Array, "k d"]) -> Float[Array, ""]:
    """The least squared distance between two prototypes."""
    return Codebook.of(units, 2).spacing


class PrototypeModel(ClassifierModel, OpenModel):
    """A fitted `LVQ` or `GLVQ`. A row takes the class of its nearest prototype.

    A class's score is (d⁻ - d⁺) / (d⁻ + d⁺), for the squared distances from its own nearest
    prototype and from the other classes'.

    Attributes:
        omega: A learnt metric's factor for each standardised column, or its matrix. Else None.
    """

    units: Float[Array, "k d"]
    omega: Array | None
    frame: Frame = frozen()
    scale: Float[Array, " d"] = frozen()
    present: Bool[Array, " classes"]

    @property
    def prototypes(self) -> Float[Array, "k d"]:
        """The prototypes, class by class. Those of a class without rows mean nothing."""
        return self.frame.leave(self.units * self.scale[..., None, :])

    @property
    def prototype_labels(self) -> np.ndarray:
        """The class of each prototype."""
        return np.repeat(self.classes, self.units.shape[-2] // len(self.classes))

    @property
    def relevances(self) -> Float[Array, " d"]:
        """Each standardised column's share in the learnt metric."""
        if self.omega is None:
            raise AttributeError("Only a GLVQ with a learnt metric has relevances.")
        squares = jnp.square(self.omega)
        squares = squares if squares.ndim == self.scale.ndim else jnp.sum(squares, axis=-1)
        return squares / jnp.sum(squares, axis=-1, keepdims=True)

    def _covers(self, present: Bool[Array, " classes"]) -> Bool[Array, ""]:
        """Whether a fit of these classes can start from this model."""
        return ~self.info.failed & jnp.all(self.present | ~present)

    def _decision_function(self, X: Float[Array, "n d"]) -> Array:
        units, n_classes = project(self.units, self.omega), len(self.present)
        spacing = spacing_of(units)

        def scores(block: Array) -> Array:
            rows = project(self.frame.enter(block) / self.scale[None], self.omega)
            found = squared_distances(units, rows, spacing)
            own = minimum_along(found.reshape(n_classes, -1, len(rows)), 1)
            return _contrasts(own, self.present)

        return map_blocks(scores, X, block_size(*units.shape))


def _contrasts(costs: Float[Array, "classes n"], present: Bool[Array, " classes"]) -> Array:
    """Scores from each class's cost: how much lower it is than the best rival's, from -1 to 1."""
    costs_of = jnp.where(present[:, None], costs, jnp.inf)
    wins = jnp.arange(len(costs))[:, None] == first_minimum(lax.stop_gradient(costs_of), 0)[None]
    least = jnp.sum(jnp.where(wins, costs, 0), axis=0)
    rival = jnp.where(wins, minimum_along(jnp.where(wins, jnp.inf, costs_of), 0)[None], least[None])
    total = rival + costs
    scores = jnp.where(present[:, None], (rival - costs) / jnp.where(total > 0, total, 1), -1)
    return scores[1] if len(costs) == 2 else scores.T


def first_prototypes(data: Data, groups: Int[Array, " n"], count: int) -> Float[Array, "k d"]:
    """The mean of each of a class's `count` groups of rows. An empty group takes the class's."""
    weighted = with_ones(data.X) * data.weight[:, None]
    sums = sum_by_group(weighted, data.y * count + groups, data.n_classes * count)
    sums = sums.reshape(data.n_classes, count, -1)
    sums = jnp.where(sums[..., -1:] > 0, sums, jnp.sum(sums, axis=1, keepdims=True))
    means = sums[..., :-1] / jnp.where(sums[..., -1:] > 0, sums[..., -1:], 1)
    return means.reshape(-1, data.X.shape[1])


class PrototypeLearner(Classifier[PrototypeModel], IterativeLearner[PrototypeModel]):
    """A learner of `n_prototypes` for each class, which start as that class's k-means."""

    n_prototypes: int = static(default=1)

    def __check_init__(self) -> None:
        require_count("n_prototypes", self.n_prototypes)

    def _groups(self, data: Data, key: Key) -> Int[Array, " n"]:
        """Each row's cluster within its class."""
        if self.n_prototypes == 1:
            return jnp.zeros_like(data.y)
        points, key = Points.of("euclidean", data.X, data.weight), require_key(key, self)

        def split(label: Array, groups: Array) -> Array:
            weight = data.weight * (data.y == label)
            weight = jnp.where(jnp.any(weight > 0), weight, data.weight)
            own = points.replace(weight=weight, pull=weight)
            found = partition_rows(own, self.n_prototypes, jax.random.fold_in(key, label), 20)
            return jnp.where(data.y == label, found.labels, groups)

        return lax.fori_loop(0, data.n_classes, split, jnp.zeros_like(data.y))

    def _warm(self, model: PrototypeModel, data: Data) -> PrototypeModel:
        shape = (data.n_classes * self.n_prototypes, data.X.shape[1])
        require_earlier(model, PrototypeModel, lambda own: own.units.shape, shape)
        return cast_floats(model, data.X.dtype)
