"""The `gamma` setting that most kernels share."""

from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.module import POSITIVE, Setting, setting
from jaxlearn.core.moments import spread
from jaxlearn.kernels.base import Kernel


class GammaKernel(Kernel):
    """A kernel that weighs the features by `gamma`: one number, or one for each feature."""

    gamma: Setting = setting(None, POSITIVE, scalar=False, keywords={"scale": None})

    def _resolve(self, X: Float[Array, "n d"], weight: Float[Array, " n"]) -> Self:
        n_features = X.shape[1]
        if self.gamma is None:
            deviation = spread(X, weight)
            constant = deviation == 0
            gamma = self._default_gamma(jnp.where(constant, 1, deviation), n_features)
            return self.replace(gamma=jnp.where(constant, 1, gamma))
        if jnp.shape(self.gamma) not in ((), (1,), (n_features,)):
            raise ValueError(
                f"gamma has shape {jnp.shape(self.gamma)}, but X has {n_features} features. Give "
                "one number, or one for each feature."
            )
        return self

    def _default_gamma(self, deviation: Float[Array, ""], n_features: int) -> Float[Array, ""]:
        """Scikit-learn's "scale"."""
        return jnp.square(1 / deviation) / n_features
