"""Naive Bayes for real features."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.baselines.bayes import BayesModel, NaiveBayes, outcome
from jaxlearn.core.blocks import take
from jaxlearn.core.data import Data
from jaxlearn.core.distances import matmul
from jaxlearn.core.frame import Frame
from jaxlearn.core.keys import Key
from jaxlearn.core.module import NON_NEGATIVE, Setting, frozen, setting


class GaussianNBModel(BayesModel):
    """A fitted `GaussianNB`.

    Attributes:
        means: `theta` in the coordinates of `frame`.
        variances: `var` there.
        varies: Which columns are not constant. The others say nothing about the class.
    """

    means: Float[Array, "k d"]
    variances: Float[Array, "k d"]
    varies: Array
    frame: Frame = frozen()

    @property
    def theta(self) -> Float[Array, "k d"]:
        """The mean of each feature in each class."""
        return self.frame.leave(self.means)

    @property
    def var(self) -> Float[Array, "k d"]:
        """Its variance, with the smoothing."""
        return self.variances * jnp.square(self.frame.unit)[..., None, None]

    def _log_likelihoods(self, X: Float[Array, "n d"]) -> Float[Array, "n k"]:
        variances, rows = jnp.where(self.varies[None], self.variances, 1), self.frame.enter(X)
        scores = (rows[:, None] - self.means[None]) * (lax.rsqrt(variances) * self.varies[None])[
            None
        ]
        return -(jnp.sum(scores * scores, axis=2) + jnp.sum(jnp.log(variances), axis=1)[None]) / 2


class GaussianNB(NaiveBayes[GaussianNBModel]):
    """Each feature is normal within a class, and independent of the others.

    The gradient is that of the closed form, in X, the weights and the settings.

    Args:
        priors: The probability of each class. The default is its share of the weight.
        var_smoothing: This share of the largest variance of a column is added to every variance.

    Example:
        >>> model = jl.GaussianNB().fit([[0], [2], [10], [12]], ["a", "a", "b", "b"])
        >>> print(model.theta[:, 0], model.predict([[5.0]]))
        [ 1. 11.] ['a']
    """

    _: KW_ONLY
    priors: Setting = setting(None, NON_NEGATIVE, scalar=False)
    var_smoothing: Setting = setting(1e-9, NON_NEGATIVE)

    def _fit(self, data: Data, key: Key, fault: Int[Array, ""]) -> GaussianNBModel:
        frame, totals = Frame.around(data.X, data.weight), data.class_totals
        divisor = jnp.where(totals > 0, totals, 1)[:, None]
        # Sums are taken from a row of each class, so a feature that is constant there stays so.
        places = jnp.where(data.weight > 0, jnp.arange(len(data.X)), 0)
        anchors = lax.stop_gradient(
            data.X[jnp.zeros_like(totals, places.dtype).at[data.y].max(places)]
        )

        def moment(power: int, offsets: Array) -> Array:
            def term(shared: tuple, X: Array, y: Array) -> Array:
                return ((X - take(shared[0], y)) / shared[2] - take(shared[1], y)) ** power

            return data.sums_by_class(term, (anchors, offsets, frame.unit)) / divisor

        offsets = moment(1, jnp.zeros_like(anchors))
        means, variances = frame.enter(anchors) + offsets, moment(2, offsets)
        shares, gaps = totals / jnp.sum(totals), means - means[jnp.argmax(totals)][None]
        overall = matmul(shares, variances + jnp.square(gaps - matmul(shares, gaps)[None]))
        variances += jnp.maximum(self.var_smoothing, 1e-30) * jnp.max(overall)
        priors = self._priors(totals, self.priors, "priors")
        info = outcome(variances, priors)
        return GaussianNBModel(totals, priors, means, variances, overall > 0, frame, info=info)
