"""Fit on each fold's training rows, and score on the rest."""

from typing import Any

import jax
import numpy as np

from jaxlearn.compose.pipeline import last_step
from jaxlearn.core.batching import map_members
from jaxlearn.core.blocks import take
from jaxlearn.core.clusterer import Clusterer
from jaxlearn.core.data import Data
from jaxlearn.core.host import in_turns, joined, lanes
from jaxlearn.core.in_parts import goes_in_turns
from jaxlearn.core.inputs import as_targets
from jaxlearn.core.keys import Key, split_key, subkey
from jaxlearn.core.labels import Labels, is_missing
from jaxlearn.core.learner import Call, Learner, explain, fit_traced
from jaxlearn.core.module import is_traced
from jaxlearn.core.sharding import on_any_mesh
from jaxlearn.core.status import first_failure, is_failure
from jaxlearn.metrics.inputs import groups_of, rows_of
from jaxlearn.selection.scoring import Scoring, as_scoring, score
from jaxlearn.selection.splits import Folds, make_folds


def require_learner(learner: Any) -> None:
    """Raise for a model, a class or anything else in place of a learner."""
    if not isinstance(learner, Learner):
        raise ValueError(f"learner must be an unfitted learner, such as SVC(); got {learner!r}.")


def scored_call(learner: Learner, X: Any, y: Any, sample_weight: Any) -> Call:
    """The call of a fit. A clusterer ignores `y`, but its scores may need it."""
    call = learner._call(X, y, sample_weight)
    if y is None or call.data.y is not None or not isinstance(last_step(learner), Clusterer):
        return call
    y = rows_of(y, "y")
    if not is_traced(y) and (y.dtype.kind not in "biuf" or np.abs(y).max() > 1 << 24):
        y = np.where(is_missing(y), np.nan, groups_of(y)[0])
    return call._replace(data=call.data.replace(y=as_targets(y, call.data.X)))


def training_rows(data: Data, fold: Folds) -> Data:
    """All the rows, with weight only on those that one fold trains on."""
    return data.replace(weight=data.weight * fold.train)


def compact(call: Call, folds: Folds) -> Data | None:
    """Each fold's training data without the other rows, and with row numbers in place of X.

    Fits then work in smaller arrays. It is None where the sizes are unknown or rows are columns.
    """
    data = call.data
    if is_traced(folds, data.y) or call.learner._is_precomputed:
        return None
    _, rows, kept = Folds.of(None, np.asarray(folds.train), len(data.X))
    if not rows.size:
        return None
    parts = [Data(own, None, mask) for own, mask in zip(rows, kept, strict=True)]
    if data.n_classes:
        parts = [own.labelled(data.y[own.X], data.n_classes) for own in parts]
        size = max(own.pair_size for own in parts)
        parts = [own.replace(pair_size=size) for own in parts]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *parts)


def _filled(part: Data, data: Data) -> Data:
    X, y, weight = take((data.X, data.y, data.weight), part.X)
    return part.replace(X=X, y=y, weight=weight * part.weight, n_categories=data.n_categories)


def held_out_rows(data: Data, fold: Folds) -> Data:
    """The rows that one fold scores, and padding of weight 0."""
    X, y, weight = take((data.X, data.y, data.weight), fold.rows)
    return Data(X, y, weight * fold.held, n_classes=data.n_classes)


@jax.jit(static_argnames=("scoring", "labels", "with_train", "with_models"))
def run_folds(
    learner: Learner,
    data: Data,
    folds: Folds,
    parts: Data | None,
    key: Key,
    scoring: Scoring,
    labels: Labels | None,
    with_train: bool = False,
    with_models: bool = False,
    only: Any = None,
) -> dict[str, Any]:
    """The result of `cross_validate`, or that of `only` one fold. Memory is that of one fit."""
    data, fault = learner._screen(data)
    data = data.replace(weight=data.weight * ~is_failure(fault))

    @jax.checkpoint
    def run(item: tuple[Folds, Key, Data | None]) -> dict[str, Any]:
        training = training_rows(data, item[0]) if item[2] is None else _filled(item[2], data)
        model = fit_traced(learner, training, item[1])
        status = first_failure(fault, model.info.status)
        model = model.replace(info=model.info.replace(status=status))
        scored = {"test": held_out_rows(data, item[0])} | (
            {"train": training} if with_train else {}
        )
        scores = {
            f"{part}_{name}": score(own, model, rows, labels)
            for part, rows in scored.items()
            for name, own in scoring
        }
        return scores | {"status": status} | ({"models": model} if with_models else {})

    items = folds, split_key(subkey(key, 1), len(folds.rows)), parts
    return (
        map_members(run, items) if only is None else run(jax.tree.map(lambda own: own[only], items))
    )


