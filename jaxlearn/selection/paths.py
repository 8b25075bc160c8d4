"""Settings by dotted name, such as "kernel.gamma", or "svc.C" in a pipeline."""

from collections.abc import Mapping
from typing import Any

from jaxlearn.compose.pipeline import Pipeline
from jaxlearn.core.module import Module, public_fields
from jaxlearn.core.partitioned import Partitioned


class UnknownSettingError(ValueError):
    """A dotted name leads nowhere."""


def _step_names(pipeline: Pipeline) -> dict[str, int]:
    kinds = [type(step).__name__.lower() for step in pipeline.steps]
    named = {kind: place for place, kind in enumerate(kinds) if kinds.count(kind) == 1}
    return named | {str(place): place for place in range(len(kinds))}


def _fields(node: Any) -> Mapping[str, str | int]:
    if isinstance(node, Pipeline):
        return _step_names(node)
    return {own: own for own in public_fields(node)} if isinstance(node, Module) else {}


def _field(node: Any, name: str, path: str) -> str | int:
    """The field, or the place in a pipeline, that one part of `path` names."""
    known = _fields(node)
    if name not in known:
        deeper = [own for own in all_settings(node) if own.endswith(f".{name}")]
        raise UnknownSettingError(
            f"{path!r} is no setting: {type(node).__name__} has no {name!r}, only "
            f"{deeper or list(known)}."
        )
    return known[name]


def _child(node: Any, field: str | int) -> Any:
    return node[field] if isinstance(field, int) else getattr(node, public_fields(node)[field].name)


def get_setting(learner: Any, path: str) -> Any:
    """What `path` names."""
    for name in path.split("."):
        learner = _child(learner, _field(learner, name, path))
    return learner


def with_settings(node: Any, settings: Mapping[str, Any], above: str = "") -> Any:
    """A copy with each dotted name set. A new "kernel" is in place before "kernel.gamma" is set."""
    grouped: dict[str | int, dict[str, Any]] = {}
    written: dict[str | int, str] = {}
    for path, value in settings.items():
        name, _, rest = path.partition(".")
        grouped.setdefault(field := _field(node, name, above + path), {})[rest] = value
        written[field] = name
    changes: dict[Any, Any] = {}
    for field, own in grouped.items():
        child = own.pop("") if "" in own else _child(node, field)
        changes[field] = with_settings(child, own, f"{above}{written[field]}.") if own else child
    if isinstance(node, Pipeline):
        return node.replace(steps=[changes.get(*step) for step in enumerate(node.steps)])
    return node.replace(**changes)


def all_settings(node: Any) -> dict[str, Any]:
    """Every dotted name, and what it names."""
    settings = {}
    for name, field in _fields(node).items():
        settings[name] = child = _child(node, field)
        if isinstance(child, Module) and not isinstance(child, Partitioned):
            settings |= {f"{name}.{path}": own for path, own in all_settings(child).items()}
    return settings
