"""How a fit ended: codes that survive a trace, and their messages in a plain call."""

import enum
import inspect
import itertools
import traceback
import warnings
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.module import Module


class Status(enum.IntEnum):
    """The values of ``model.info.status``. From `NOT_SEPARABLE` on, there is no usable model."""

    CONVERGED = 0
    EMPTY_CLUSTER = 1
    COLLAPSED = 2
    IMPRECISE = 3
    MAX_ITER = 4
    RUNNING = 5
    NOT_SEPARABLE = 6
    SINGULAR = 7
    THIN_VERSION_SPACE = 8
    EMPTY_VERSION_SPACE = 9
    NO_INVERSE = 10
    INDEFINITE = 11
    INFEASIBLE = 12
    TOO_WEAK = 13
    OVERFLOW = 14
    DIVERGED = 15
    FAR_FROM_ORIGIN = 16
    FEW_ROWS = 17
    ONE_CLASS = 18
    BAD_PRECISIONS = 19
    BAD_SETTING = 20
    BAD_LABEL = 21
    BAD_TARGET = 22
    BAD_CATEGORY = 23
    NEGATIVE_X = 24
    BAD_DISTANCES = 25
    ASYMMETRIC = 26
    INFINITY_IN_X = 27
    NAN_IN_X = 28
    NO_WEIGHT = 29
    BAD_WEIGHT = 30

    @property
    def message(self) -> str:
        """The cause and the remedy."""
        return _MESSAGES[self]


_FLOAT64 = "enable float64 with jax.config.update('jax_enable_x64', True)"
_MESSAGES = {
    Status.CONVERGED: "The fit converged.",
    Status.EMPTY_CLUSTER: (
        "Some clusters are empty, as when X has fewer distinct rows than there are clusters. Ask "
        "for fewer."
    ),
    Status.COLLAPSED: (
        "A component collapsed onto one point or lost all its rows, and only reg_covar bounds its "
        "density. model.collapsed shows which. Use fewer components, or more restarts (n_init)."
    ),
    Status.IMPRECISE: (
        "The fit did not converge to full precision: its coefficients are so large that they "
        f"cancel. Standardise X, regularise more (a lower C or a larger ridge), or "
        f"{_FLOAT64}."
    ),
    Status.MAX_ITER: (
        "The fit did not converge within its cap on iterations. Raise max_iter, standardise X, or "
        "regularise more (for a kernel machine, a lower C or a larger ridge)."
    ),
    Status.RUNNING: "The fit has steps left to take.",
    Status.NOT_SEPARABLE: (
        "The data is not separable with this kernel at this precision, so a hard margin has no "
        f"solution. Use a finite C. For a very thin margin, {_FLOAT64}."
    ),
    Status.SINGULAR: (
        "The linear system or a covariance is singular at this precision. Standardise X, use a "
        f"larger ridge (a higher alpha or reg_covar, or a lower C), or {_FLOAT64}."
    ),
    Status.EMPTY_VERSION_SPACE: (
        "The version space is empty at this precision: the data is not separable with this kernel. "
        "Soften the margin with a positive or larger ridge, or for SparseSVM a finite C."
    ),
    Status.THIN_VERSION_SPACE: (
        "The version space is too thin for this method to stay inside it at this precision. "
        f"Standardise X, use a larger ridge, or {_FLOAT64}."
    ),
    Status.NO_INVERSE: (
        "The kernel matrix is singular at float64 precision, or indefinite, and this method must "
        "factor it. Use a positive or larger ridge. If the kernel passes check_mercer, "
        "AnalyticCenterMachine works without one."
    ),
    Status.INDEFINITE: (
        "The kernel matrix is not positive semi-definite, so there is no version space. Use a "
        "kernel that passes check_mercer, or a ridge that outweighs its negative eigenvalues."
    ),
    Status.INFEASIBLE: "The problem is infeasible: no coefficients meet its bounds and its total.",
    Status.TOO_WEAK: (
        "The first learner is no better than chance on these rows, so there is nothing to boost. "
        "Use a stronger one, such as a deeper tree."
    ),
    Status.OVERFLOW: (
        "The fit overflowed or gave NaN. Rescale X, y and the weights to units near 1, check any "
        f"kernel or rate, or if it is off, {_FLOAT64}."
    ),
    Status.DIVERGED: (
        "Training diverged: the loss became NaN, or ended far above its start. Lower "
        "learning_rate_init, or rescale X and y to units near 1."
    ),
    Status.FEW_ROWS: "There are fewer rows than n_neighbors. Lower that.",
    Status.BAD_CATEGORY: (
        "A column of categories holds a number that is negative, fractional, over 65,535, or under "
        "a trace not below min_categories. Use whole numbers from 0, text, or a category type."
    ),
    Status.NEGATIVE_X: (
        "X has a negative value, or for BernoulliNB without binarize, one over 1. For features "
        "that are not counts, use GaussianNB."
    ),
    Status.FAR_FROM_ORIGIN: (
        "X is too far from the origin for this kernel at this precision. Centre and rescale X, "
        f"or {_FLOAT64}."
    ),
    Status.ONE_CLASS: "y has only one class with positive weight; a classifier needs two or more.",
    Status.BAD_PRECISIONS: "precisions_init must be positive definite at this precision.",
    Status.BAD_SETTING: "A setting is outside its range.",
    Status.BAD_LABEL: "y has a label that is missing (NaN), infinite or not among `classes`.",
    Status.BAD_TARGET: "y contains NaN or infinity.",
    Status.BAD_DISTANCES: (
        "Distances must be symmetric, never negative, and 0 from a row to itself. Turn a "
        "similarity s into a distance first, as 1 - s does a cosine."
    ),
    Status.ASYMMETRIC: "A precomputed matrix must be symmetric, and X is not.",
    Status.INFINITY_IN_X: "X contains infinity, or a value too large for its float type.",
    Status.NAN_IN_X: "X contains NaN. Drop or impute the missing values.",
    Status.NO_WEIGHT: "There are no rows to fit: every sample_weight is zero.",
    Status.BAD_WEIGHT: "sample_weight has a negative, NaN or infinite weight, or an infinite sum.",
}