def _explain_folds(status: Any, call: Call) -> None:
    """Raise or warn for the gravest status among concrete folds."""
    status = np.asarray(status)
    try:
        explain(status.max(), call)
    except ValueError as error:
        if (status == status.max()).all():
            raise
        raise ValueError(f"On the training rows of fold {status.argmax()}: {error}") from None


UNDEFINED_SCORE = (
    "The score of a fold is not a number. Its held-out rows may have no weight, lack a class "
    "that the score needs, or be too few for R². Use fewer folds, or another scoring."
)


@on_any_mesh
def cross_validate(
    learner: Learner,
    X: Any,
    y: Any = None,
    *,
    cv: Any = 5,
    stratify: bool | None = None,
    groups: Any = None,
    repeats: int = 1,
    scoring: Any = None,
    sample_weight: Any = None,
    key: Key = None,
    return_train_score: bool = False,
    return_models: bool = False,
    progress: bool = False,
) -> dict[str, Any]:
    """Score `learner` on rows that it was not fitted on.

    It passes through ``jit``, ``vmap`` and ``grad``, where a fold that fails scores NaN.

    Args:
        learner: Any learner or pipeline.
        X: The rows.
        y: Labels or targets.
        cv: The number of folds, a scikit-learn splitter, or ``(train, test)`` pairs of row numbers.
        stratify: Whether each fold gets its share of each class. By default it does.
        groups: A group for each row. No group is both trained on and scored.
        repeats: How many times to deal the folds anew.
        scoring: A name such as "f1_macro", or ``function(model, X, y, weight)`` for which higher
            is better, or a list or dict of those. The default is accuracy, R², the mean log
            likelihood of a density, or minus the mean inertia of centres. A function must respect
            `weight`, which is 0 on padding, and gets class indices for labels that JAX cannot hold.
        sample_weight: The rows' weights, in the fits and the scores.
        key: Shuffles the rows, and seeds a random learner. Without it, folds are runs of rows.
        return_train_score: Whether to score the training rows too.
        return_models: Whether to keep the folds' models, as a batch.
        progress: Show a bar in a plain call. It needs tqdm.

    Returns:
        A dict with an entry for each fold in "test_score" (or "test_<name>") and "status", and
        if asked in "train_score" and "models".

    Example:
        >>> X, y = jnp.arange(20.0)[:, None], [0] * 10 + [1] * 10
        >>> result = jl.cross_validate(jl.SVC(), X, y, cv=2, key=jax.random.key(1))
        >>> print(result["test_score"] > 0.6)
        [ True  True]
    """
    require_learner(learner)
    call = scored_call(learner, X, y, sample_weight)
    folds = make_folds(call.data, cv, stratify=stratify, groups=groups, repeats=repeats, key=key)
    schema, options = call.schema, (return_train_score, return_models)
    parts = None if return_models else compact(call, folds)  # Models number the rows of X.
    inputs, scores = (*call[:2], folds, parts, key), as_scoring(scoring)

    def job(learner: Learner, data: Data, folds: Folds, parts: Any, key: Key, only: Any) -> Any:
        return run_folds(learner, data, folds, parts, key, scores, schema.labels, *options, only)

    if goes_in_turns(*call[:2], key, progress):
        title, count = "cross_validate" if progress else None, len(folds.rows)
        result = joined(in_turns(job, lanes(inputs, count), count, title))
    else:
        result = job(*inputs, None)
    if not is_traced(result):
        _explain_folds(result["status"], call)
        if any(np.isnan(own).any() for name, own in result.items() if name != "models"):
            raise ValueError(UNDEFINED_SCORE)
    if return_models:
        result["models"] = result["models"]._named(schema.names, schema.coding, schema.labels)
    return result
