"""The arguments of a metric: checked on the host if concrete, and else marked with NaN."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.core.blocks import bucket
from jaxlearn.core.inputs import as_numbers, as_weights, per_row, series_values
from jaxlearn.core.labels import Labels, as_classes, distinct, is_missing
from jaxlearn.core.module import array_module, is_traced
from jaxlearn.core.status import Status


def rows_of(values: Any, name: str, like: Any = None, *, numbers: bool = False) -> Any:
    """One entry for each row, as many as `like` has. Only `numbers` may have several columns."""
    if is_traced(values):
        values = jnp.asarray(values)
    else:
        values = np.asarray(as_numbers(values, name) if numbers else series_values(values))
    if values.ndim == 0 or len(values) == 0:
        raise ValueError(f"{name} has no rows.")
    if like is not None and len(values) != len(like):
        raise ValueError(
            f"Mismatched lengths: y_true has {len(like)} rows, but {name} has {len(values)}."
        )
    return per_row(values, name, len(values), columns=numbers)


def weights_of(sample_weight: Any, n_rows: int) -> Any:
    """A weight for each row."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    weight = as_weights(sample_weight, np.empty((n_rows, 0), dtype))
    weight = array_module(weight).asarray(weight)
    weight = spoil(weight, ~((weight >= 0) & (weight < np.inf)), Status.BAD_WEIGHT.message)
    return spoil(weight, ~(weight > 0).any(), "There are no rows: every sample_weight is zero.")


def spoil(weight: Any, bad: Any, message: str) -> Any:
    """Raise if a row that is present is `bad`. Under a trace, make its weight NaN instead."""
    bad = bad & ((weight != 0) | (np.ndim(bad) == 0))
    if is_traced(bad):
        return weight * jnp.where(bad, jnp.nan, 1).astype(weight.dtype)
    if bad.any():
        raise ValueError(message)
    return weight


def finite_rows(values: Any, weight: Any, name: str) -> tuple[Any, Any]:
    """Numbers with 0 for whatever is not finite, and weights that are spoiled there."""
    xp = array_module(values)
    finite = xp.isfinite(values)
    bad = ~finite.reshape(len(values), -1).all(axis=1)
    return xp.where(finite, values, 0), spoil(weight, bad, f"{name} contains NaN or infinity.")


def known_labels(values: Any, weight: Any, name: str) -> Any:
    """`weight`, spoiled where a label is missing."""
    missing = ~jnp.isfinite(values) if is_traced(values) else is_missing(values)
    return spoil(weight, missing, f"{name} has a label that is missing (NaN).")


def labels_in(labels: Any, weight: Any, *arrays: Any) -> Labels:
    """The given `labels`, or else those in the present rows of the concrete `arrays`."""
    if labels is not None:
        return Labels.of(as_classes(labels), like=arrays[0])
    if is_traced(arrays[0]):
        raise ValueError(
            "y_true is traced, so its classes cannot be read. Give labels=, as a sequence or as a "
            "count that means 0…k-1."
        )
    present = True if is_traced(weight) else weight > 0
    found = [distinct(own[present & ~is_missing(own)]) for own in arrays if not is_traced(own)]
    values = distinct(np.concatenate([own.astype(object) for own in found]))
    return Labels.of(values.tolist(), like=arrays[0])


def groups_of(labels: Any) -> tuple[Any, int]:
    """A number for each row's label, and a bound on those numbers that seldom changes."""
    if is_traced(labels):
        return jnp.unique(labels, return_inverse=True, size=len(labels))[1], len(labels)
    known, groups = ~is_missing(labels), np.zeros(len(labels), np.int32)
    groups[known] = distinct(labels[known], return_inverse=True)[1]
    return groups, bucket(int(groups.max()) + 1, 32)
