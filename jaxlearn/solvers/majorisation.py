"""Updates that never raise an objective, such as EM's and SMACOF's, with momentum.

The momentum is Nesterov's, with the restarts of O'Donoghue and Candès (2015). A point that it
leads to is kept only if the objective is no higher, so a run is as monotone as the plain updates.
"""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxlearn.core.distances import matmul
from jaxlearn.core.driver import Iterate
from jaxlearn.solvers.minimisation import Minimisation, Standing, choose


class _Momentum(NamedTuple):
    """The state beside a `Standing`.

    Attributes:
        image: The update of its point.
        step: The move from the point to that, in the task's view.
        age: The updates since the last restart. From 2 on, the trial lies beyond the image.
        wait: The updates that are left before the objective takes its final form.
        leaps: How many more times the run may try to leave a minimum.
    """

    image: PyTree
    step: Float[Array, " size"]
    age: Int[Array, ""]
    wait: Int[Array, ""]
    leaps: Int[Array, ""]


class Majorisation(Minimisation):
    """A run ends when an iteration moves its point by less than the tolerance."""

    @abc.abstractmethod
    def update(self, point: PyTree, wait: Int[Array, ""]) -> tuple[Float[Array, ""], PyTree]:
        """The objective at `point` and a better point, `wait` updates before annealing ends."""

    @abc.abstractmethod
    def view(self, point: PyTree) -> Float[Array, " size"]:
        """Coordinates in which a move of length 1 is as large as the data."""

    def start(self, point: PyTree, wait: Any = 0, leaps: Any = 0) -> Iterate:
        """One run, which anneals for `wait` updates."""
        still = jnp.zeros_like(self.view(point))
        return self._begin(
            point, _Momentum(point, still, jnp.int32(0), jnp.int32(wait), jnp.int32(leaps))
        )

    def _accelerates(self, old: Standing, new: Standing) -> Bool[Array, ""] | bool:
        return True

    def _distance(self, old: Standing, new: Standing, move: Array) -> Float[Array, ""]:
        """Small steps that grow are leaving a saddle, and are far from the end."""
        before, now = (matmul(own.memory.step, own.memory.step) for own in (old, new))
        return jnp.where(now > before, jnp.maximum(move, self.stopping.tol), move)

    def _try(self, old: Standing) -> tuple[Standing, Float[Array, ""]]:
        before: _Momentum = old.memory
        objective, image = self.update(old.trial, before.wait)
        landing = self.view(image)
        step, velocity = landing - self.view(old.trial), landing - self.view(before.image)
        annealing, pushed = before.wait > 0, before.age > 1
        new = old._replace(point=old.trial, objective=objective)
        size, eps = matmul(step, step), jnp.finfo(step.dtype).eps
        agrees = matmul(step, velocity) > size * pushed  # The update went the way of the push.
        onward = agrees & ~annealing & self._accelerates(old, new)
        age = jnp.where(onward, before.age + 1, 0)
        push = (jnp.maximum(age - 1, 0) / (age + 2)).astype(objective.dtype)
        trial = jax.tree.map(lambda now, last: now + push * (now - last), image, before.image)
        memory = _Momentum(image, step, age, jnp.maximum(before.wait - 1, 0), before.leaps)
        new = new._replace(trial=trial, memory=memory)

        move = jnp.sqrt(jnp.maximum(size, matmul(velocity, velocity)))
        distance = self._distance(old, new, move)
        # A plain update does not turn back, so a tiny one that does is rounding.
        rounding = ~pushed & (matmul(step, before.step) <= 0) & (size < eps)
        rounding |= move < eps
        rose = pushed & ~(objective <= old.objective + self.blur(old.objective))
        restarted = old._replace(trial=before.image, memory=before._replace(age=jnp.int32(0)))
        distance = jnp.where(annealing | rose, 1, jnp.where(rounding, 0, distance))
        return choose(rose, restarted, new), distance
