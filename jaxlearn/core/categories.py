"""Columns of categories, and the codes 0…k-1 that stand for them in compiled code."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np

from jaxlearn.core.inputs import (
    Names,
    as_frame,
    as_numbers,
    as_weights,
    in_order,
    label_column,
    require_table,
    series_values,
)
from jaxlearn.core.labels import Labels, distinct, is_missing
from jaxlearn.core.module import array_module, is_traced

UNKNOWN = -1


def columns_of(X: Any, names: Names = None) -> tuple[list[Any], list[bool]]:
    """Each column of the user's X as an array, and whether it holds text or categories."""
    frame = as_frame(X)
    if frame is not None:
        series = list(in_order(frame, names).iter_columns())
        require_table((len(frame), len(series)), "X")
        columns = [series_values(own.to_native()) for own in series]
        declared = [own.dtype in (nw.Categorical, nw.Enum, nw.String) for own in series]
    else:
        if isinstance(X, list | tuple) and not is_traced(X):
            # Otherwise NumPy would turn the numbers beside text into text.
            table = series_values(np.array(X, object))
        else:
            is_plain = isinstance(X, np.ndarray) or len(getattr(X, "shape", ())) == 1
            table = series_values(X) if is_plain and not is_traced(X) else as_numbers(X, "X")
        require_table(table.shape, "X")
        if isinstance(table, jax.Array) and not is_traced(table):
            table = np.asarray(table)
        columns = list(table.T if is_traced(table) else np.ascontiguousarray(table.T))
        declared = [table.dtype.kind in "UST"] * len(columns)
    return columns, [known or _has_text(own) for known, own in zip(declared, columns, strict=True)]


def _has_text(values: Any) -> bool:
    return values.dtype == object and any(isinstance(value, str) for value in values)


def present_rows(sample_weight: Any, n_rows: int) -> np.ndarray:
    """The rows that are not known to be absent."""
    if is_traced(sample_weight):
        return np.ones(n_rows, bool)
    return np.asarray(as_weights(sample_weight, np.empty((n_rows, 0), np.float32))) != 0


def find_categories(values: Any, where: str, gap_is_one: bool) -> tuple[Any, ...]:
    """The distinct values in order, and then None if there are gaps and `gap_is_one`."""
    if is_traced(values):
        raise ValueError(
            "X is traced, so its categories cannot be read. Give them to a OneHotEncoder, in "
            "categories=."
        )
    missing = is_missing(values)
    try:
        known = values[~missing] if missing.any() else values
        found = sorted(set((distinct(known) if known.dtype.kind in "iuf" else known).tolist()))
    except TypeError as error:
        raise ValueError(f"There are values of different types in {where} ({error}).") from error
    fractions = any(isinstance(value, float) and value % 1 for value in found)
    if fractions and len(found) > max(16, len(values) // 2):
        raise ValueError(
            f"With {len(found)} different values, {where} looks continuous. Name the columns of "
            "categories in columns=."
        )
    if not found and not gap_is_one:
        raise ValueError(f"There is no value in {where}. Drop that column.")
    return (*found, *[None] * bool(gap_is_one and missing.any()))


def read_categories(
    columns: list[Any], chosen: list[int], names: Names, sample_weight: Any, gap_is_one: bool
) -> list[tuple[Any, ...]]:
    """The categories of the `chosen` columns, in the rows that are present."""
    present = present_rows(sample_weight, len(columns[0]))
    present = present | ~present.any()  # The fit reports that no row has weight.
    is_whole = present.all() or is_traced(columns)
    return [
        find_categories(
            columns[column] if is_whole else columns[column][present],
            label_column("X", column, names),
            gap_is_one,
        )
        for column in chosen
    ]


def as_columns(columns: Any) -> tuple[Any, ...] | None:
    """The converter of a setting that lists columns."""
    if columns is None:
        return None
    return (columns,) if isinstance(columns, str | int) else tuple(columns)


def chosen_columns(wanted: tuple[Any, ...], count: int, names: Names) -> list[int]:
    """The positions of the columns that a setting gives by name or position."""
    known: dict[Any, int] = {name: column for column, name in enumerate(names or ())}
    known |= {column - back: column for column in range(count) for back in (0, count)}
    if unknown := [
        column for column in wanted if column not in known or isinstance(column, bool | np.bool_)
    ]:
        raise ValueError(f"A setting names the columns {unknown}, which X does not have.")
    return [known[column] for column in wanted]


@dataclasses.dataclass(frozen=True)
class Coding:
    """How to turn a table into numbers. Hashable, so it can be static.

    Attributes:
        categories: For each column, its categories in order, or None if it holds numbers. A last
            category of None stands for a gap.
        strict: Whether a value that is no category is an error, rather than `UNKNOWN`.
        keeps_gaps: Whether a gap becomes NaN, for an imputer to fill.
    """

    categories: tuple[tuple[Any, ...] | None, ...]
    strict: bool
    keeps_gaps: bool

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of categories of each column, and 0 for numbers."""
        return tuple(len(own or ()) for own in self.categories)

    def encode(self, X: Any, names: Names, sample_weight: Any = None) -> Any:
        """`X` as a matrix of numbers and codes. A traced error gives a code of infinity."""
        columns, _ = columns_of(X, names)
        if len(columns) != len(self.categories):
            raise ValueError(
                f"X has {len(columns)} features, but the model was fitted on "
                f"{len(self.categories)} features."
            )
        present = present_rows(sample_weight, len(columns[0]))
        encoded = []
        for position, (values, own) in enumerate(zip(columns, self.categories, strict=True)):
            where = label_column("X", position, names)
            if own is None:
                encoded.append(as_numbers(values, where[0].upper() + where[1:]))
                continue
            encoded.append(codes := self._codes(values, own))
            if not is_traced(codes) and (unknown := np.isinf(codes) & present).any():
                raise ValueError(
                    f"There is an unknown category in {where}: {values[unknown].tolist()[0]!r}. "
                    "Drop the column if it names rows, as an ID does. Otherwise "
                    "OneHotEncoder(handle_unknown='ignore') encodes the category as zeros."
                )
        return array_module(encoded).stack(encoded).T

    def _codes(self, values: Any, categories: Sequence[Any]) -> Any:
        xp = array_module(values)
        if is_traced(values) and any(isinstance(value, str) for value in categories):
            raise ValueError("X is traced, so it cannot hold the text that its columns had.")
        named = [value for value in categories if value is not None]
        codes = Labels.of(named).index(values) if named else xp.full(len(values), UNKNOWN)
        codes = codes.astype(np.float32)
        codes = xp.where(codes < 0, np.float32(np.inf), codes) if self.strict else codes
        if categories[-1] is not None and not self.keeps_gaps:
            return codes
        missing = jnp.isnan(values) if is_traced(values) else is_missing(values)
        return xp.where(missing, len(named) if categories[-1] is None else np.nan, codes)
