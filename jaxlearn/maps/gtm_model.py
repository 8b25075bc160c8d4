"""A fitted generative topographic map."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.distances import matmul, safe_sqrt
from jaxlearn.core.inputs import as_matrix
from jaxlearn.core.model import DensityModel
from jaxlearn.core.module import frozen
from jaxlearn.maps.map_model import MapModel
from jaxlearn.maps.mappings import Mapping, Network, latent_points
from jaxlearn.solvers.spheres import Spheres


def spheres_of(centres: Float[Array, "k d"], log_variance: Float[Array, ""]) -> Spheres:
    """The components of the mixture."""
    return Spheres(centres, jnp.zeros_like(centres[:, 0]), 2 * jnp.exp(log_variance))


def log_density(spheres: Spheres, energy: Array) -> Array:
    """The mixture's log density at a row with this free `energy`."""
    (k, d), temperature = spheres.centres.shape, spheres.temperature
    return -energy / temperature - d / 2 * jnp.log(math.pi * temperature) - math.log(k)


class GTMModel(MapModel, DensityModel):
    """A fitted `GTM`. `transform` gives the posterior mean in the latent square.

    Attributes:
        lower_bounds: The objective after each iteration, and then NaN: the mean log likelihood,
            less the prior's penalty. It never falls.
    """

    mapping: Mapping = frozen()
    weights: Array = frozen()
    log_variance: Float[Array, ""]
    lower_bounds: Float[Array, " iterations"] = frozen()

    @property
    def latent(self) -> Float[Array, "k 2"]:
        """The latent point of each unit."""
        return jnp.asarray(latent_points(self.grid.shape), self.units.dtype)

    @property
    def noise_variance(self) -> Float[Array, ""]:
        """The variance round each unit, in each feature. It is 1 / β."""
        return jnp.exp(self.log_variance) * self.frame.unit * self.frame.unit

    @property
    def network(self) -> Any:
        """The user's mapping with its learnt weights. It gives standardised rows."""
        if not isinstance(self.mapping, Network):
            raise AttributeError("This GTM has radial basis functions, and no network.")
        return self.mapping.with_weights(self.weights).join()

    def _for_rows(self, function: Callable[[Spheres, Array], Array], X: Array) -> Array:
        spheres = spheres_of(self.units, self.log_variance)
        return self._in_blocks(lambda rows: function(spheres, rows), X)

    def _predict_proba(self, X: Float[Array, "n d"]) -> Float[Array, "n k"]:
        return self._for_rows(Spheres.shares, X)

    def _transform(self, X: Float[Array, "n d"]) -> Float[Array, "n 2"]:
        return self._for_rows(lambda own, rows: matmul(own.shares(rows), self.latent), X)

    def _modes(self, X: Float[Array, "n d"]) -> Float[Array, "n 2"]:
        return self.latent[self._predict(X)]

    def _score_samples(self, X: Float[Array, "n d"]) -> Float[Array, " n"]:
        found = self._for_rows(lambda own, rows: log_density(own, own.energies(rows)), X)
        return found - X.shape[1] * jnp.log(self.frame.unit)

    def predict_proba(self, X: Any) -> Float[Array, "n k"]:
        """The responsibility of each unit for each row."""
        return self._answer("_predict_proba", X)

    def posterior_mode(self, X: Any) -> Float[Array, "n 2"]:
        """The most probable latent point. It is far from the mean where the map is folded."""
        return self._answer("_modes", X)

    def inverse_transform(self, latent: Any) -> Float[Array, "n d"]:
        """The images of any latent points."""
        latent = as_matrix(latent, "latent", dtype=self.units.dtype)
        if latent.shape[1] != 2:
            raise ValueError(f"Latent points have 2 coordinates; got {latent.shape[1]}.")
        return _images(self, latent)

    def magnification(self) -> Float[Array, "rows columns"]:
        """At each unit, how many times the mapping enlarges an area, or for a chain a length."""
        return _magnification(self)


@jax.jit
def _images(model: GTMModel, latent: Array) -> Array:
    return model._for_each_member(
        lambda own: own.frame.leave(own.mapping.centres(own.weights, latent))
    )


@jax.jit
def _magnification(model: GTMModel) -> Array:
    def factors(own: GTMModel) -> Array:
        push = jax.linearize(lambda latent: own.mapping.centres(own.weights, latent), own.latent)[1]
        down, along = (push(jnp.zeros_like(own.latent).at[:, axis].set(1)) for axis in (0, 1))
        a, b, c = (jnp.sum(x * y, axis=1) for x, y in ((down, down), (along, along), (down, along)))
        if 1 in own.grid.shape:
            return safe_sqrt(b if own.grid.shape[0] == 1 else a) * own.frame.unit
        return safe_sqrt(a * b - c * c) * own.frame.unit * own.frame.unit

    return model._for_each_member(lambda own: factors(own).reshape(own.grid.shape))
