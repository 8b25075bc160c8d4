"""One against one: the rows of each pair of classes, and the vote among the pairs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.data import Data

_MAX_PAIR_ROWS = 1 << 27
# Up to this many rows, padding each pair of classes to all of them costs little.
FEW_ROWS = 1024


def class_pairs(n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The lower and the higher class of each pair, in scikit-learn's order."""
    lower, higher = np.triu_indices(n_classes, 1)
    return lower.astype(np.int32), higher.astype(np.int32)


def lower_sign(n_classes: int) -> int:
    """The sign of the scores that favour a pair's lower class, by scikit-learn's convention."""
    return -1 if n_classes == 2 else 1


def signs(data: Data) -> Float[Array, "pairs n"]:
    """The target of each row in each pair: ±1, or 0 if it is of neither class."""
    lower, higher = (data.y[None] == own[:, None] for own in class_pairs(data.n_classes))
    return lower_sign(data.n_classes) * (lower.astype(data.X.dtype) - higher)


class Pairs(NamedTuple):
    """For each pair, the rows of its two classes, then padding."""

    rows: Int[Array, "pairs m"]
    size: Int[Array, " pairs"]
    is_lower: Bool[Array, "pairs m"]


def _class_spans(data: Data) -> tuple[Int[Array, " k"], Int[Array, " k"]]:
    """Where each class starts in `by_class`, and its number of rows."""
    sizes = jnp.zeros(data.n_classes, jnp.int32).at[data.y].add(1)
    return jnp.cumsum(sizes, dtype=jnp.int32) - sizes, sizes


def split_into_pairs(data: Data) -> Pairs:
    """The rows of every pair of classes, absent ones included, the lower class first."""
    k = data.n_classes
    if k * (k - 1) // 2 * data.pair_size > _MAX_PAIR_ROWS:
        raise ValueError(
            f"{k} classes make too many pairs of up to {data.pair_size} rows for one against one. "
            "Wrap the learner in OneVsRest."
        )
    lower, higher = (classes[:, None] for classes in class_pairs(k))
    starts, sizes = _class_spans(data)
    position = jnp.arange(data.pair_size, dtype=jnp.int32)[None]
    is_lower = position < sizes[lower]
    place = position + jnp.where(is_lower, starts[lower], starts[higher] - sizes[lower])
    rows = jnp.take(data.by_class, place, mode="clip")
    return Pairs(rows, (sizes[lower] + sizes[higher])[:, 0], is_lower)


def in_row_order(pairs: Pairs, weight: Float[Array, " n"]) -> Pairs:
    """Put each pair's rows back in the user's order, on which some learners depend.

    Absent rows go last, so that their labels cannot move the others.
    """
    padding = jnp.arange(pairs.rows.shape[1])[None] >= pairs.size[:, None]
    late = jnp.where(padding, 2, weight[pairs.rows] <= 0)
    _, rows, is_lower = jax.lax.sort((late, pairs.rows, pairs.is_lower), num_keys=2)
    return Pairs(rows, pairs.size, is_lower)


def gather_by_row(data: Data, values: Array) -> Array:
    """Rearrange values of `Pairs` as LIBSVM does: rows by class, and a column for each rival."""
    k = data.n_classes
    starts, sizes = _class_spans(data)
    own, column = data.y[data.by_class][:, None], jnp.arange(k - 1)[None]
    rival = column + (column >= own)
    lower, higher = jnp.minimum(own, rival), jnp.maximum(own, rival)
    pair = lower * (2 * k - lower - 1) // 2 + higher - lower - 1
    rank = jnp.arange(len(own))[:, None] - starts[own]
    return values[pair, rank + jnp.where(own == higher, sizes[lower], 0)]


def gather_by_pair(pairs: Pairs, values: Array) -> Array:
    """The values of `Pairs`, from a row for each training row and a column for each rival."""
    return values[pairs.rows, _rivals(pairs, values.shape[1] + 1)]


def scatter_by_row(pairs: Pairs, values: Array, data: Data) -> Array:
    """Undo `gather_by_pair`, for values that are 0 in the padding."""
    blank = jnp.zeros((len(data.X), data.n_classes - 1, *values.shape[2:]), values.dtype)
    return blank.at[pairs.rows, _rivals(pairs, data.n_classes)].add(values)


def _rivals(pairs: Pairs, n_classes: int) -> Int[Array, "pairs m"]:
    lower, higher = class_pairs(n_classes)
    return jnp.where(pairs.is_lower, higher[:, None] - 1, lower[:, None])


def add_sides(sums: Float[Array, "k n rivals"]) -> Float[Array, "pairs n"]:
    """Each pair's scores, from the sums over each class's rows against each of its rivals."""
    lower, higher = class_pairs(len(sums))
    return sums[lower, :, higher - 1] + sums[higher, :, lower]


def on_lower_sides(values: Float[Array, "pairs m"], k: int) -> Float[Array, "k m rivals"]:
    """Sums from which `add_sides` gives these `values`."""
    lower, higher = class_pairs(k)
    return jnp.zeros((k, values.shape[1], k - 1), values.dtype).at[lower, :, higher - 1].set(values)


def is_contested(present: Bool[Array, " k"]) -> Bool[Array, " pairs"]:
    """The pairs in which both classes have weight."""
    lower, higher = class_pairs(len(present))
    return present[lower] & present[higher]


def tally(
    scores: Float[Array, "pairs n"], present: Bool[Array, " k"], confidence: bool = True
) -> Float[Array, "n k"]:
    """Each class's votes, from scores that favour the lower class. An absent class gets -1.

    With `confidence`, the sum of a class's scores is squashed into (-1/3, 1/3) and added, which
    breaks ties and carries the gradient.
    """
    k = len(present)
    lower, higher = class_pairs(k)
    contested = is_contested(present)[:, None]

    def by_class(for_lower: Array, for_higher: Array) -> Array:
        sides = zip((for_lower, for_higher), (lower, higher), strict=True)
        first, second = (
            jax.ops.segment_sum(jnp.where(contested, values, 0), classes, k)
            for values, classes in sides
        )
        return first + second

    wins = jnp.where(jnp.isnan(scores), jnp.nan, scores > 0).astype(scores.dtype)
    votes = by_class(wins, 1 - wins)
    if confidence:
        total = by_class(scores, -scores)
        votes += total / (3 * (jnp.abs(total) + 1))
    return jnp.where(present[:, None], votes, -1).T


def least_margins(scores: Float[Array, "pairs n"], present: Bool[Array, " k"]) -> Array:
    """Each class's score against its strongest rival, shaped (n, k): a vote without its jumps.

    Only a class that wins all its pairs is positive. Two classes keep their one score.
    """
    k = len(present)
    if k == 2:
        return scores[0]
    lower, higher = class_pairs(k)
    pair = np.zeros((k, k), np.int32)
    pair[lower, higher] = pair[higher, lower] = np.arange(len(lower))
    sign = np.sign(np.arange(k)[None] - np.arange(k)[:, None]).astype(scores.dtype)
    rival = (present[None] & (sign != 0))[..., None]
    margins = jnp.min(jnp.where(rival, scores[pair] * sign[..., None], jnp.inf), axis=1)
    lowest = jnp.min(jnp.where(present[:, None], margins, jnp.inf), axis=0, keepdims=True)
    return jnp.where(present[:, None], margins, lowest).T
