"""Keep the columns that say most about y, each judged alone."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.blocks import take
from jaxlearn.core.data import Data
from jaxlearn.core.inputs import as_targets, series_values
from jaxlearn.core.keys import Key
from jaxlearn.core.labels import as_classes, encode_labels
from jaxlearn.core.learner import Call, Schema
from jaxlearn.core.model import TransformerModel
from jaxlearn.core.module import frozen, is_float, is_traced, require_choice, require_count, static
from jaxlearn.core.moments import column_moments, column_reach, mean_of, weighted_mean
from jaxlearn.core.transformer import Transformer, closed_form


class SelectorModel(TransformerModel):
    """A fitted `SelectKBest`.

    Attributes:
        scores: The score of each column. A constant column has 0.
        selected: The columns that are kept, in their order.
    """

    scores: Float[Array, " d"] = frozen()
    selected: Int[Array, " k"]

    def _transform(self, X: Array) -> Array:
        return X[:, self.selected]

    def get_support(self, indices: bool = False) -> Bool[Array, " d"] | Int[Array, " k"]:
        """Which columns are kept, as a mask or as `indices`."""
        mask = jax.nn.one_hot(self.selected, self.n_features_in, dtype=bool).any(axis=-2)
        return self.selected if indices else mask


def _scaled(origin: tuple[Array, Array], rows: Array) -> Array:
    return (rows - origin[0][None]) * origin[1][None]


def _origin(values: Float[Array, "n d"], weight: Float[Array, " n"]) -> tuple[Array, Array]:
    """A row, and the factors that bring the others within 1 of it."""
    anchor, reach = column_reach(values, weight)
    return anchor, 1 / jnp.where(reach > 0, reach, 1)


def _split_by_classes(data: Data) -> tuple[Array, Array]:
    origin, totals = _origin(data.X, data.weight), data.class_totals
    sums = data.sums_by_class(lambda origin, X, _: _scaled(origin, X), origin)
    means = sums / jnp.where(totals > 0, totals, 1)[:, None]

    def squares(shared: tuple, rows: tuple[Array, Array]) -> Array:
        return jnp.square(_scaled(shared[0], rows[0]) - take(shared[1], rows[1]))

    between = weighted_mean(jnp.square(means - weighted_mean(means, totals)[None]), totals)
    return between, mean_of(squares, (origin, means), (data.X, data.y), data.weight)


def _split_by_a_line(data: Data) -> tuple[Array, Array]:
    if data.y.ndim > 1:
        raise ValueError("SelectKBest scores columns against one target, but y has several.")
    origin, weight, y = _origin(data.X, data.weight), data.weight, data.y[:, None]
    anchor, offset, spread = column_moments(y, weight)
    rows = data.X, (y - anchor[None] - offset[None]) / jnp.where(spread > 0, spread, 1)[None]
    centre = origin, mean_of(_scaled, origin, data.X, weight)

    def centred(centre: tuple, X: Array) -> Array:
        return _scaled(centre[0], X) - centre[1][None]

    def squares(shared: tuple, rows: tuple[Array, Array]) -> Array:
        return jnp.square(centred(shared[0], rows[0]) - rows[1] * shared[1][None])

    slope = mean_of(lambda centre, own: centred(centre, own[0]) * own[1], centre, rows, weight)
    return slope * slope, mean_of(squares, (centre, slope), rows, weight)


def _f_statistics(data: Data) -> Float[Array, " d"]:
    """The variance that the classes, or a line in y, explain over that which they leave."""
    between, within = (_split_by_classes if data.n_classes else _split_by_a_line)(data)
    terms = jnp.sum(data.class_totals > 0) if data.n_classes else 2
    freedom = jnp.maximum(jnp.sum(data.weight) - terms, 1) / jnp.maximum(terms - 1, 1)
    return jnp.where(between > 0, between / within * freedom, 0)


def _holds_fractions(y: Any) -> bool:
    if is_traced(y):
        return is_float(y)
    y = series_values(y)
    return y.dtype.kind == "f" and bool(np.any(y[np.isfinite(y)] % 1))


class SelectKBest(Transformer[SelectorModel]):
    """Keep the `k` columns with the highest scores against y.

    The gradient holds the choice of columns fixed, so it is 0 in the training rows and weights.

    Args:
        score_func: "f_classif" for the F statistic of the classes, "f_regression" for that of a
            line, or ``function(X, y, weight)`` in JAX, where a classifier's y holds class indices.
            The default follows the last step of a `Pipeline`, and otherwise takes y to be labels
            unless it has fractions.
        k: How many to keep, at most.
        classes: The labels, or their count. Needed outside a `Pipeline` when labels are traced.

    Example:
        >>> X, y = [[5.0, 0.1], [3.0, 0.2], [4.0, 0.9], [5.0, 1.0]], [0, 0, 1, 1]
        >>> print(jl.SelectKBest(k=1).fit(X, y).get_support())
        [False  True]
    """

    score_func: str | Callable[..., Array] | None = static(default=None)
    _: KW_ONLY
    k: int = static(default=10)
    classes: Any = static(default=None, converter=as_classes)

    def __check_init__(self) -> None:
        require_count("k", self.k)
        if callable(self.score_func) and "sklearn" in getattr(self.score_func, "__module__", ""):
            raise ValueError("score_func must be written in JAX, or be a name, as 'f_classif'.")
        if not callable(self.score_func):
            require_choice("score_func", self.score_func, (None, "f_classif", "f_regression"))

    def _read(self, rows: Data, y: Any, known: Schema) -> Call:
        labelled = self.score_func == "f_classif" or self.classes is not None
        if self.score_func == "f_regression" or (not labelled and _holds_fractions(y)):
            return Call(self, rows.replace(y=as_targets(y, rows.X)), known)
        index, labels = encode_labels(y, len(rows.X), self.classes)
        return Call(self, rows.replace(y=index, n_classes=len(labels.values)), known)

    def _fit(self, data: Data, key: Key, fault: Int[Array, ""]) -> SelectorModel:
        data = lax.stop_gradient(data)
        if data.y is None:
            raise ValueError("SelectKBest needs y: pass it to fit, or as y= to resolve.")
        if self.score_func == ("f_regression" if data.n_classes else "f_classif"):
            raise ValueError(f"score_func={self.score_func!r} does not suit the last step's y.")
        if callable(self.score_func):
            scores = self.score_func(data.X, data.y, data.weight).astype(data.X.dtype)
        else:
            scores = _f_statistics(data)
        # Of equal scores the later column wins, as in scikit-learn.
        ranked = jnp.argsort(jnp.where(jnp.isnan(scores), -jnp.inf, scores))
        return SelectorModel(scores, jnp.sort(ranked[-self.k :]), info=closed_form())
