"""A fitted Gaussian mixture."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxlearn.clustering.expectation import for_rows, posteriors
from jaxlearn.clustering.gaussians import Gaussians
from jaxlearn.clustering.maximisation import invert
from jaxlearn.core.clusterer import ClusterModel
from jaxlearn.core.distances import matmul
from jaxlearn.core.model import DensityModel
from jaxlearn.core.module import frozen, require_count
from jaxlearn.core.nearest import first_minimum


class GaussianMixtureModel(ClusterModel, DensityModel):
    """A fitted `GaussianMixture`. `predict` gives each row's most probable component.

    Attributes:
        collapsed: Which components sit on one point, or have lost all their rows.
        lower_bounds: The mean log likelihood before each of the first 1,000 updates, and then NaN.
            It has no gradient.
        lower_bound: The same before the last update, with a gradient.
        total_weight: The weight of all the rows that it has learnt from.
    """

    gaussians: Gaussians
    origin: Float[Array, " d"] = frozen()
    floor: Float[Array, " d"] = frozen()
    collapsed: Bool[Array, " k"]
    lower_bounds: Float[Array, " iterations"] = frozen()
    lower_bound: Float[Array, ""] = frozen()
    total_weight: Float[Array, ""] = frozen()

    @property
    def covariance_type(self) -> str:
        """That of the learner."""
        return self.gaussians.covariance_type

    @property
    def weights(self) -> Float[Array, " k"]:
        """The components' shares."""
        return self.gaussians.weights

    @property
    def means(self) -> Float[Array, "k d"]:
        """The components' means."""
        return self.gaussians.means + self.origin[..., None, :]

    def _from_factors(self, matrices: Any, diagonals: Any) -> Array:
        """One of two functions of the whitening, in scikit-learn's shape."""

        def convert(model: GaussianMixtureModel) -> Array:
            whitening = model.gaussians.whitening
            result = (matrices if whitening.ndim == 3 else diagonals)(whitening)
            shared = {"tied": 0, "spherical": 1}.get(self.covariance_type, ())
            return jnp.squeeze(result, shared)

        return self._for_each_member(convert)

    @property
    def covariances(self) -> Array:
        """Shape (k, d, d) if full, (d, d) if tied, (k, d) if diagonal and (k,) if spherical."""
        return self._from_factors(_covariance_matrices, lambda own: own**-2)

    @property
    def precisions(self) -> Array:
        """The inverses of the `covariances`."""
        return self._from_factors(lambda own: matmul(own.mT, own), jnp.square)

    @property
    def precisions_cholesky(self) -> Array:
        """An upper triangular U for each, with UUᵀ as the precision."""
        return self._from_factors(lambda own: own.mT, lambda own: own)

    @property
    def n_parameters(self) -> int:
        """The number of free parameters."""
        k, d = self.gaussians.means.shape[-2:]
        matrix = math.comb(d + 1, 2)
        spreads = {"full": k * matrix, "tied": matrix, "diag": k * d, "spherical": k}
        return spreads[self.covariance_type] + k * d + k - 1

    def _for_rows(self, function: Any, X: Float[Array, "n d"]) -> Array:
        return for_rows(function, self.gaussians, X - self.origin[None])

    def _score_samples(self, X: Float[Array, "n d"]) -> Float[Array, " n"]:
        return self._for_rows(lambda own: jax.nn.logsumexp(own, axis=0), X)

    def _predict_proba(self, X: Float[Array, "n d"]) -> Float[Array, "n k"]:
        return self._for_rows(lambda own: posteriors(own, False)[0].T, X)

    def _predict(self, X: Float[Array, "n d"]) -> Int[Array, " n"]:
        return most_probable(self.gaussians, X - self.origin[None])

    def predict_proba(self, X: Any) -> Float[Array, "n k"]:
        """The posterior probability of each component."""
        return self._answer("_predict_proba", X)

    def aic(self, X: Any, *, sample_weight: Any = None) -> Float[Array, ""]:
        """Akaike's criterion on these rows. Lower is better."""
        return 2 * self.n_parameters - 2 * self._weighted_sum("_score_samples", X, sample_weight)[0]

    def bic(self, X: Any, *, sample_weight: Any = None) -> Float[Array, ""]:
        """The Bayesian information criterion on these rows. Lower is better."""
        total, weight = self._weighted_sum("_score_samples", X, sample_weight)
        return self.n_parameters * jnp.log(weight) - 2 * total

    def sample(
        self, n_samples: int = 1, *, key: PRNGKeyArray
    ) -> tuple[Float[Array, "n d"], Int[Array, " n"]]:
        """Independent random rows, and the component of each, which a gradient holds fixed."""
        require_count("n_samples", n_samples)
        return _sample(self, key, n_samples)


def _covariance_matrices(whitening: Array) -> Array:
    factor = invert(whitening)
    return matmul(factor, factor.mT)


def most_probable(gaussians: Gaussians, rows: Float[Array, "n d"]) -> Int[Array, " n"]:
    """The first of the most probable components of each row."""
    return for_rows(lambda own: first_minimum(-own, 0), *jax.lax.stop_gradient((gaussians, rows)))


@jax.jit(static_argnames="count")
def _sample(model: GaussianMixtureModel, key: PRNGKeyArray, count: int) -> tuple[Array, Array]:
    keys = jax.random.split(key)

    def draw(own: GaussianMixtureModel) -> tuple[Array, Array]:
        (k, d), factor = own.means.shape, invert(own.gaussians.whitening)
        labels = jax.random.choice(keys[0], k, (count,), p=own.weights).astype(jnp.int32)
        noise = jax.random.normal(keys[1], (count, d), factor.dtype)

        def colour(rows: Array, item: tuple[Array, Array]) -> tuple[Array, None]:
            mine = (labels % len(factor) == item[0])[:, None]
            return jnp.where(mine, matmul(noise, item[1].T), rows), None

        if factor.ndim == 2:
            rows = noise * factor[labels]
        else:
            rows = jax.lax.scan(colour, noise, (jnp.arange(len(factor)), factor))[0]
        failed = own.info.failed
        return jnp.where(failed, jnp.nan, rows + own.means[labels]), jnp.where(failed, -1, labels)

    return model._for_each_member(draw)
