"""Rosenblatt's threshold unit."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.data import Data
from jaxlearn.core.distances import inner_products, matmul, with_ones
from jaxlearn.core.driver import Iterate, Runs
from jaxlearn.core.frame import Frame
from jaxlearn.core.iterative import IterativeLearner
from jaxlearn.core.keys import Key
from jaxlearn.core.model import ClassifierModel
from jaxlearn.core.module import POSITIVE, Setting, frozen, require_count, setting, static
from jaxlearn.core.status import Status, flag
from jaxlearn.core.supervised import Classifier
from jaxlearn.networks import losses
from jaxlearn.solvers.minimisation import choose
from jaxlearn.solvers.online import Passes

# Few rows can take many passes to show progress, so the patience covers at least this many rows.
_LEAST_WAIT = 5000


class _Pocket(NamedTuple):
    """The values of the passes, and the units that erred least, after `n_passes`."""

    passes: Any
    best: Float[Array, "k d+1"]
    n_passes: Int[Array, ""]


class _Corrections(Passes):
    """Its distance is the least share of the weight that a unit has had on its wrong side."""

    rows: Float[Array, "n d+1"]
    signs: Float[Array, "n k"]
    weight: Float[Array, " n"]
    frame: Frame
    has_class: Bool[Array, " classes"]
    patience: int = static()

    def cold_units(self, drawn: None) -> Float[Array, "k d+1"]:
        return jnp.zeros((self.signs.shape[1], self.rows.shape[1]), self.rows.dtype)

    def items(self, number: Int[Array, ""]) -> tuple[Array, Array]:
        return self.rows, self.signs * self.weight[:, None]

    def learn(self, units: Array, item: tuple[Array, Array], number: Int[Array, ""]) -> Array:
        row, steps = item
        wrong = jnp.sum(units * row[None], axis=1) * jnp.sign(steps) <= 0
        return units + (steps * wrong)[:, None] * row[None]

    def step(self, member: Int[Array, ""], now: Iterate) -> Iterate:
        at: _Pocket = now.values
        units, count = self.epoch(at.passes.now, now.n_iter, at.passes.key), now.n_iter + 1
        wrong = jnp.mean(inner_products(self.rows, units) * self.signs <= 0, 1, self.rows.dtype)
        share = matmul(self.weight, wrong) / jnp.sum(self.weight) + 0 * jnp.sum(units)
        pocket = choose(
            share >= now.distance * (1 - 1e-4), (*at[1:], now.distance), (units, count, share)
        )
        waited = count - pocket[1]
        patient = (waited < self.patience) | (waited < _LEAST_WAIT / jnp.sum(self.weight > 0))
        values = _Pocket(at.passes._replace(now=units), *pocket[:2])
        return Iterate(values, flag(Status.RUNNING, (share > 0) & patient), count, pocket[2])


class PerceptronModel(ClassifierModel):
    """A fitted `Perceptron`.

    Attributes:
        units: The weights and then the bias of each unit, in the coordinates of `frame`.
    """

    units: Float[Array, "k d+1"]
    frame: Frame = frozen()
    has_class: Bool[Array, " classes"]

    @property
    def coef(self) -> Float[Array, "k d"]:
        """The weights in the units of X: one row, or one for each of three or more classes."""
        return self.units[..., :-1] / self.frame.unit[..., None, None]

    @property
    def intercept(self) -> Float[Array, " k"]:
        """The biases, likewise."""
        return self.units[..., -1] - jnp.sum(self.coef * self.frame.origin[..., None, :], axis=-1)

    def _decision_function(self, X: Float[Array, "n d"]) -> Array:
        return losses.logits(
            inner_products(with_ones(self.frame.enter(X)), self.units), self.has_class
        )


class Perceptron(IterativeLearner[PerceptronModel], Classifier[PerceptronModel]):
    """A threshold unit, which adds each row that it gets wrong to its weights, times the label.

    Three or more classes get a unit each, against the rest. It ends when no row is wrong or on the
    boundary, or when the errors stop falling, and keeps the weights of the pass with the fewest.
    It learns on rows that are shifted and scaled into a box of side 2 or less around the origin.

    The gradient is that of the sum of the corrections, with the mistakes held fixed.

    Args:
        eta0: The size of a correction. It only scales the scores, unless there is a warm start.
        max_iter: The most passes.
        shuffle: Whether each pass has a new order. Without a key, those orders are always the same.
        n_iter_no_change: The passes without fewer errors that end it, and at least 5,000 rows.

    Example:
        >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> print(jl.Perceptron().fit(X, [0, 0, 0, 1]).predict(X))
        [0 0 0 1]

    Rosenblatt (1958), "The perceptron", and Gallant (1990), "Perceptron-based learning algorithms".
    """

    _: KW_ONLY
    eta0: Setting = setting(1.0, POSITIVE)
    max_iter: int = static(default=1000)
    shuffle: bool = static(default=True)
    n_iter_no_change: int = static(default=5)

    def __check_init__(self) -> None:
        require_count("max_iter", self.max_iter)
        require_count("n_iter_no_change", self.n_iter_no_change)

    @property
    def _goes_on(self) -> bool:
        return True

    def _task(self, data: Data) -> _Corrections:
        frame, k = Frame.around(data.X, data.weight), data.n_classes
        reach = lax.stop_gradient(
            jnp.max(jnp.abs(frame.enter(data.X)) * (data.weight > 0)[:, None])
        )
        frame = frame._replace(
            unit=frame.unit * jnp.exp2(jnp.ceil(jnp.log2(reach + (reach == 0)) - 1e-3))
        )
        signs = losses.signs(data.y, k, data.X.dtype)
        rows, weight = with_ones(frame.enter(data.X)), data.weight * self.eta0
        patience, has_class = self.n_iter_no_change, data.class_totals > 0
        return _Corrections(rows, signs, weight, frame, has_class, patience, max_iter=self.max_iter)

    def _warm(self, model: PerceptronModel, data: Data) -> PerceptronModel:
        if (model.n_features_in, len(model.has_class)) != (data.X.shape[1], data.n_classes):
            raise ValueError("warm_start was fitted on other features or classes.")
        return model._named(None, None, None)

    def _start(self, task: _Corrections, key: Key, warm: PerceptronModel | None) -> Iterate:
        earlier = None
        if warm is not None:
            bias = inner_products(with_ones(warm.frame.enter(task.frame.origin[None])), warm.units)
            earlier = (
                jnp.concatenate([warm.coef * task.frame.unit, bias.T], axis=1),
                ~warm.info.failed,
            )
        key = (jax.random.key(0) if key is None else key) if self.shuffle else None
        now = task.start(None, earlier, key)
        return now._replace(values=_Pocket(now.values, now.values.now, now.n_iter))

    def _finish(self, task: _Corrections, runs: Runs) -> PerceptronModel:
        passes, best, count = runs.now.values
        pocketed = runs._replace(
            now=runs.now._replace(values=passes._replace(now=best), n_iter=count)
        )
        return PerceptronModel(task.learnt(pocketed), task.frame, task.has_class, info=runs.info)
