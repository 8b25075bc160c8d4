"""Cross-validate every combination of some settings."""

import dataclasses
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np

from jaxlearn.core.host import count_lanes, progress_bar, threads
from jaxlearn.core.keys import Key
from jaxlearn.core.learner import Call, Learner, explain
from jaxlearn.core.module import is_traced, require_count
from jaxlearn.core.status import is_failure
from jaxlearn.selection.cross_validation import UNDEFINED_SCORE, compact, require_learner, run_folds
from jaxlearn.selection.paths import UnknownSettingError, with_settings
from jaxlearn.selection.scoring import as_scoring
from jaxlearn.selection.splits import make_folds

# On an accelerator a batch holds about this many kernel values: a gigabyte.
_BATCH_ELEMENTS = 1 << 28


class FitFailedWarning(UserWarning):
    """Some candidates of a search failed."""


@dataclasses.dataclass(frozen=True, repr=False)
class GridResult:
    """What `grid_search` found.

    Attributes:
        best: The learner with the best mean score; of equals, the first.
        model: Its model of all the rows.
        best_index: Its place among the `candidates`.
        candidates: The settings of each candidate, with the grid's last name varying fastest.
        fold_scores: A row for each candidate, of NaN if it failed.
        converged: Whether all the fits of each candidate reached their tolerance.
        failures: The cause for each candidate that failed, by its place.
    """

    best: Any
    model: Any
    best_index: int
    candidates: list[dict[str, Any]]
    fold_scores: np.ndarray
    converged: np.ndarray
    failures: dict[int, str]

    @property
    def scores(self) -> np.ndarray:
        """The mean score of each candidate."""
        return self.fold_scores.mean(axis=1)

    @property
    def best_params(self) -> dict[str, Any]:
        """The settings of the best candidate."""
        return self.candidates[self.best_index]

    @property
    def best_score(self) -> float:
        """Its mean score."""
        return float(self.scores[self.best_index])

    def __repr__(self) -> str:
        return (
            f"GridResult(best={self.best!r}, best_score={self.best_score:.4g}, "
            f"{len(self.candidates)} candidates, {len(self.failures)} failed)"
        )


