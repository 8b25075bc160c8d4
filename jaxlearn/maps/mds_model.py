"""A fitted scaling, which places new rows among the points that it mapped."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.dissimilarity import Metric
from jaxlearn.core.module import (
    Module,
    frozen,
    static,
)
from jaxlearn.maps.classical import EmbeddingModel
from jaxlearn.maps.stress import Springs, place


class Anchors(Module):
    """The rows that are mapped together: all of them, or the centres of their clusters.

    Attributes:
        targets: Those rows, as the metric takes them.
        unit: The length of a unit on the map.
        has_strengths: Whether pairs had weights, which a new row's pairs cannot have.
    """

    targets: Array
    weight: Float[Array, " m"]
    unit: Float[Array, ""]
    relative: bool = static()
    has_strengths: bool = static()

    def place(
        self, points: Float[Array, "m k"], metric: Metric, rows: Float[Array, "n d"]
    ) -> Float[Array, "n k"]:
        """The positions of embedded `rows`, when the anchors lie at these `points`."""

        def in_block(distances: Array) -> Array:
            lengths, known = distances.T, None
            if self.has_strengths:
                lengths, known = (
                    jnp.nan_to_num(lengths),
                    (~jnp.isnan(lengths)).astype(lengths.dtype),
                )
            springs = Springs(points, lengths / self.unit, known, self.relative)
            return place(springs, self.weight / jnp.sum(self.weight), self.has_strengths)

        return metric.reduce(in_block, rows, self.targets) * self.unit


class MDSModel(EmbeddingModel):
    """A fitted `MDS` or `Sammon`. `transform` gives each new row its own least stress.

    Attributes:
        stress: That of the embedding, or after clustering that of the centres. For `MDS` it is a
            plain sum of squares, in the units of X.
        stresses: The same after each iteration, and then NaN. It never rises.
    """

    stress: Float[Array, ""]
    stresses: Float[Array, " iterations"] = frozen()
    points: Float[Array, "m k"]
    anchors: Anchors = frozen()

    def _transform(self, X: Float[Array, "n d"]) -> Float[Array, "n k"]:
        return self.anchors.place(self.points, self.metric, self.metric.embed(X))
