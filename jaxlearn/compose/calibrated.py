"""Probabilities from a classifier's scores."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxlearn.compose.platt import fit_sigmoid
from jaxlearn.compose.wrapper import Wrapper, joint_info
from jaxlearn.core.data import Data
from jaxlearn.core.in_parts import Ensemble, Shared
from jaxlearn.core.keys import Key, subkey
from jaxlearn.core.masks import unpermute
from jaxlearn.core.model import ClassifierModel
from jaxlearn.core.module import require_count, static
from jaxlearn.core.status import Status, flag, is_failure, worst

_NOISE_WORTH_A_WARNING = 1e-3


class CalibratedModel(ClassifierModel):
    """A fitted `Calibrated`. It predicts the class of highest probability.

    `decision_function` gives the log odds of the second of two classes, or else the log
    probability of each class.

    Attributes:
        model: The wrapped learner's model of all the rows.
        slope: The factor on each score inside its sigmoid. It is positive.
        shift: The constant inside each sigmoid.
        present: Which classes had weight. The others have probability 0.
    """

    model: ClassifierModel
    slope: Float[Array, " scores"]
    shift: Float[Array, " scores"]
    present: Bool[Array, " k"]

    def _decision_function(self, X: Array) -> Array:
        scores = self.model._class_scores(X).reshape(len(X), -1)
        logits = scores * self.slope[None] + self.shift[None]
        if len(self.present) == 2:
            return logits[:, 0]
        # Finite, so that a loss may multiply it by 0, and still of probability 0.
        never = 2 * jnp.log(jnp.finfo(logits.dtype).tiny)
        chances = jax.nn.log_sigmoid(logits)
        logs = jax.nn.log_softmax(chances, axis=1, where=self.present[None])
        return jnp.where(self.present[None], logs, never)

    def _predict_proba(self, X: Array) -> Array:
        scores = self._decision_function(X)
        return (
            jnp.exp(scores) if scores.ndim == 2 else jax.nn.sigmoid(jnp.stack([-scores, scores], 1))
        )

    def predict_proba(self, X: Any) -> Float[Array, "n k"]:
        """The probability of each of `classes`."""
        return self._answer("_predict_proba", X)

    def _trimmed(self) -> Self:
        return self.replace(model=self.model._trimmed())


def _deal_folds(data: Data, n_folds: int, precomputed: bool) -> tuple[Array, Array]:
    """A fold for each row, and whether its class can spare it.

    Each class's distinct rows are dealt out in turn along a fixed direction. That needs no key,
    ignores the order of the rows and of the classes, and keeps copies of a row together, as a
    weight of 2 does.
    """
    X, weight = lax.stop_gradient((data.X, data.weight))
    direction = weight if precomputed else np.cos(np.arange(1, X.shape[1] + 1) ** 2, dtype=X.dtype)
    # Measured from one of the rows, or rounding would reorder data far from the origin.
    along = jnp.sum((X - X[jnp.argmax(weight)][None]) * direction[None], axis=1)
    order = jnp.lexsort((along, data.y, weight <= 0))
    along, y, present = along[order], data.y[order], weight[order] > 0
    new = present & jnp.append(True, (along[1:] != along[:-1]) | (y[1:] != y[:-1]))
    distinct = jnp.zeros(data.n_classes, jnp.int32).at[y].add(new)
    rank = jnp.cumsum(new) - (jnp.cumsum(distinct) - distinct)[y]
    return unpermute(rank % n_folds, order), distinct[data.y] > 1


class Calibrated(Wrapper[CalibratedModel], Ensemble[CalibratedModel]):
    """Turn the scores of `learner` into probabilities, by Platt's sigmoid.

    The sigmoids, one for each score, are fitted on scores of held-out rows, and applied to a
    model of all the rows. The folds are stratified and need no key. A class with one distinct row
    is never held out. ``predict`` is the class of highest probability.

    The gradient passes through every fold's fit and through the sigmoids, with the folds fixed.

    Args:
        learner: A classifier.
        cv: The number of folds.
        classes: The labels, or their count. Needed when y is traced.
        class_weight: Weights that the probabilities should reflect too. Those of `learner` move
            only its scores.

    Example:
        >>> X, y = jnp.arange(20.0)[:, None], [0] * 10 + [1] * 10
        >>> model = jl.Calibrated(jl.SVC()).fit(X, y)
        >>> print(model.predict_proba([[2.0], [17.0]]).round(1))
        [[0.9 0.1]
         [0.1 0.9]]

    Platt, *Probabilistic outputs for support vector machines* (1999).
    """

    cv: int = static(default=5)

    def __check_init__(self) -> None:
        require_count("cv", self.cv, least=2)

    def _n_members(self, data: Data) -> int:
        return self.cv + 1  # The last fold holds nothing out, and gives the final model.

    def _plan(self, data: Data) -> tuple[Array, Array]:
        return _deal_folds(data, self.cv, self._is_precomputed)

    def _part(self, shared: Shared, number: Array) -> tuple[Any, Data, Key]:
        data, key, fault, (fold, spare) = shared
        weight = data.weight * ~(((fold == number) & spare) | is_failure(fault))
        return self.learner, data.replace(weight=weight), subkey(key, number)

    def _kept(self, shared: Shared, number: Array, model: Any) -> tuple[Array, ClassifierModel]:
        held_out = shared.plan[0] == number
        scores = model._class_scores(shared.data.X).reshape(len(held_out), -1)
        return jnp.where(held_out[:, None], scores, 0), model

    def _joined(self, shared: Shared, members: Any) -> CalibratedModel:
        data, scores, models = shared.data, jnp.sum(members[0], axis=0), members[1]
        classes = jnp.arange(int(data.n_classes == 2), data.n_classes)
        slope, shift = jax.vmap(fit_sigmoid, (1, 0, None))(
            scores, classes[:, None] == data.y[None], data.weight
        )
        info = joint_info(models.info, ~is_failure(shared.fault))
        # Scores that barely vary need a slope so steep that it magnifies their rounding.
        size = jnp.max(jnp.where(data.weight[:, None] > 0, jnp.abs(scores), 0), axis=0)
        noise = jnp.finfo(size.dtype).eps * size * slope
        present = data.class_totals > 0
        rough = flag(Status.IMPRECISE, present[classes] & (noise > _NOISE_WORTH_A_WARNING))
        return CalibratedModel(
            jax.tree.map(lambda leaf: leaf[-1], models),
            slope,
            shift,
            present,
            info=info.replace(status=worst(info.status, rough)),
        )
