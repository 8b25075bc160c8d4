"""Kohonen's learning vector quantisation."""

from dataclasses import KW_ONLY
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.data import Data
from jaxlearn.core.distances import matmul
from jaxlearn.core.driver import Iterate, Runs
from jaxlearn.core.frame import Frame
from jaxlearn.core.keys import Key, require_key, subkey
from jaxlearn.core.module import (
    FRACTION,
    RATE,
    Setting,
    require_choice,
    require_count,
    setting,
    static,
)
from jaxlearn.core.tight_loops import entry, exact_argmin
from jaxlearn.prototypes.nearest_prototype import PrototypeLearner, PrototypeModel, first_prototypes
from jaxlearn.solvers.online import Passes, as_repeats, geometric, repeated_rate


def _presentations(repeats: Array, room: Array, per_step: Array) -> Array:
    """`repeats`, or as many as use up the `room` in which the rule applies."""
    most = jnp.floor(lax.stop_gradient(room) / lax.stop_gradient(per_step)) + 1
    return jnp.where(most < repeats, most, repeats)


class _Rule(Passes):
    """The rows of `data` are in their `frame`."""

    frame: Frame
    data: Data
    present: Bool[Array, " classes"]
    rates: Float[Array, " passes"]
    window: Float[Array, ""]
    epsilon: Float[Array, ""]
    count: int = static()
    variant: str = static()

    def cold_units(self, drawn: Int[Array, " n"]) -> Array:
        return first_prototypes(self.data, drawn, self.count)

    def items(self, number: Array) -> tuple[Array, Array, Array]:
        return self.data.X, self.data.y, as_repeats(self.data.weight)

    def _errors(self, units: Array) -> Float[Array, ""]:
        """The weight of the rows that these prototypes classify wrongly."""
        model = self.model(units, None)
        wrong = model._predict_index(self.frame.leave(self.data.X)) != self.data.y
        return matmul(self.data.weight, wrong.astype(units.dtype))

    def model(self, units: Array, info: Any) -> PrototypeModel:
        scale = jnp.ones_like(self.frame.origin)
        return PrototypeModel(units, None, self.frame, scale, self.present, info=info)

    def epoch(self, units: Array, number: Array, key: Key) -> Array:
        new = super().epoch(units, number, key)
        if self.variant == "lvq1":
            return new
        before, after = lax.map(self._errors, lax.stop_gradient(jnp.stack([units, new])))
        return jnp.where(after <= before, new, units)

    def learn(self, units: Array, item: tuple[Array, Array, Array], number: Array) -> Array:
        row, label, repeats = item
        away, places = row[None] - units, lax.iota(jnp.int32, len(units))
        squares = lax.stop_gradient(jnp.sum(away * away, axis=1))
        squares = jnp.where(jnp.repeat(self.present, self.count), squares, jnp.inf)
        first = exact_argmin(squares)
        second = exact_argmin(jnp.where(places == first, jnp.inf, squares))
        # How much farther the second is, as the logarithm of a ratio of distances.
        lead = jnp.log(entry(squares, second) / entry(squares, first)) / 2
        rate, hits = self.rates[number], [own // self.count == label for own in (first, second)]
        chosen, growth = places == first, jnp.log1p(rate)
        if self.variant == "lvq1":
            pushes = _presentations(jnp.where(hits[0], 0, repeats), lead, growth)
        else:
            chosen |= places == second
            edge = jnp.log((1 + self.window) / (1 - self.window))
            room = jnp.where(hits[0], edge - lead, edge + lead)
            contested = _presentations(repeats, room, growth - jnp.log1p(-rate))
            shared = hits[0] & hits[1] & (self.variant == "lvq3")
            pushes = jnp.where((hits[0] != hits[1]) & (lead < edge), contested, 0)
            repeats = jnp.where(shared, repeats, pushes)
            rate = jnp.where(shared, self.epsilon * rate, rate)
        pull, push = repeated_rate(rate, repeats), -jnp.expm1(pushes * growth)
        moves = jnp.where(chosen, jnp.where(places // self.count == label, pull, push), 0)
        return units + moves[:, None] * away


class LVQ(PrototypeLearner):
    r"""Prototypes that each row pulls towards itself if they have its class, and else pushes away.

    .. math:: p \leftarrow p \pm \eta \, (x - p)

    LVQ1 moves the nearest prototype. LVQ2.1 moves the nearest two, if just one has the row's class
    and the row lies in a window between them. LVQ3 also pulls both by εη if both have its class.
    Those two rules can drive the prototypes apart without end, so a pass of theirs that adds to the
    training errors is taken back.

    A row of weight w is presented w times at once, or until the rule would stop applying. The
    gradient follows every update with the winners held fixed, so it is 0 in the `window`.

    Args:
        n_prototypes: How many each class has. More than one needs a key.
        variant: "lvq1", "lvq2.1" or "lvq3".
        learning_rate: η in the first pass over the rows.
        final_learning_rate: η in the last. It falls geometrically between.
        window: In it, the ratio of a row's two distances is over (1 - window) / (1 + window).
        epsilon: ε.
        max_iter: The number of passes. A warm start makes them all again, from the earlier model.
        shuffle: Whether each pass takes the rows in a new order, which needs a key.

    Example:
        >>> X, y = [[0.0], [1.0], [5.0], [6.0], [10.0], [11.0]], list("aabbaa")
        >>> jl.LVQ(2).fit(X, y, key=jax.random.key(0)).predict([[2.0], [5.0], [9.0]])
        array(['a', 'b', 'a'], dtype='<U1')

    Kohonen (1990), "Improved versions of learning vector quantization".
    """

    _: KW_ONLY
    variant: str = static(default="lvq1")
    learning_rate: Setting = setting(0.03, RATE)
    final_learning_rate: Setting = setting(0.001, RATE)
    window: Setting = setting(0.3, FRACTION, trainable=False)
    epsilon: Setting = setting(0.2, FRACTION)
    max_iter: int = static(default=10)
    shuffle: bool = static(default=True)

    def __check_init__(self) -> None:
        require_choice("variant", self.variant, ("lvq1", "lvq2.1", "lvq3"))
        require_count("max_iter", self.max_iter)

    @property
    def _goes_on(self) -> bool:
        return True

    def _task(self, data: Data) -> _Rule:
        frame = Frame.around(data.X, data.weight)
        return _Rule(
            frame,
            data.replace(X=frame.enter(data.X)),
            data.class_totals > 0,
            geometric(self.learning_rate, self.final_learning_rate, self.max_iter),
            lax.stop_gradient(self.window),
            self.epsilon,
            self.n_prototypes,
            self.variant,
            max_iter=self.max_iter,
        )

    def _start(self, task: _Rule, key: Key, warm: PrototypeModel | None) -> Iterate:
        earlier = (
            None
            if warm is None
            else (task.frame.enter(warm.prototypes), warm._covers(task.present))
        )
        groups = self._groups(task.data, subkey(key, self.max_iter))
        return task.start(groups, earlier, require_key(key, self) if self.shuffle else None)

    def _finish(self, task: _Rule, runs: Runs) -> PrototypeModel:
        return task.model(task.learnt(runs), runs.info)
