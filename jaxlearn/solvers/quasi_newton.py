"""L-BFGS to an optimum that is to be differentiated.

`Descent` judges points by their loss, which places an optimum to half the digits. Here a step that
leaves the loss within its rounding is kept, so the gradient goes on falling.
"""

import abc
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from jaxlearn.core.distances import matmul
from jaxlearn.core.driver import Iterate
from jaxlearn.solvers.minimisation import Minimisation, Standing, choose

_LBFGS = optax.scale_by_lbfgs(10)
_PATIENCE = 20


class _Curvature(NamedTuple):
    """Optax's state, the least squared gradient so far, and the iterations since any progress."""

    pairs: optax.ScaleByLBFGSState
    flattest: Float[Array, ""]
    waited: Int[Array, ""]


class QuasiNewton(Minimisation):
    """A run ends when no entry of its next step reaches the tolerance, or rounding stalls it."""

    @abc.abstractmethod
    def evaluate(self, point: Float[Array, " size"]) -> tuple[Float[Array, ""], Array]:
        """The objective and its gradient."""

    def start(self, point: Float[Array, " size"]) -> Iterate:
        """One run."""
        pairs = _LBFGS.init(point)
        pairs = pairs._replace(weights_memory=pairs.weights_memory.astype(point.dtype))
        return self._begin(point, _Curvature(pairs, jnp.array(jnp.inf, point.dtype), jnp.int32(0)))

    def _try(self, old: Standing) -> tuple[Standing, Float[Array, ""]]:
        pairs, flattest, waited = old.memory
        objective, gradient = self.evaluate(old.trial)
        step, steepness = old.trial - old.point, matmul(gradient, gradient)
        promised, blur = -matmul(pairs.updates, step), self.blur(objective)
        gain = old.objective - objective + 0 * steepness
        kept = (gain >= 1e-4 * promised - blur) | jnp.isinf(old.objective)

        # Powell's damping keeps the curvature positive, which a Wolfe search would otherwise do.
        bend = 1 + matmul(gradient, step) / jnp.where(promised > 0, promised, 1)
        damped = pairs._replace(updates=pairs.updates * (1 + jnp.maximum(0.1 - bend, 0)))
        with jax.default_matmul_precision("highest"):
            direction, new_pairs = _LBFGS.update(gradient, damped, old.trial)
        progress = kept & ((gain > blur) | (steepness < flattest / 2))
        flattest = jnp.where(progress, steepness, flattest)
        waited = jnp.where(progress, 0, waited + 1)
        new = choose(
            kept,
            Standing(old.trial, objective, old.record, old.trial - direction, new_pairs),
            old._replace(trial=old.point + step / 4, memory=pairs),
        )
        distance = jnp.where(kept, jnp.max(jnp.abs(direction)), 1)
        new = new._replace(memory=_Curvature(new.memory, flattest, waited))
        return new, jnp.where(waited < _PATIENCE, distance, 0)
