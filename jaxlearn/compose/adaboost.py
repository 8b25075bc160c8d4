"""AdaBoost for any number of classes (SAMME)."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.compose.bagging import Committee
from jaxlearn.compose.wrapper import Wrapper, require_classifier
from jaxlearn.core.data import Data
from jaxlearn.core.distances import matmul
from jaxlearn.core.host import in_turns, joined
from jaxlearn.core.in_parts import LongLearner, admit, goes_in_turns
from jaxlearn.core.keys import Key, subkey
from jaxlearn.core.learner import fit_traced, stamp
from jaxlearn.core.model import SharesModel
from jaxlearn.core.module import POSITIVE, Setting, frozen, require_count, setting, static
from jaxlearn.core.status import Info, Status, flag, is_failure, worst
from jaxlearn.trees.decision_tree import DecisionTreeClassifier


class AdaBoostModel(Committee, SharesModel):
    """A fitted `AdaBoostClassifier`. ``info.n_iter`` counts the members that have a say.

    Attributes:
        estimator_weights: Each member's say. It is 0 after an early stop.
        estimator_errors: Its share of errors, under the weights that it was fitted with.
    """

    estimator_weights: Float[Array, " members"]
    estimator_errors: Float[Array, " members"] = frozen()
    present: Bool[Array, " k"]

    def _margins(self, X: Float[Array, "n d"]) -> Float[Array, "n k"]:
        """A vote counts 1 for its class, and -1 over all the others together."""
        k, shares = (
            jnp.sum(self.present, dtype=X.dtype),
            self.estimator_weights / jnp.sum(self.estimator_weights),
        )
        votes = self._mean(
            lambda own: jax.nn.one_hot(own._predict_index(X), len(self.present), dtype=X.dtype),
            shares,
        )
        return (k * votes - 1) / (k - 1)

    def _decision_function(self, X: Float[Array, "n d"]) -> Array:
        margins = self._margins(X)
        return margins[:, 1] - margins[:, 0] if len(self.present) == 2 else margins

    def _predict_proba(self, X: Float[Array, "n d"]) -> Float[Array, "n k"]:
        others = jnp.sum(self.present, dtype=X.dtype) - 1
        return jax.nn.softmax(self._margins(X) / others, where=self.present[None])


class AdaBoostClassifier(Wrapper[AdaBoostModel], LongLearner[AdaBoostModel]):
    r"""Fit `learner` again and again, each time with more weight on the rows that it got wrong.

    With K classes, a member whose errors have a share e of the weight gets the say α, and the
    weights of those rows grow by the factor exp α.

    .. math:: \alpha = \eta \, \big(\log \tfrac{1 - e}{e} + \log (K - 1)\big)

    It stops early at a member that is perfect, or no better than chance, or that cannot be fitted
    because the weight has gathered on one class. The gradient is that of the says, in η and the
    weights, with each member's answers held fixed.

    Args:
        learner: Any classifier. The default is a tree with one test. Its weights keep their total.
        n_estimators: The most members.
        learning_rate: η.

    Example:
        >>> X, y = [[0], [1], [2], [3], [4], [5]], list("aabbaa")
        >>> print(jl.AdaBoostClassifier().fit(X, y).predict(X))
        ['a' 'a' 'b' 'b' 'a' 'a']

    Zhu, Zou, Rosset and Hastie (2009), "Multi-class AdaBoost".
    """

    learner: Any = eqx.field(
        default_factory=lambda: DecisionTreeClassifier(max_depth=1), converter=require_classifier
    )
    _: KW_ONLY
    n_estimators: int = static(default=50)
    learning_rate: Setting = setting(1.0, POSITIVE)

    def __check_init__(self) -> None:
        require_count("n_estimators", self.n_estimators)

    def _boost(self, data: Data, key: Key, state: tuple[Array, Array], number: Any) -> tuple:
        """One round, from the log factors on the weights and whether it goes on."""
        (logs, going), k = state, jnp.sum(data.class_totals > 0, dtype=data.X.dtype)
        highest = lax.stop_gradient(jnp.max(jnp.where(data.weight > 0, logs, -jnp.inf)))
        shares = data.weight * jnp.exp(jnp.where(logs > highest, 0, logs - highest))
        shares /= jnp.sum(shares)
        weight = shares * jnp.sum(data.weight) * going
        inputs = lax.stop_gradient((self.learner, data.replace(weight=weight)))
        model = fit_traced(*inputs, subkey(key, number))
        wrong = (model._predict_index(inputs[1].X) != data.y).astype(shares.dtype)
        error = matmul(shares, wrong)
        counts = going & ~model.info.failed & (error < 1 - 1 / k - 1e-6)
        perfect = error < jnp.finfo(error.dtype).tiny
        safe = jnp.where(counts & ~perfect, error, 0.5)
        say = self.learning_rate * (jnp.log1p(-safe) - jnp.log(safe) + jnp.log(k - 1))
        say = jnp.where(perfect, 1, say) * counts
        return (logs + say * wrong, counts & ~perfect), (model, say, error, counts)

    def _fit(self, data: Data, key: Key, fault: Int[Array, ""]) -> AdaBoostModel:
        start = jnp.zeros_like(data.weight), ~is_failure(fault)
        numbers = jnp.arange(self.n_estimators, dtype=jnp.int32)
        return _joined(data, fault, *lax.scan(partial(self._boost, data, key), start, numbers)[1])

    def _run(
        self, data: Data, key: Key, earlier: Any = None, progress: bool = False
    ) -> AdaBoostModel:
        if not goes_in_turns(self, data, key, progress):
            return fit_traced(self, data, key)
        learner, data, fault = admit(self, data, key)
        state = jnp.zeros_like(data.weight), ~is_failure(fault)

        def boost(number: Any) -> tuple:
            nonlocal state
            state, result = _boost(learner, data, key, state, number)
            return result

        rounds = in_turns(boost, [()], self.n_estimators, type(self).__name__ if progress else None)
        return stamp(_joined(data, fault, *joined(rounds)), learner, fault, data.X.shape[1])


_boost = jax.jit(AdaBoostClassifier._boost)


@jax.jit
def _joined(
    data: Data, fault: Array, models: Any, says: Array, errors: Array, counts: Array
) -> AdaBoostModel:
    first = models.info.status[0]
    weak = flag(Status.TOO_WEAK, ~counts[0] & ~is_failure(first))
    status = worst(models.info.status * counts, first, weak) * ~is_failure(fault)
    info, errors = (
        Info(status, jnp.sum(counts, dtype=jnp.int32)),
        jnp.where(counts, errors, jnp.nan),
    )
    return AdaBoostModel(models, says, errors, data.class_totals > 0, info=info)
