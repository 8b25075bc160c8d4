"""The `gamma` setting that most kernels share."""

from dataclasses import KW_ONLY
from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.keys import Key
from jaxlearn.core.module import POSITIVE, Setting, setting, static
from jaxlearn.core.moments import column_spreads, spread
from jaxlearn.kernels.base import Kernel


class GammaKernel(Kernel):
    """A kernel that weighs the features by `gamma`: one number, or one for each feature.

    With `per_feature`, it resolves to one for each feature, by default from that column's spread.
    """

    gamma: Setting = setting(None, POSITIVE, scalar=False, keywords={"scale": None})
    _: KW_ONLY
    per_feature: bool = static(default=False)

    def _resolve(self, X: Float[Array, "n d"], weight: Float[Array, " n"], key: Key) -> Self:
        n_features, gamma = X.shape[1], self.gamma
        if gamma is None:
            deviation = spread(X, weight)
            if self.per_feature:
                own = column_spreads(X, weight)
                deviation = jnp.where(own > 0, own, deviation)
            constant = deviation == 0
            gamma = self._default_gamma(jnp.where(constant, 1, deviation), n_features)
            gamma = jnp.where(constant, 1, gamma)
        if jnp.shape(gamma) not in ((), (1,), (n_features,)):
            raise ValueError(
                f"gamma has shape {jnp.shape(self.gamma)}, but X has {n_features} features. Give "
                "one number, or one for each feature."
            )
        if self.per_feature:
            gamma = jnp.broadcast_to(gamma, n_features)
        return self if gamma is self.gamma else self.replace(gamma=gamma, per_feature=False)

    def _default_gamma(self, deviation: Float[Array, ""], n_features: int) -> Float[Array, ""]:
        """Scikit-learn's "scale"."""
        return jnp.square(1 / deviation) / n_features
