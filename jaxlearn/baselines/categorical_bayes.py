"""Naive Bayes for categories."""

from dataclasses import KW_ONLY
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.baselines.bayes import BayesModel, any_present, outcome
from jaxlearn.baselines.count_bayes import CountingBayes, log_shares
from jaxlearn.core.blocks import take
from jaxlearn.core.categories import present_rows
from jaxlearn.core.data import Data
from jaxlearn.core.keys import Key
from jaxlearn.core.learner import Call, Schema
from jaxlearn.core.module import frozen, is_traced, static
from jaxlearn.core.moments import sum_by_group
from jaxlearn.core.status import Status, flag
from jaxlearn.core.table_learner import TableLearner

_MOST_CATEGORIES = 1 << 16


def _places(X: Array, sizes: tuple[int, ...]) -> Int[Array, "n d"]:
    """Each value's place among all the columns' categories, or one past them if it has none."""
    known = (X >= 0) & (np.array(sizes, X.dtype)[None] > X) & (jnp.floor(X) == X)
    firsts = (np.cumsum(sizes) - sizes).astype(np.int32)
    return jnp.where(known, firsts[None] + X.astype(jnp.int32), sum(sizes))


class CategoricalNBModel(BayesModel):
    """A fitted `CategoricalNB`.

    Attributes:
        counts: The weight of each category, column after column, in each class.
        logs: Its log probability there.
        n_categories: How many each column has.
    """

    counts: Float[Array, "k categories"] = frozen()
    logs: Float[Array, "k categories"]
    n_categories: tuple[int, ...] = static()

    def _by_column(self, table: Array) -> list[Array]:
        return jnp.split(table, np.cumsum(self.n_categories)[:-1], axis=-1)

    @property
    def category_count(self) -> list[Float[Array, "k categories"]]:
        """`counts`, as an array for each column."""
        return self._by_column(self.counts)

    @property
    def feature_log_prob(self) -> list[Float[Array, "k categories"]]:
        """`logs`, likewise."""
        return self._by_column(self.logs)

    def _log_likelihoods(self, X: Float[Array, "n d"]) -> Float[Array, "n k"]:
        table, places = jnp.pad(self.logs.T, ((0, 1), (0, 0))), _places(X, self.n_categories)
        start = jnp.zeros((len(X), table.shape[1]), table.dtype)
        return lax.scan(lambda total, own: (total + take(table, own), None), start, places.T)[0]


class CategoricalNB(CountingBayes[CategoricalNBModel], TableLearner[CategoricalNBModel]):
    """Each column is a category, with a chance for each class.

    A column holds text, a category type, or whole numbers from 0. A gap, or a value beyond those
    that the fit saw, says nothing about the class. The other settings and the gradient are those of
    `MultinomialNB`, but the gradient in X is 0.

    Args:
        min_categories: The least number of categories of a column of numbers: one count, or one for
            each column. If X is traced, it is needed, and is their number.
        categorical_features: Columns of other numbers, whose distinct values are the categories.

    Example:
        >>> X = [["red", 0], ["red", 1], ["blue", 1], [None, 2]]
        >>> model = jl.CategoricalNB().fit(X, ["a", "a", "b", "b"])
        >>> print(model.predict([["red", 1], ["green", 2]]))
        ['a' 'b']
    """

    _: KW_ONLY
    min_categories: Any = static(
        default=None, converter=lambda own: tuple(own) if np.ndim(own) else own
    )

    def _unlabelled(self, X: Any, sample_weight: Any, known: Schema | None = None) -> Call:
        call = super()._unlabelled(X, sample_weight, known)
        X, sizes = call.data.X, np.array(self.min_categories or 1)
        if sizes.shape not in ((), X.shape[1:]) or sizes.dtype.kind not in "iu" or sizes.min() < 1:
            raise ValueError(f"min_categories must be a count, or {X.shape[1]} of them.")
        if not is_traced(X):
            rows = np.asarray(X)[present_rows(sample_weight, len(X))]
            highest = np.fmax.reduce(rows, axis=0, initial=0)
            sizes = np.maximum(
                sizes, np.where(highest < _MOST_CATEGORIES, highest, 0).astype(int) + 1
            )
        elif self.min_categories is None:
            raise ValueError(
                "X is traced, so its categories cannot be counted. Give min_categories=."
            )
        coded = np.array(call.data.n_categories or (0,) * X.shape[1])
        counts = tuple(np.where(coded > 0, coded, sizes).tolist())
        return call._replace(data=call.data.replace(n_categories=counts))

    def _sizes(self, data: Data) -> tuple[int, ...]:
        """Inside another learner, columns of numbers have not been looked at."""
        d = data.X.shape[1]
        given = np.broadcast_to(self.min_categories or 0, d).tolist()
        sizes = tuple(a or b for a, b in zip(data.n_categories or (0,) * d, given, strict=True))
        if not all(sizes):
            raise ValueError("Inside another learner, CategoricalNB needs min_categories=.")
        return sizes

    def _fit(self, data: Data, key: Key, fault: Int[Array, ""]) -> CategoricalNBModel:
        sizes, (totals, priors), k = self._sizes(data), self._classes(data), data.n_classes
        places, room = _places(data.X, sizes), sum(sizes) + 1
        weight = jnp.broadcast_to(data.weight[:, None], places.shape)
        counts = sum_by_group(weight.ravel(), (places * k + data.y[:, None]).ravel(), room * k)
        counts, columns = counts.reshape(room, k)[:-1], np.repeat(np.arange(len(sizes)), sizes)
        smoothed = counts + self.alpha
        logs = log_shares(
            smoothed, sum_by_group(smoothed, jnp.asarray(columns), len(sizes))[columns]
        )
        strange = any_present(data, (places == room - 1) & ~jnp.isnan(data.X))
        info = outcome(logs, priors, fault=flag(Status.BAD_CATEGORY, strange))
        return CategoricalNBModel(totals, priors, counts.T, logs.T, sizes, info=info)
