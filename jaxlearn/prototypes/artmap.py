"""Fuzzy ARTMAP: adaptive resonance in which each category belongs to a class."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.blocks import map_blocks
from jaxlearn.core.data import Data
from jaxlearn.core.keys import Key
from jaxlearn.core.model import ClassifierModel
from jaxlearn.core.module import static
from jaxlearn.core.supervised import Classifier
from jaxlearn.solvers.resonance import choose_by_class, reluctance_at
from jaxlearn.solvers.resonant import BoxModel, Resonant


class FuzzyARTMAPModel(ClassifierModel, BoxModel):
    """A fitted `FuzzyARTMAP`. A class's score is the greatest choice T among its categories.

    For two classes the score is the second's less the first's.
    """

    n_classes: int = static()

    @property
    def category_labels(self) -> Any:
        """The class of each category."""
        return self._decode(self._in_use(self.categories.parents, -1))

    def _reluctances(self, X: Float[Array, "n d"]) -> Float[Array, "n classes"]:
        """1 - T, which keeps the digits that tell apart the boxes that hold a row."""
        known = self._finest

        def in_block(block: Array) -> Array:
            rows = self._coded(block)
            best = choose_by_class(known, rows, self.alpha, self.n_classes)
            found = lax.map(lambda own: reluctance_at(known.boxes[own], rows, self.alpha), best)
            return jnp.where(best < known.used, found, 2).T

        return map_blocks(in_block, X, 1024)

    def _predict_index(self, X: Float[Array, "n d"]) -> Int[Array, " n"]:
        return jnp.argmin(self._reluctances(X), axis=1).astype(jnp.int32)

    def _decision_function(self, X: Float[Array, "n d"]) -> Array:
        found = self._reluctances(X)
        return found[:, 0] - found[:, 1] if self.n_classes == 2 else 1 - found


class FuzzyARTMAP(Classifier[FuzzyARTMAPModel], Resonant[FuzzyARTMAPModel]):
    """`FuzzyART` with a teacher: one pass over the rows, in order, that grows boxes for each class.

    If the category that would take a row has another class, the vigilance is raised until that one
    fails, and the search goes on. A new row takes the class of the category that it chooses.

    A row of weight w is presented w times at once. The gradient is that of the boxes with each
    row's category held fixed, so it is 0 in the vigilance.

    Args:
        vigilance: The least that a row must match, from 0 to 1. A higher one gives more categories.
        alpha: α of the choice function.
        beta: β, the learning rate.
        bounds: The values that map to 0 and 1, as for `FuzzyART`.

    Example:
        >>> X, y = [[0.0], [1.0], [5.0], [6.0], [10.0]], list("aabba")
        >>> model = jl.FuzzyARTMAP().fit(X, y)
        >>> print(model.category_labels, model.predict([[0.5], [4.0]]))
        ['a' 'b' 'a'] ['a' 'b']

    Carpenter, Grossberg, Markuzon, Reynolds and Rosen (1992).
    """

    def _fit(self, data: Data, key: Key, fault: Int[Array, ""]) -> FuzzyARTMAPModel:
        if jnp.ndim(self.vigilance):
            raise ValueError("vigilance must be one number. Use jax.vmap to fit several values.")
        categories, bounds, _, info = self._resonate(data, data.y, fault)
        return FuzzyARTMAPModel(categories, bounds, self.alpha, data.n_classes, info=info)