def _candidates(grid: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    found = []
    for part in [grid] if isinstance(grid, Mapping) else grid:
        lists = [np.asarray(own) if isinstance(own, jax.Array) else own for own in part.values()]
        for name, values in zip(part, lists, strict=True):
            listed = isinstance(values, Sequence) or np.ndim(values) > 0
            if isinstance(values, str) or not listed or len(values) == 0:
                raise ValueError(f"The grid must give a list of values for {name!r}.")
        lists = [own.tolist() if isinstance(own, np.ndarray) else own for own in lists]
        found += [dict(zip(part, values, strict=True)) for values in itertools.product(*lists)]
    if not found:
        raise ValueError("The grid is empty.")
    return found


def _batches(calls: dict[int, Call], size: int) -> Iterator[list[int]]:
    """Runs of candidates that differ only in the values of their leaves."""
    groups: dict[Any, list[int]] = {}
    for place, call in calls.items():
        leaves, structure = jax.tree.flatten(call.learner)
        groups.setdefault((structure, *map(np.shape, leaves), id(call.data)), []).append(place)
    for group in groups.values():
        width = -(-len(group) // -(-len(group) // size))
        for start in range(0, len(group), width):  # A short batch is padded, and compiles no more.
            yield [group[min(start + place, len(group) - 1)] for place in range(width)]


@jax.jit(static_argnames=("scoring", "labels"))
def _run_batch(learners: Learner, *shared: Any, scoring: Any, labels: Any) -> dict[str, Any]:
    return jax.vmap(lambda learner: run_folds(learner, *shared, scoring, labels))(learners)


def _cause(status: np.ndarray, scores: np.ndarray, call: Call) -> str | None:
    try:
        if is_failure(status.max()):
            explain(status.max(), call, stacklevel=1)
    except ValueError as error:
        return str(error)
    return UNDEFINED_SCORE if np.isnan(scores).any() else None


def _read_candidates(
    learner: Learner, candidates: list[dict[str, Any]], *inputs: Any
) -> tuple[dict[int, Call], dict[int, str]]:
    """The call of each candidate, or why there is none. Equal data is held once."""
    calls, failures = {}, {}
    shared: dict[Any, Any] = {}
    for place, settings in enumerate(candidates):
        try:
            call = with_settings(learner, settings)._call(*inputs)
        except UnknownSettingError:
            raise
        except ValueError as error:
            failures[place] = str(error)
        else:
            form = (call.schema, jax.tree.structure(call.data))
            calls[place] = call._replace(data=shared.setdefault(form, call.data))
    return calls, failures


def _summary(candidates: list[dict[str, Any]], failures: dict[int, str]) -> str:
    first = min(failures)
    count = f"{len(failures)} of {len(candidates)} candidates failed"
    return f"{count}. The first is {candidates[first]}: {failures[first]}"


def grid_search(
    learner: Learner,
    grid: Mapping[str, Any] | Sequence[Mapping[str, Any]],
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
    batch_size: int | None = None,
    progress: bool = False,
) -> GridResult:
    """Cross-validate each combination of settings on the same folds, and refit the best.

    Candidates that differ in continuous settings share one compiled program; each combination of
    static ones has its own. A candidate that fails on any fold gets NaN and a `FitFailedWarning`,
    and it is an error if all do. The other arguments are those of `cross_validate`.

    Args:
        learner: Any learner or pipeline.
        grid: A list of values for each dotted name, or several such dicts.
        X: The rows.
        y: Labels or targets.
        batch_size: How many candidates run as one ``vmap``. By default an accelerator takes a
            gigabyte's worth, and a CPU one on each core.
        progress: Show a bar. It needs tqdm.

    Example:
        >>> X = jax.random.normal(jax.random.key(0), (20, 1))
        >>> grid = {"C": [0.001, 10.0], "kernel.gamma": [1.0]}
        >>> jl.grid_search(jl.SVC(), grid, X, X[:, 0] ** 2 > 1, cv=2).best_params
        {'C': 10.0, 'kernel.gamma': 1.0}
    """
    require_learner(learner)
    if is_traced(learner, grid, X, y, sample_weight, key):
        raise ValueError("grid_search runs on the host. Under a trace, vmap cross_validate.")
    candidates, ((_, own_scoring), *others) = _candidates(grid), as_scoring(scoring)
    if others:
        raise ValueError("grid_search needs one score to choose by.")
    calls, failures = _read_candidates(learner, candidates, X, y, sample_weight)
    if not calls:
        raise ValueError(_summary(candidates, failures))
    data = next(iter(calls.values())).data
    folds = make_folds(data, cv, stratify=stratify, groups=groups, repeats=repeats, key=key)
    forms = {(id(own.data), own.learner._is_precomputed): own for own in calls.values()}
    folds, parts = jax.device_put(
        (folds, {form: compact(own, folds) for form, own in forms.items()})
    )
    on_cpu = all(device.platform == "cpu" for device in folds.rows.devices())
    if batch_size is None:
        batch_size = 1 if on_cpu else max(1, _BATCH_ELEMENTS // min(len(data.X), 8192) ** 2)
    require_count("batch_size", batch_size)

    def run(batch: list[int]) -> Any:
        call = calls[batch[0]]
        static = {"scoring": (("score", own_scoring),), "labels": call.schema.labels}
        own_parts = parts[id(call.data), call.learner._is_precomputed]
        try:
            if len(batch) == 1:
                result = run_folds(call.learner, call.data, folds, own_parts, key, **static)
            else:
                stacked = jax.tree.map(lambda *own: np.stack(own), *(calls[i][0] for i in batch))
                result = _run_batch(stacked, call.data, folds, own_parts, key, **static)
        except ValueError as error:
            return str(error)
        return [np.reshape(result[name], (len(batch), -1)) for name in ("status", "test_score")]

    scores = np.full((len(candidates), len(folds.rows)), np.nan)
    converged, batches = np.zeros(len(candidates), bool), list(_batches(calls, batch_size))
    with (
        progress_bar("grid_search" if progress else None, len(calls)) as bar,
        threads(count_lanes(folds.rows)) as submit,
    ):
        outcomes = map(Future.result, [submit(run, batch) for batch in batches])
        for batch, outcome in zip(batches, outcomes, strict=True):
            if isinstance(outcome, str):
                failures |= dict.fromkeys(batch, outcome)
                continue
            for place, status, own in zip(batch, *outcome, strict=True):
                if cause := _cause(status, own, calls[place]):
                    failures[place] = cause
                else:
                    scores[place], converged[place] = own, not status.any()
            if bar is not None:
                bar.update(len(set(batch)))
    if len(failures) == len(candidates):
        raise ValueError(_summary(candidates, failures))
    if failures:
        warnings.warn(_summary(candidates, failures), FitFailedWarning, stacklevel=2)
    winner = int(np.nanargmax(scores.mean(axis=1)))
    best = with_settings(learner, candidates[winner])
    model = best.fit(X, y, sample_weight=sample_weight, key=key)
    return GridResult(
        best, model, winner, candidates, scores, converged, dict(sorted(failures.items()))
    )
