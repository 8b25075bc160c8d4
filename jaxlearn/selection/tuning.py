"""Gradient descent on a learner's settings, through its fit."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from jaxlearn.core.data import Data
from jaxlearn.core.driver import Iterate, Runs, run_in_chunks
from jaxlearn.core.host import threads
from jaxlearn.core.keys import Key
from jaxlearn.core.learner import Learner, explain
from jaxlearn.core.module import (
    Module,
    Setting,
    cast_floats,
    is_traced,
    require_choice,
    require_count,
    static,
)
from jaxlearn.core.settings import require_valid_settings, settings_are_valid
from jaxlearn.core.sharding import on_any_mesh
from jaxlearn.core.status import ConvergenceWarning, Status, flag, is_failure, warn, worst
from jaxlearn.selection.criteria import CRITERIA, Criterion
from jaxlearn.selection.cross_validation import require_learner
from jaxlearn.selection.held_out import HeldOutLoss
from jaxlearn.selection.offsets import (
    Offsets,
    chosen_leaves,
    moved,
    narrower,
    penalty,
    starts,
    with_a_width_per_feature,
)
from jaxlearn.selection.splits import make_folds
from jaxlearn.solvers.descent import Descent, Optimizer, Outcome

# Short memories, because the whole descent is a few dozen steps on an exact gradient.
_ADAM = functools.partial(optax.adam, b1=0.8, b2=0.9)
_EXPLORING_SHARE = 0.2


@dataclasses.dataclass(frozen=True, repr=False)
class TuneResult:
    """What `tune` found.

    Attributes:
        best: The learner at the step with the least penalised loss.
        model: Its model of all the rows.
        history: The loss at each step, from that of the start, through all the descents. A
            step that failed has NaN.
        best_step: The step of `best`.
        converged: Whether the descent stopped by itself, before `max_iter`.
    """

    best: Any
    model: Any
    history: np.ndarray
    best_step: int
    converged: bool

    @property
    def best_loss(self) -> float:
        """The loss of `best`. It is optimistic, because the settings were fitted to it."""
        return float(self.history[self.best_step])

    def __repr__(self) -> str:
        return (
            f"TuneResult(best={self.best!r}, loss {self.history[0]:.4g} to {self.best_loss:.4g} "
            f"in {len(self.history)} steps)"
        )


class _UsersLoss(Module):
    function: Callable[[Any], Array] = static()

    def first_carry(self, learner: Learner) -> None:
        return None

    def __call__(self, learner: Learner, carry: None) -> Outcome:
        loss = jnp.asarray(self.function(learner))
        if loss.size != 1:
            raise ValueError(f"The objective must return one number, not shape {loss.shape}.")
        return Outcome(loss.reshape(()), carry, flag(Status.CONVERGED))


class _Penalised(Module):
    """A `loss` of the learner, as the objective of its offsets."""

    learner: Learner
    loss: HeldOutLoss | Criterion | _UsersLoss
    strength: Setting
    relative: bool = static()

    def __call__(self, offsets: Offsets, carry: Any) -> tuple[Array, Outcome]:
        learner = moved(self.learner, offsets, self.relative)
        shown, carry, status = self.loss(learner, carry)
        shown = shown.astype(self.strength.dtype)
        status = worst(status, flag(Status.BAD_SETTING, ~settings_are_valid(learner)))
        prior = penalty(self.learner, offsets, self.relative)
        return shown + self.strength * prior, Outcome(shown, carry, status)


@jax.jit
def _resolve(learner: Learner, data: Data) -> tuple[Learner, Data, Array]:
    data, fault = learner._screen(data)
    return learner._resolve(data, None), data, fault  # Without a key, so each fold draws its own.


@jax.jit
def _begin(task: Any, offsets: Offsets) -> Runs:
    start = task.start(offsets, task.objective.loss.first_carry(task.objective.learner))
    return Runs.begin(jax.tree.map(lambda leaf: leaf[None], start), flag(Status.CONVERGED))


_moved = jax.jit(moved, static_argnames="relative")


def _descend(task: Any, offsets: Offsets, progress: bool, share: float = 1.0) -> Iterate:
    """The last iterate, on the host, of a descent with this `share` of the penalty."""
    strength = np.asarray(share * task.objective.strength, task.tol.dtype)
    task = jax.device_put(task.replace(objective=task.objective.replace(strength=strength)))
    end = run_in_chunks(task, _begin(task, offsets), "tune" if progress else None).now
    end = end._replace(values=end.values._replace(carry=None, optimizer_state=None))
    return jax.tree.map(lambda leaf: np.asarray(leaf)[0], end)


def _search(
    task: Descent, firsts: list[Offsets], explore: bool, progress: bool
) -> tuple[list, int]:
    """The descents, and which of them won.

    A wide kernel is nearly linear, and then no gradient shows which features matter through a
    curve. So many widths get a second try: narrower, and at first freer to part ways.
    """
    ends = [_descend(task, first, progress) for first in firsts]
    winner = int(np.argmin([end.distance for end in ends]))
    other = narrower(firsts[winner])
    if not explore or other is None or is_failure(ends[winner].status):
        return ends, winner
    ends.append(_descend(task, other, progress, _EXPLORING_SHARE))
    ends.append(_descend(task, ends[-1].values.best, progress))
    return ends, len(ends) - 1 if ends[-1].distance < ends[winner].distance else winner


@on_any_mesh
def tune(
    learner: Learner,
    X: Any,
    y: Any = None,
    *,
    params: str | Sequence[str] | None = None,
    per_feature: bool = False,
    objective: str | Callable[[Any], Array] = "cv",
    cv: Any = 5,
    stratify: bool | None = None,
    groups: Any = None,
    repeats: int = 1,
    sample_weight: Any = None,
    key: Key = None,
    optimizer: Optimizer | None = None,
    learning_rate: float = 0.2,
    shrinkage: float | None = None,
    explore: bool = True,
    max_iter: int = 200,
    tol: float = 1e-3,
    patience: int = 8,
    progress: bool = False,
) -> TuneResult:
    """Learn the continuous settings of `learner` by gradient descent through its fit.

    Defaults such as gamma's are resolved first. Positive settings move in log space, so 0 and
    infinity stay as they are. `cv`, `stratify`, `groups`, `repeats`, `sample_weight` and `key` are
    those of `cross_validate`.

    Args:
        learner: Any differentiable learner or pipeline.
        X: The rows.
        y: Labels or targets.
        params: Dotted names of what to tune, such as "kernel" or ``["C", "kernel.gamma"]``. The
            default is every trainable leaf, which leaves out tolerances and class weights.
        per_feature: Give each feature its own gamma.
        objective: "cv" for a smooth k-fold loss; "loo" for the same by leave-one-out, for `LSSVC`
            and `KernelRidge`; "alignment" of the kernel with y; "radius_margin" for an `SVC` with
            the squared hinge; or ``function(learner)`` that returns a loss.
        optimizer: An optax optimiser, or a function from `learning_rate` to one. The default is
            Adam, with the steps of signed leaves, such as a network's, in tenths of their size.
        learning_rate: The rate, unless `optimizer` has its own.
        shrinkage: How hard the entries of one leaf are held together, which guards against
            overfitting many widths. The default is 1, or 0 with your own objective.
        explore: With a gamma for each feature, descend again from narrower ones, and keep the
            better end. It triples the steps, and escapes a nearly linear local minimum.
        max_iter: The cap on the steps of one descent.
        tol: It stops when `patience` steps in a row lower the loss by less than this in all.
        patience: See `tol`.
        progress: Show a bar. It needs tqdm.

    Example:
        >>> X = jax.random.normal(jax.random.key(0), (100, 3))
        >>> result = jl.tune(jl.SVC(), X, X[:, 1] ** 2 > 0.5, per_feature=True)
        >>> int(result.best.kernel.gamma.argmax()), result.best_loss < result.history[0]
        (1, np.True_)
    """
    require_learner(learner)
    if is_traced(learner, X, y, sample_weight, key):
        raise ValueError("tune runs on the host. Under a trace, take jax.grad through fit.")
    require_count("max_iter", max_iter)
    require_count("patience", patience)
    shrinkage = float(not callable(objective)) if shrinkage is None else shrinkage
    if not (learning_rate > 0 and tol >= 0 and shrinkage >= 0):
        raise ValueError("learning_rate must be positive, and tol and shrinkage not negative.")
    learner = with_a_width_per_feature(learner) if per_feature else learner
    call = learner._call(X, y, sample_weight)
    require_valid_settings(learner)
    learner, data, fault = _resolve(cast_floats(learner, call.data.X.dtype), call.data)
    explain(fault, call)
    names = chosen_leaves(learner, [params] if isinstance(params, str) else params)

    own: Any = learner._call(X, y, sample_weight, call.schema).learner
    loss: Any
    if callable(objective):
        own, loss = learner, _UsersLoss(objective)
    elif objective == "cv":
        splitting = {"stratify": stratify, "groups": groups, "repeats": repeats, "key": key}
        loss = HeldOutLoss.of(own, data, make_folds(call.data, cv, **splitting), key)
    else:
        require_choice("objective", objective, ("cv", *CRITERIA))
        loss = Criterion.of(own, data, objective, key)
    strength = shrinkage / int(np.count_nonzero(call.data.weight))
    penalised = _Penalised(own, loss, strength, relative=optimizer is None)
    rule = (float(learning_rate), float(tol), np.int32(patience), optimizer or _ADAM, max_iter)
    task = cast_floats(Descent(penalised, *rule), data.X.dtype)

    with threads(1) as submit:
        if isinstance(loss, HeldOutLoss) and loss.whole:
            submit(own._run, call.data, key)  # A small fit, which compiles the refit meanwhile.
        ends, winner = _search(task, starts(own, names, data), explore, progress)
    end = ends[winner]
    if end.status == Status.MAX_ITER:
        message = f"tune reached max_iter={max_iter} before its loss settled."
        warn(message, ConvergenceWarning)
    if is_failure(end.status):
        learner.fit(X, y, sample_weight=sample_weight, key=key)  # It names the cause best.
        cause = Status(int(end.status)).message
        raise ValueError(f"The objective fails at the settings that tune starts from. {cause}")
    best = _moved(learner, end.values.best, penalised.relative)
    model = best.fit(X, y, sample_weight=sample_weight, key=key)
    histories = [own.values.history[: own.n_iter] for own in ends]
    best_step = sum(map(len, histories[:winner])) + int(end.values.best_step)
    converged = bool(end.status == Status.CONVERGED)
    return TuneResult(best, model, np.concatenate(histories), best_step, converged)
