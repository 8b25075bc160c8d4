"""Scores of a model on held-out rows, by name. Higher is better."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn import metrics
from jaxlearn.core.clusterer import ClusterModel
from jaxlearn.core.data import Data
from jaxlearn.core.labels import Labels
from jaxlearn.core.model import DensityModel, RegressorModel
from jaxlearn.core.module import require_choice

# The name of each score in a result, and the name or the function that computes it.
Scoring = tuple[tuple[str, Any], ...]

_AVERAGED = {
    "precision": metrics.precision_score,
    "recall": metrics.recall_score,
    "f1": metrics.f1_score,
}
_OF_LABELS: dict[str, Callable[..., Array]] = {
    "accuracy": lambda *both, labels, **rest: metrics.accuracy_score(*both, **rest),
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "matthews_corrcoef": metrics.matthews_corrcoef,
    **_AVERAGED,
    **{
        f"{name}_{average}": partial(metric, average=average)
        for name, metric in _AVERAGED.items()
        for average in ("macro", "micro", "weighted")
    },
}
_OF_PROBABILITIES = {"neg_log_loss": metrics.log_loss, "neg_brier_score": metrics.brier_score_loss}
_OF_VALUES = {
    "r2": metrics.r2_score,
    "neg_mean_squared_error": metrics.mean_squared_error,
    "neg_root_mean_squared_error": metrics.root_mean_squared_error,
    "neg_mean_absolute_error": metrics.mean_absolute_error,
}
NAMES = (
    *_OF_LABELS,
    "roc_auc",
    *_OF_PROBABILITIES,
    *_OF_VALUES,
    "log_likelihood",
    "neg_inertia",
    "adjusted_rand_score",
)


def as_scoring(scoring: Any) -> Scoring:
    """The hashable form of one score, a list of names, or a dict."""
    if scoring is None or isinstance(scoring, str) or callable(scoring):
        scoring = {"score": scoring}
    named = scoring if isinstance(scoring, Mapping) else {name: name for name in scoring}
    for own in named.values():
        if own is not None and not callable(own):
            require_choice("scoring", own, NAMES)
    return tuple(named.items())


def _suitable(model: Any, data: Data) -> tuple[str, ...]:
    """The names that can score `model`, with the default first."""
    clusters = isinstance(model._last, ClusterModel)
    against_truth = ("adjusted_rand_score",) if clusters and data.y is not None else ()
    if isinstance(model._last, DensityModel):
        return ("log_likelihood", *against_truth)
    if clusters:
        return ("neg_inertia", *against_truth) if hasattr(model._last, "_losses") else against_truth
    if isinstance(model._last, RegressorModel):
        return tuple(_OF_VALUES)
    if not hasattr(model._last, "_class_scores"):
        return ()
    names = [name for name in _OF_LABELS if name not in _AVERAGED or data.n_classes == 2]
    return (
        *names,
        "roc_auc",
        *(_OF_PROBABILITIES if hasattr(model._last, "_predict_proba") else ()),
    )


def in_users_terms(model: Any, data: Data, labels: Labels | None) -> tuple[Any, Any]:
    """The model and y as a user's function meets them: with labels if JAX can hold those."""
    if labels is None:
        return model, data.y
    labels = labels if labels.traceable else Labels.of(range(data.n_classes))
    return model._named(None, None, labels), labels.decode(data.y)


def score(scoring: Any, model: Any, data: Data, labels: Labels | None) -> Array:
    """One score of `model` on the screened `data`. A model that failed gets NaN."""
    X, y, weight = data.X, data.y, data.weight
    spoiler = jnp.where(model.info.failed, jnp.nan, 1).astype(X.dtype)
    if callable(scoring):
        model, y = in_users_terms(model, data, labels)
        return spoiler * jnp.reshape(scoring(model, X, y, weight), ())
    suitable = _suitable(model, data)
    name = scoring or next(iter(suitable), None)
    if name not in suitable:
        choices = f"one of {', '.join(suitable)}, or " * bool(suitable)
        raise ValueError(
            f"scoring={scoring!r} does not suit {type(model._last).__name__} here. Give {choices}"
            "a function(model, X, y, weight)."
        )
    options = {"sample_weight": weight, "labels": data.n_classes}
    if name in ("log_likelihood", "neg_inertia"):
        values = model._score_samples(X) if name == "log_likelihood" else model._losses(X)
        value = jnp.sum(jnp.where(weight > 0, values, 0) * weight) / weight.sum()
    elif name == "adjusted_rand_score":
        value = metrics.adjusted_rand_score(y, model._predict(X), sample_weight=weight)
    elif name in _OF_VALUES:
        value = _OF_VALUES[name](y, model._predict(X), sample_weight=weight)
    elif name in _OF_PROBABILITIES:
        value = _OF_PROBABILITIES[name](y, model._predict_proba(X), **options)
    elif name == "roc_auc":
        value = metrics.roc_auc_score(y, model._class_scores(X), **options)
    else:
        if name in _AVERAGED:  # The class called 1, as in scikit-learn, or else the second.
            options["pos_label"] = int(labels is None or labels.values[0] != 1)
        value = _OF_LABELS[name](y, model._predict_index(X), **options)
    return spoiler * (-value if name.startswith("neg_") else value)
