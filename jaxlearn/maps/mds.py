"""Metric multidimensional scaling and Sammon's mapping."""

from dataclasses import KW_ONLY
from typing import Any, Self

import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxlearn.core.data import Data
from jaxlearn.core.keys import Key
from jaxlearn.core.module import (
    NON_NEGATIVE,
    Setting,
    setting,
)
from jaxlearn.maps.stress_learner import StressLearner


class MDS(StressLearner):
    r"""Points whose distances match those between the rows in least squares, by SMACOF.

    .. math:: \min_y \sum_{i<j} w_i w_j p_{ij} \big(\lVert y_i - y_j \rVert - \delta_{ij}\big)^2

    That sum is `stress`. The gradient is that of the minimum, which a fit runs on to under
    ``grad``, so it is 0 in `init`. Clusters are held fixed.

    Args:
        n_components: The number of coordinates.
        metric: δ: a distance by name, "precomputed", or a function of two rows.
        pair_weights: p, an n×n matrix. An unknown distance has weight 0 and any value, or is NaN.
            Then `transform` takes NaN for unknown too.
        init: "classical_mds", "random", which needs a key, or the points to start from.
        n_init: How many random starts to draw. The least stress wins.
        n_clusters: If given, only this many k-means centres are mapped together, and the rows are
            placed among them. That needs a key. Without it, the limit is 16,384 rows.
        max_iter: The cap on iterations.
        eps: The fit ends when stress falls by this share of the points' squared distances.

    Example:
        >>> X = jnp.array([[0.0, 0.0, 0.0], [1.0, 2.0, 2.0], [2.0, 4.0, 4.0], [5.0, 10.0, 10.0]])
        >>> print(jl.MDS(1).fit_transform(X)[:, 0].round(2) + 6)
        [ 0.  3.  6. 15.]

    De Leeuw (1977), "Applications of convex analysis to multidimensional scaling".
    """

    _: KW_ONLY
    pair_weights: Setting = setting(None, NON_NEGATIVE, trainable=False, scalar=False)
    eps: Setting = setting(1e-6, NON_NEGATIVE, trainable=False)

    def __init__(
        self,
        n_components: int = 2,
        *,
        metric: Any = "euclidean",
        pair_weights: Setting = None,
        init: Any = "classical_mds",
        n_init: int = 1,
        n_clusters: int | None = None,
        max_iter: int = 1000,
        eps: Setting = 1e-6,
    ) -> None:
        self.n_components, self.metric, self.pair_weights = n_components, metric, pair_weights
        self.init_, self.n_init, self.n_clusters = init, n_init, n_clusters
        self.max_iter, self.eps = max_iter, eps

    @property
    def _takes_gaps(self) -> bool:
        return self._is_precomputed and self.pair_weights is not None

    def _admit(self, data: Data, key: Key) -> tuple[Self, Data, Int[Array, ""]]:
        pairs, n = self.pair_weights, len(data.X)
        if pairs is not None and (self.n_clusters is not None or jnp.shape(pairs) != (n, n)):
            raise ValueError(
                "pair_weights must have a row and a column for each row of X, and cannot go with "
                f"n_clusters; got shape {jnp.shape(pairs)}."
            )
        if not self._takes_gaps or data.X.shape != (n, n):
            return super()._admit(data, key)
        known = ~jnp.isnan(data.X + data.X.T) & (pairs + pairs.T != 0)
        learner = self.replace(pair_weights=pairs * known)
        return super(MDS, learner)._admit(data.replace(X=jnp.where(known, data.X, 0)), key)

    def _terms(self) -> tuple[Setting, Array | None, bool]:
        pairs = self.pair_weights
        if pairs is None:
            return self.eps, None, False
        return self.eps, jnp.where(jnp.eye(len(pairs), dtype=bool), 0, pairs + pairs.T) / 2, False


class Sammon(StressLearner):
    r"""Sammon's mapping: an `MDS` that cares most for the short distances.

    .. math::

        \min_y \frac{1}{\sum_{i<j} w_i w_j \delta_{ij}} \sum_{i<j} w_i w_j
        \frac{(\lVert y_i - y_j \rVert - \delta_{ij})^2}{\delta_{ij}}

    That is `stress`. Pairs of equal rows are left out. SMACOF with momentum lowers it, and points
    that are trapped jump to better places. The gradient is that of the minimum, as for `MDS`.

    Args:
        n_components: The number of coordinates.
        metric: δ: a distance by name, "precomputed", or a function of two rows.
        init: "classical_mds", "random", which needs a key, or the points to start from.
        n_init: How many random starts to draw. The least stress wins.
        n_clusters: If given, only this many k-means centres are mapped together, and the rows are
            placed among them. That needs a key. Without it, the limit is 16,384 rows.
        max_iter: The cap on iterations.
        tol: The fit ends when the points move by this share of the typical distance.

    Example:
        >>> X = jax.random.normal(jax.random.key(0), (50, 3))
        >>> model = jl.Sammon().fit(X)
        >>> print(model.stress < 0.06, model.transform(X[:5] + 0.1).shape)
        True (5, 2)

    Sammon (1969), "A nonlinear mapping for data structure analysis".
    """

    _: KW_ONLY
    tol: Setting = setting(1e-4, NON_NEGATIVE, trainable=False)

    def __init__(
        self,
        n_components: int = 2,
        *,
        metric: Any = "euclidean",
        init: Any = "classical_mds",
        n_init: int = 1,
        n_clusters: int | None = None,
        max_iter: int = 1000,
        tol: Setting = 1e-4,
    ) -> None:
        self.n_components, self.metric, self.init_ = n_components, metric, init
        self.n_init, self.n_clusters, self.max_iter, self.tol = n_init, n_clusters, max_iter, tol

    def _terms(self) -> tuple[Setting, None, bool]:
        return self.tol, None, True
