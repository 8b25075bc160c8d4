"""Host code that turns what users hold into float arrays, or says why it cannot."""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np

from jaxlearn.core.module import is_traced

# NumPy on the host until a compiled program takes it, or whatever JAX array the user passed.
Matrix = Any
Names = tuple[str, ...] | None

# Rounding to float32 may move a value by this share of its column's standard deviation.
_TOLERATED_ROUNDING = 1e-3
_ALIGNMENT = 64


def as_frame(X: Any) -> Any:
    """`X` as a narwhals frame, or None if it is no data frame."""
    if isinstance(X, np.ndarray | jax.Array):
        return None
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError("X is a lazy frame. Collect it first.")
    return frame if isinstance(frame, nw.DataFrame) else None


def column_names(X: Any) -> Names:
    """The names of a data frame's columns, as text."""
    frame = as_frame(X)
    return None if frame is None else tuple(map(str, frame.columns))


def in_order(frame: Any, expected: Names) -> Any:
    """The columns of `frame` that a model was fitted on."""
    places = {str(name): place for place, name in enumerate(frame.columns)}
    if expected is None or expected == tuple(places):
        return frame
    if missing := [name for name in expected if name not in places]:
        raise ValueError(f"X lacks the columns {missing}, which the model was fitted on.")
    return frame[:, [places[name] for name in expected]]


def _frame_values(frame: Any, expected: Names) -> np.ndarray:
    frame = in_order(frame, expected)
    columns = [as_numbers(column, f"Column {column.name!r}") for column in frame.iter_columns()]
    return np.array(columns).T if columns else np.empty((len(frame), 0))


