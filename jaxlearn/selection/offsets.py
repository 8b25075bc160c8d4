"""What `tune` moves: an offset from each chosen leaf, in log space where the leaf is positive."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.compose.pipeline import Pipeline, last_step
from jaxlearn.core.data import Data
from jaxlearn.core.distances import safe_sqrt
from jaxlearn.core.settings import declared_leaves, is_positive, partition, parts_of
from jaxlearn.kernels.gamma import GammaKernel
from jaxlearn.preprocessing.select import SelectKBest
from jaxlearn.selection.paths import get_setting
from jaxlearn.svm.svr import SVR

# By the name of the leaf, so that they apply to a learner of labels or of class indices alike.
Offsets = dict[str, Any]
# One over the prior variance of a log width, where it is near the others.
_STIFFNESS = 5.0
# The prior deviation of a signed entry, in sizes of its leaf.
_LEEWAY = 3.0


def with_a_width_per_feature(learner: Any) -> Any:
    """A copy in which each kernel's gamma resolves to one for each feature."""

    def has_gamma(node: Any) -> bool:
        return isinstance(node, GammaKernel)

    if not parts_of(learner, GammaKernel):
        raise ValueError("per_feature needs a kernel with a gamma, such as RBF.")
    if parts_of(learner, SelectKBest):
        raise ValueError(
            "per_feature cannot follow SelectKBest, because each fold selects other columns. "
            "Leave the selector out: the widths do its work."
        )
    return jax.tree.map(
        lambda node: node.replace(per_feature=True) if has_gamma(node) else node,
        learner,
        is_leaf=has_gamma,
    )


def chosen_leaves(learner: Any, params: Sequence[str] | None) -> tuple[str, ...]:
    """The names of the trainable leaves under any of the dotted names in `params`, or of all."""
    trainable = partition(learner)[0]
    names = [name for name, _, _ in declared_leaves(trainable)]
    if not names:
        raise ValueError(f"{type(learner).__name__} has no continuous setting to tune.")
    if params is None:
        return tuple(names)
    named, chosen = jax.tree.unflatten(jax.tree.structure(trainable), names), set()
    for path in params:
        own = [leaf for leaf in jax.tree.leaves(get_setting(named, path)) if leaf in names]
        if not own:
            raise ValueError(f"{path!r} holds no trainable setting, so tune cannot move it.")
        chosen.update(own)
    return tuple(name for name in names if name in chosen)


def starts(learner: Any, names: Sequence[str], data: Data) -> list[Offsets]:
    """No offsets, and for an `SVR` also those that put its `C` and `epsilon` in the units of y.

    Far from those units its model is a constant, and there is no gradient to follow.
    """
    zeros = {
        name: np.zeros_like(leaf) for name, leaf, _ in declared_leaves(learner) if name in names
    }
    if not isinstance(last_step(learner), SVR):
        return [zeros]
    prefix = f"steps[{len(learner.steps) - 1}]." if isinstance(learner, Pipeline) else ""
    unit = np.asarray(data.y, float)[np.asarray(data.weight) > 0].std(axis=0).mean()
    own = [name for name in (f"{prefix}C", f"{prefix}epsilon") if name in zeros]
    if not own or unit == 0 or 0.5 < unit < 2:
        return [zeros]
    return [zeros, zeros | {name: zeros[name] + math.log(unit) for name in own}]


def narrower(offsets: Offsets) -> Offsets | None:
    """`offsets` with each gamma of many entries raised e-fold, or None if there is none."""
    widths = {
        name: own + 1 for name, own in offsets.items() if name.endswith(".gamma") and own.size > 1
    }
    return offsets | widths if widths else None


def _size(leaf: Array) -> Float[Array, ""]:
    size = safe_sqrt(jnp.mean(jnp.square(leaf)))
    return jnp.where(size > 0, size, 1)


def moved(learner: Any, offsets: Offsets, relative: bool) -> Any:
    """`learner` at `offsets`. If `relative`, those of a signed leaf are in tenths of its size."""

    def move(name: str, leaf: Array, metadata: Any) -> Array:
        if name not in offsets:
            return leaf
        if is_positive(metadata):
            # A hard margin's C stays, and its gradient would be 0 times infinity.
            return leaf * jnp.exp(jnp.where(jnp.isinf(leaf), 0, offsets[name]))
        return leaf + offsets[name] * (_size(leaf) / 10 if relative else 1)

    leaves = [move(*declared) for declared in declared_leaves(learner)]
    return jax.tree.unflatten(jax.tree.structure(learner), leaves)


def penalty(learner: Any, offsets: Offsets, relative: bool) -> Float[Array, ""] | float:
    """Minus the log of a prior on the leaves with many entries.

    Positive entries, such as widths, tend to move together. The prior's tails are heavy, so that a
    useless feature can still be switched off. Signed entries tend to stay near their start.
    """
    total: Any = 0.0
    for name, leaf, metadata in declared_leaves(learner):
        if name not in offsets or leaf.size == 1:
            continue
        own = offsets[name]
        if is_positive(metadata):
            total += _STIFFNESS * jnp.sum(jnp.log1p(jnp.square(own - jnp.mean(own)) / 2))
        else:
            total += jnp.sum(jnp.square(own / (10 if relative else _size(leaf)) / _LEEWAY)) / 2
    return total
