"""Cross-validate every combination of some settings."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import jax
import numpy as np

from jaxlearn.core.host import progress_bar
from jaxlearn.core.keys import Key
from jaxlearn.core.learner import Call, Learner
from jaxlearn.core.module import is_traced
from jaxlearn.core.sharding import on_any_mesh
from jaxlearn.core.status import warn
from jaxlearn.selection.candidates import score_candidates
from jaxlearn.selection.cross_validation import require_learner, scored_call
from jaxlearn.selection.paths import UnknownSettingError, with_settings
from jaxlearn.selection.scoring import as_scoring
from jaxlearn.selection.splits import make_folds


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


def _read_candidates(
    learner: Learner, candidates: list[dict[str, Any]], *inputs: Any
) -> tuple[dict[int, Call], dict[int, str]]:
    """The call of each candidate, or why there is none. Equal data is held once."""
    calls, failures = {}, {}
    shared: dict[Any, Any] = {}
    for place, settings in enumerate(candidates):
        try:
            call = scored_call(with_settings(learner, settings), *inputs)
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


@on_any_mesh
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
    scores, converged = (
        np.full((len(candidates), len(folds.rows)), np.nan),
        [False] * len(candidates),
    )
    outcomes = score_candidates(calls, folds, key, own_scoring, batch_size)
    with progress_bar("grid_search" if progress else None, len(calls)) as bar, closing(outcomes):
        for place, outcome in outcomes:
            if isinstance(outcome, str):
                failures[place] = outcome
            else:
                scores[place], converged[place] = outcome
            if bar is not None:
                bar.update()
    if len(failures) == len(candidates):
        raise ValueError(_summary(candidates, failures))
    if failures:
        warn(_summary(candidates, failures), FitFailedWarning)
    winner = int(np.nanargmax(scores.mean(axis=1)))
    best = with_settings(learner, candidates[winner])
    model = best.fit(X, y, sample_weight=sample_weight, key=key)
    failures = dict(sorted(failures.items()))
    return GridResult(best, model, winner, candidates, scores, np.array(converged), failures)
