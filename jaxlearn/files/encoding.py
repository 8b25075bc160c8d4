"""Learners and models as JSON values that point to tensors. docs/files.md has the format."""

import dataclasses
import datetime
import math
from typing import Any

import jax
import numpy as np

from jaxlearn.core.module import Keyword, Share
from jaxlearn.core.partitioned import Partitioned, as_partitioned
from jaxlearn.files import arrays
from jaxlearn.files.registry import name_of, named
from jaxlearn.kernels.expansion import Expansion

Tensors = dict[str, np.ndarray]
# For each tag: the type, how to write it as text, and how to read that. Subclasses come first.
_AS_TEXT: dict[str, tuple[Any, Any, Any]] = {
    "keyword": (Keyword, str, Keyword),
    "share": (Share, repr, Share),
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "datetime": (datetime.datetime, str, datetime.datetime.fromisoformat),
    "date": (datetime.date, str, datetime.date.fromisoformat),
    "dtype": (np.dtype, lambda own: "T" if own.kind == "T" else own.str, np.dtype),
}


def _field_names(kind: type) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(getattr(kind, "_fields"))  # noqa: B009


def encode(value: Any, tensors: Tensors) -> Any:
    """`value` for JSON. Its arrays are added to `tensors`."""
    if isinstance(value, np.generic):
        value = value.item()
    if (
        value is None
        or type(value) in (bool, int, str)
        or (type(value) is float and math.isfinite(value))
    ):
        return value
    if isinstance(value, jax.Array | np.ndarray):
        return arrays.store(value, tensors)
    for tag, (kind, write, _) in _AS_TEXT.items():
        if isinstance(value, kind):
            return {tag: write(value)}
    if type(value) in (list, tuple):
        return {type(value).__name__: [encode(own, tensors) for own in value]}
    if type(value) is dict:
        return {"dict": [[encode(own, tensors) for own in item] for item in value.items()]}
    if isinstance(value, Partitioned):
        return {"network": encode(value.join(), tensors)}
    if name := name_of(value):
        return {"object": name}
    has_fields = dataclasses.is_dataclass(value) or hasattr(value, "_fields")
    if not (has_fields and (name := name_of(type(value)))):
        what = f"The class {type(value).__name__}" if has_fields else repr(value)
        raise TypeError(
            f"{what} cannot be saved. If it is a class, a function or an optimiser of your own, "
            "pass it to jaxlearn.register. If it is a label or a category, make it text. If it is "
            "the result of a search, save its model."
        )
    value = value.blanked() if isinstance(value, Expansion) else value
    fields = {own: encode(getattr(value, own), tensors) for own in _field_names(type(value))}
    return {"class": name, "fields": fields}


def _instance(kind: Any, fields: dict[str, Any]) -> Any:
    """As JAX rebuilds a PyTree: no constructor runs, so a batch loads too."""
    if set(fields) != set(_field_names(kind)):
        raise ValueError(f"its {kind.__name__} has other fields than that class has here")
    if issubclass(kind, tuple):
        return tuple.__new__(kind, (fields[name] for name in _field_names(kind)))
    instance = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance


def decode(node: Any, tensors: Tensors) -> Any:
    """Undo `encode`."""
    match node:
        case None | bool() | int() | float() | str():
            return node
        case {"jax": _} | {"numpy": _}:
            return arrays.restore(node, tensors)
        case {"list": items}:
            return [decode(own, tensors) for own in items]
        case {"tuple": items}:
            return tuple(decode(own, tensors) for own in items)
        case {"dict": items}:
            return {decode(key, tensors): decode(value, tensors) for key, value in items}
        case {"network": inner}:
            return as_partitioned(decode(inner, tensors))
        case {"object": name}:
            return named(name)
        case {"class": name, "fields": fields}:
            return _instance(
                named(name), {key: decode(own, tensors) for key, own in fields.items()}
            )
    ((tag, text),) = node.items()
    return _AS_TEXT[tag][2](text)
