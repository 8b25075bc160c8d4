"""Arrays as tensors, without the repeats that spare capacity leaves at their ends."""

import math
from typing import Any

import jax
import numpy as np

# So that a small file cannot ask for a huge array.
_MOST_GROWTH, _ALWAYS_ALLOWED = 256, 1 << 14


def _may_grow(stored: int, whole: int) -> bool:
    return whole <= max(_MOST_GROWTH * stored, _ALWAYS_ALLOWED)


def _cut(array: np.ndarray) -> np.ndarray:
    whole = array.size
    for axis, length in enumerate(array.shape if whole else ()):
        slices = np.moveaxis(array.view(f"u{array.itemsize}"), axis, 0)
        differ = (slices != slices[-1:]).any(axis=tuple(range(1, array.ndim)))
        needed = 2 + max(np.flatnonzero(differ)[-1:], default=-1)
        least = (
            1 if _may_grow(1, whole) else math.ceil(whole * length / (_MOST_GROWTH * array.size))
        )
        array = array[(*[slice(None)] * axis, slice(max(needed, least)))]
    return array


def store(array: Any, tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    """Add `array` to the `tensors`, and describe it."""
    kind = "jax" if isinstance(array, jax.Array) else "numpy"
    described: dict[str, Any] = {"shape": array.shape}
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        described["key"], array = str(jax.random.key_impl(array)), jax.random.key_data(array)
        described["shape"] = array.shape
    if array.dtype.kind not in "biuf":
        raise TypeError(f"An array of {array.dtype} cannot be saved.")
    tensors[name := str(len(tensors))] = np.asarray(
        _cut(np.asarray(array, array.dtype.newbyteorder("="))), order="C"
    )
    return {kind: name, **described}


def restore(described: dict[str, Any], tensors: dict[str, np.ndarray]) -> Any:
    """The array that `store` described. Each tensor serves once."""
    array, shape = tensors.pop(described.get("jax") or described["numpy"]), described["shape"]
    if not _may_grow(array.size, math.prod(shape)):
        raise ValueError("it declares an array far larger than its data")
    if tuple(shape) != array.shape:
        array = np.pad(array, [(0, a - b) for a, b in zip(shape, array.shape, strict=True)], "edge")
    if "numpy" in described:
        return array
    held = jax.device_put(array)
    if held.dtype != array.dtype and (array.dtype.kind == "f" or not np.array_equal(held, array)):
        raise ValueError(
            f"it holds {array.dtype}, which is switched off. First call "
            "jax.config.update('jax_enable_x64', True)"
        )
    return jax.random.wrap_key_data(held, impl=described["key"]) if "key" in described else held