class ConvergenceWarning(UserWarning):
    """A plain call returned a model that did not reach its tolerance, or is degenerate."""


class Info(Module):
    """Diagnostics of a fit, as arrays.

    Attributes:
        status: A `Status` code.
        n_iter: Iterations taken, summed over sub-problems.
        history: For an iterative learner, its distance from convergence after each step, then
            NaN. The last entry keeps the latest value when there are more steps than entries.
    """

    status: Int[Array, "..."]
    n_iter: Int[Array, "..."]
    history: Float[Array, "... steps"] | None = None

    @property
    def converged(self) -> Bool[Array, "..."]:
        """Whether the fit reached its tolerance."""
        return self.status < Status.IMPRECISE.value

    @property
    def failed(self) -> Bool[Array, "..."]:
        """Whether there is no usable model."""
        return is_failure(self.status)


def is_failure(status: Any) -> Any:
    """Whether `status` leaves no usable model."""
    return status >= Status.NOT_SEPARABLE.value


def flag(status: Status, condition: Any = True) -> Int[Array, "..."]:
    """`status` where `condition` holds, and `CONVERGED` elsewhere."""
    return jnp.where(condition, jnp.int32(status.value), jnp.int32(Status.CONVERGED.value))


def worst(*statuses: Int[Array, "..."]) -> Int[Array, ""]:
    """The gravest status. The codes are ordered so that a cause outranks its effects."""
    return jnp.max(jnp.concatenate([jnp.ravel(status) for status in statuses]))


def first_failure(earlier: Int[Array, ""], later: Int[Array, ""]) -> Int[Array, ""]:
    """`earlier` if it is a failure, since `later` is then only its effect. Else the graver."""
    return jnp.where(is_failure(earlier), earlier, worst(earlier, later))


def warn(message: str, category: type[Warning]) -> None:
    """Warn from the first line outside this library and Equinox, which wraps its methods."""
    packages = (
        frame.f_globals.get("__package__") or ""
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    own = itertools.takewhile(lambda name: name.startswith(("jaxlearn", "equinox")), packages)
    warnings.warn(message, category, stacklevel=1 + len(list(own)))


def report(status: Int[Array, ""]) -> None:
    """Raise for a concrete failure, and warn of a fit that stopped short or is degenerate."""
    outcome = Status(int(status))
    if is_failure(outcome):
        raise ValueError(outcome.message)
    if outcome not in (Status.CONVERGED, Status.RUNNING):
        warn(outcome.message, ConvergenceWarning)
