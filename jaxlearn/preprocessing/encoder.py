"""A column of 0 and 1 for each category."""

from dataclasses import KW_ONLY
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.categories import Coding, as_columns, chosen_columns, columns_of, read_categories
from jaxlearn.core.data import Data
from jaxlearn.core.inputs import Names, column_names, label_column, series_values
from jaxlearn.core.keys import Key
from jaxlearn.core.labels import is_missing
from jaxlearn.core.model import TransformerModel
from jaxlearn.core.module import frozen, require_choice, static
from jaxlearn.core.status import warn
from jaxlearn.core.sums import rows_in_a_block, sum_blocks
from jaxlearn.core.transformer import Transformer, closed_form

_MAX_OUTPUTS = 1 << 30


def _indicators(X: Float[Array, "n d"], sizes: tuple[int, ...]) -> Float[Array, "n outputs"]:
    widths = np.maximum(sizes, 1)
    source = np.repeat(np.arange(len(sizes)), widths)
    code = np.concatenate([np.arange(width) for width in widths]).astype(X.dtype)
    columns = X[:, source]
    return jnp.where(np.array(sizes)[None, source] > 0, columns == code[None], columns)


class EncoderModel(TransformerModel):
    """A fitted `OneHotEncoder`. Each column's outputs stand where the column stood.

    Attributes:
        present: For each output, 0 if it is a category that had no weight, and else 1.
    """

    present: Float[Array, " outputs"] = frozen()
    sizes: tuple[int, ...] = static()

    def _transform(self, X: Array) -> Array:
        return _indicators(X, self.sizes) * self.present[None]

    @property
    def _by_column(self) -> tuple[tuple[Any, ...] | None, ...]:
        unnamed = tuple(tuple(range(size)) or None for size in self.sizes)
        return unnamed if self.coding is None else self.coding.categories

    @property
    def categories(self) -> list[np.ndarray]:
        """The categories of each encoded column. None stands for a gap."""
        return [np.array(own) for own in self._by_column if own is not None]

    def get_feature_names_out(self) -> np.ndarray:
        """The name of each output, such as ``island_Dream``."""
        names = self.feature_names_in or [f"x{column}" for column in range(len(self.sizes))]
        return np.array(
            [
                name if own is None else f"{name}_{category}"
                for name, own in zip(names, self._by_column, strict=True)
                for category in own or [None]
            ]
        )


def _as_categories(categories: Any) -> tuple[tuple[Any, ...], ...] | None:
    if categories is None or (isinstance(categories, str) and categories == "auto"):
        return None
    given = [series_values(own) for own in categories]
    if any(own.ndim != 1 or len(set(own.tolist())) < max(len(own), 1) for own in given):
        raise ValueError("categories must hold a list of distinct values for each encoded column.")
    return tuple(
        (*own[~is_missing(own)].tolist(), *[None] * bool(is_missing(own).any())) for own in given
    )


class OneHotEncoder(Transformer[EncoderModel]):
    """Replace each column of categories by an indicator for each category.

    The other columns pass through, with their gaps. A gap among categories is a category of its
    own, unless a `SimpleImputer` comes first. The gradient in X is 0 for the encoded columns and
    exact for the others.

    Args:
        columns: The names or positions of the columns to encode. The default is those that hold
            text or have a category type, or all of them if there is none.
        categories: A list for each encoded column, or "auto". Needed when X is traced.
        handle_unknown: For a category that the fit did not see, "error", or "ignore" for zeros.

    Example:
        >>> model = jl.OneHotEncoder().fit([["red", 1.5], ["blue", 2.5]])
        >>> print(model.get_feature_names_out(), model.transform([["red", 3.0]]))
        ['x0_blue' 'x0_red' 'x1'] [[0. 1. 3.]]
    """

    _: KW_ONLY
    columns: Any = static(default=None, converter=as_columns)
    categories: Any = static(default=None, converter=_as_categories)
    handle_unknown: str = static(default="error")

    def __check_init__(self) -> None:
        require_choice("handle_unknown", self.handle_unknown, ("error", "ignore"))

    @property
    def _takes_gaps(self) -> bool:
        return True

    def _chosen(self, is_text: list[bool], names: Names) -> list[int]:
        if self.columns is None:
            return [column for column, own in enumerate(is_text) if own or not any(is_text)]
        return chosen_columns(self.columns, len(is_text), names)

    def _coding(self, X: Any, sample_weight: Any, imputed: bool = False) -> Coding:
        (columns, is_text), names = columns_of(X), column_names(X)
        chosen, categories = self._chosen(is_text, names), self.categories
        if categories is None:
            categories = read_categories(columns, chosen, names, sample_weight, not imputed)
        if len(categories) != len(chosen):
            raise ValueError(
                f"categories has {len(categories)} lists, but {len(chosen)} columns are encoded."
            )
        by_column = dict(zip(chosen, categories, strict=True))
        strict = self.handle_unknown == "error"
        coding = Coding(tuple(map(by_column.get, range(len(columns)))), strict, imputed)
        if len(columns[0]) * sum(coding.sizes) > _MAX_OUTPUTS:
            where = label_column("X", int(np.argmax(coding.sizes)), names)
            raise ValueError(
                f"The {max(coding.sizes)} categories of {where} are too many to encode for "
                f"{len(columns[0])} rows. Drop that column, or merge its rare categories."
            )
        for column, size in enumerate(coding.sizes):
            if self.columns is self.categories is None and size > max(50, len(columns[0]) / 2):
                warn(
                    f"With {size} categories in {len(columns[0])} rows, "
                    f"{label_column('X', column, names)} looks like an ID, which says nothing of "
                    "new rows. Drop it, or to keep it, list the columns to encode in columns=.",
                    UserWarning,
                )
        return coding

    def _fit(self, data: Data, key: Key, fault: Int[Array, ""]) -> EncoderModel:
        sizes = data.n_categories
        widths = np.maximum(sizes, 1)
        passed = np.repeat(np.equal(sizes, 0), widths)

        def count(_: None, rows: Array, weight: Array) -> Array:
            starts = (np.cumsum(widths) - widths).astype(np.int32)
            known = (rows >= 0) & (rows < np.array(sizes)[None])
            places = starts[None] + jnp.where(known, rows, 0).astype("i4")
            return jnp.zeros(len(passed), weight.dtype).at[places].add(known * weight[:, None])

        rows, present = lax.stop_gradient(data.X), (data.weight > 0).astype(data.X.dtype)
        seen = sum_blocks(count, None, rows, present, rows_in_a_block(rows)) > 0
        return EncoderModel((seen | passed).astype(data.X.dtype), sizes, info=closed_form())