def series_values(values: Any) -> np.ndarray:
    """A NumPy array of any series, frame or sequence, with gaps as NaN or None."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return np.where(np.ma.getmaskarray(values), None, values.data.astype(object))  # type: ignore
    if isinstance(values, np.ndarray):
        if values.dtype == object and (pandas := sys.modules.get("pandas")):
            return np.where(pandas.isna(values), None, values)  # type: ignore
        return np.asarray(values)
    held = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(held, nw.DataFrame) and held.shape[1] == 1:
        held = next(held.iter_columns())
    if not isinstance(held, nw.Series):
        return series_values(np.asarray(values))
    array = held.to_numpy()
    return np.where(held.is_null().to_numpy(), None, array) if array.dtype == object else array  # type: ignore


def as_numbers(values: Any, name: str) -> Any:
    """`values` as an array of real numbers, still in their own dtype."""
    sparse = sys.modules.get("scipy.sparse")
    if sparse is not None and sparse.issparse(values):
        raise ValueError(f"{name} is a sparse matrix. Pass a dense one, from its toarray().")
    array: Any
    if isinstance(values, jax.Array) or is_traced(values):
        array = jnp.asarray(values)
    else:
        try:
            array = series_values(values)
        except ValueError as error:
            raise ValueError(f"{name} has rows of different lengths.") from error
    if array.dtype.kind in "cmM":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}. Convert or drop it.")
    if array.dtype.kind in "OUST":
        try:
            return array.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{name} holds text or other values that are not numbers ({error}). Encode them "
                "as numbers, with a OneHotEncoder in a Pipeline, or drop them."
            ) from error
    return array


def _cast(array: Any, dtype: Any) -> Any:
    if dtype is None:
        dtype = np.float32 if array.dtype == np.float32 else jax.dtypes.canonicalize_dtype(float)
    if isinstance(array, jax.Array):
        return array if array.dtype == dtype and not array.weak_type else array.astype(dtype)
    # JAX reads an array after a call has returned, when the user may have filled it again. So this
    # is a copy, and it is aligned as XLA wants, which spares a second one.
    room = np.empty(array.size * np.dtype(dtype).itemsize + _ALIGNMENT, np.uint8)
    copy = np.ndarray(array.shape, dtype, room, -room.ctypes.data % _ALIGNMENT)
    with np.errstate(over="ignore"):  # The infinities are reported by name later.
        copy[...] = array
    return copy


def label_column(name: str, column: int, names: Names) -> str:
    """What to call a column in an error."""
    return f"column {names[column]!r} of {name}" if names else f"column {column} of {name}"


def _require_resolution(exact: Any, rounded: Any, name: str, names: Names) -> None:
    """Raise where the cast to float32 blurs values that differ, as it does timestamps."""
    if isinstance(exact, jax.Array) or np.can_cast(exact.dtype, rounded.dtype):
        return
    exact, rounded = (array.reshape(len(array), -1) for array in (exact, rounded))
    with np.errstate(all="ignore"):
        # Most columns vary plainly within a few rows, and need no full pass.
        sample = rounded[:: max(1, len(rounded) // 256)]
        peak = np.abs(sample).max(axis=0)
        plain = (np.ptp(sample, axis=0) > 0.01 * peak) & (peak > 1e-30)
        for column in np.flatnonzero(~plain):
            values = exact[:, column].astype(np.float64)
            kept = np.isfinite(rounded[:, column])
            values, error = values[kept], np.abs(values - rounded[:, column])[kept]
            # A column that varies only by float64's own rounding is a constant.
            if not kept.any() or np.ptp(values) <= 1e-14 * np.abs(values).max():
                continue
            if error.max() > _TOLERATED_ROUNDING * values.std():
                raise ValueError(
                    f"float32 lacks the precision to tell apart the values in "
                    f"{label_column(name, int(column), names)}. Centre and rescale it, or enable "
                    "float64 with jax.config.update('jax_enable_x64', True)."
                )


def require_table(shape: tuple[int, ...], name: str) -> None:
    """Raise unless `shape` has rows and columns."""
    if shape[:1] == (0,):
        raise ValueError(f"{name} is empty: it has no rows.")
    if len(shape) != 2:
        raise ValueError(
            f"{name} must be 2-D, with shape (rows, features), but has shape {shape}. Use "
            "reshape(-1, 1) for one feature. One row must be a table too, as reshape(1, -1) or a "
            "frame's iloc[[0]] gives."
        )
    if shape[1] == 0:
        raise ValueError(f"{name} has no features.")


def as_matrix(
    X: Any, name: str = "X", *, dtype: Any = None, names: Names = None, training: bool = False
) -> Matrix:
    """A float matrix with a row for each sample.

    Args:
        X: Nested lists, an array or a data frame.
        name: What to call it in errors.
        dtype: By default float32 stays float32, and the rest takes JAX's default float type.
        names: The columns to pick from a frame, in order.
        training: Whether to refuse values that `dtype` would blur.
    """
    frame = as_frame(X)
    exact = as_numbers(X, name) if frame is None else _frame_values(frame, names)
    require_table(exact.shape, name)
    rounded = _cast(exact, dtype)
    if training:
        _require_resolution(exact, rounded, name, names)
    return rounded


def per_row(values: Any, name: str, n_rows: int, *, columns: bool = False) -> Any:
    """Check that there is one entry for each row, or with `columns` one or more."""
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1 and not (columns and values.ndim == 2 and values.shape[1]):
        raise ValueError(f"{name} must have one value for each row, but has shape {values.shape}.")
    if len(values) != n_rows:
        raise ValueError(f"Mismatched lengths: X has {n_rows} rows, but {name} has {len(values)}.")
    return values


def as_targets(y: Any, X: Matrix, *, columns: bool = False) -> Any:
    """Real targets for the rows of `X`. A single column is a vector."""
    if y is None:
        raise ValueError("This learner needs targets: call fit(X, y).")
    exact = per_row(as_numbers(y, "y"), "y", len(X), columns=columns)
    rounded = _cast(exact, X.dtype)
    _require_resolution(exact, rounded, "y", None)
    return rounded


def as_weights(sample_weight: Any, X: Matrix) -> Any:
    """A weight for each row of `X`: 1 by default."""
    if sample_weight is None:
        return np.ones(len(X), X.dtype)
    weight = _cast(as_numbers(sample_weight, "sample_weight"), X.dtype)
    return per_row(weight, "sample_weight", len(X))


def is_within(X: np.ndarray, limit: float, gaps: bool) -> bool:
    """Whether every value is smaller than `limit` in size, or with `gaps` is NaN."""
    ends = (np.fmin, np.fmax) if gaps else (np.minimum, np.maximum)
    return all(abs(end.reduce(X, axis=None, initial=0)) < limit for end in ends)


def require_finite(X: Matrix, name: str, names: Names = None, gaps: bool = False) -> None:
    """Raise, naming the first column of a concrete matrix with infinity, or NaN unless `gaps`."""
    X = np.asarray(X)
    if is_within(X, np.inf, gaps):
        return
    missing = np.isnan(X) & (not gaps)
    column = int(np.argmax((missing if missing.any() else np.isinf(X)).any(axis=0)))
    where = label_column(name, column, names)
    if missing.any():
        raise ValueError(f"There is NaN in {where}. Drop those rows, or put a SimpleImputer first.")
    raise ValueError(f"There is infinity, or a value too large for {X.dtype}, in {where}.")
