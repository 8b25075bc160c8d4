"""How a fit ended: codes that survive a trace, and their messages in a plain call."""

import enum
import warnings
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.module import Module


class Status(enum.IntEnum):
    """The values of ``model.info.status``. From `NOT_SEPARABLE` on, there is no usable model."""

    CONVERGED = 0
    IMPRECISE = 1
    MAX_ITER = 2
    RUNNING = 3
    NOT_SEPARABLE = 4
    SINGULAR = 5
    THIN_VERSION_SPACE = 6
    EMPTY_VERSION_SPACE = 7
    NO_INVERSE = 8
    INDEFINITE = 9
    INFEASIBLE = 10
    OVERFLOW = 11
    FAR_FROM_ORIGIN = 12
    ONE_CLASS = 13
    BAD_SETTING = 14
    BAD_LABEL = 15
    BAD_TARGET = 16
    ASYMMETRIC = 17
    INFINITY_IN_X = 18
    NAN_IN_X = 19
    NO_WEIGHT = 20
    BAD_WEIGHT = 21

    @property
    def message(self) -> str:
        """The cause and the remedy."""
        return _MESSAGES[self]


_FLOAT64 = "enable float64 with jax.config.update('jax_enable_x64', True)"
_MESSAGES = {
    Status.CONVERGED: "The fit converged.",
    Status.IMPRECISE: (
        "The fit did not converge to full precision: its coefficients are so large that they "
        f"cancel. Standardise X, regularise more (a lower C or a larger ridge), or "
        f"{_FLOAT64}."
    ),
    Status.MAX_ITER: (
        "The fit did not converge within its cap on iterations. Standardise X, regularise more "
        "(a lower C or a larger ridge), or raise max_iter."
    ),
    Status.RUNNING: "The fit has steps left to take.",
    Status.NOT_SEPARABLE: (
        "The data is not separable with this kernel at this precision, so a hard margin has no "
        f"solution. Use a finite C. For a very thin margin, {_FLOAT64}."
    ),
    Status.SINGULAR: (
        "The linear system is singular at this precision. Standardise X, use a larger ridge (a "
        f"higher alpha or a lower C), or {_FLOAT64}."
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
    Status.OVERFLOW: (
        "The fit overflowed or gave NaN. Check the kernel, rescale X to units near 1, or "
        f"{_FLOAT64}."
    ),
    Status.FAR_FROM_ORIGIN: (
        "X is too far from the origin for this kernel at this precision. Centre and rescale X, "
        f"or {_FLOAT64}."
    ),
    Status.ONE_CLASS: "y has only one class with positive weight; a classifier needs two or more.",
    Status.BAD_SETTING: "A setting is outside its range.",
    Status.BAD_LABEL: "y has a label that is missing (NaN), infinite or not among `classes`.",
    Status.BAD_TARGET: "y contains NaN or infinity.",
    Status.ASYMMETRIC: "A precomputed kernel matrix must be symmetric, and X is not.",
    Status.INFINITY_IN_X: "X contains infinity, or a value too large for its float type.",
    Status.NAN_IN_X: "X contains NaN. Drop or impute the missing values.",
    Status.NO_WEIGHT: "There are no rows to fit: every sample_weight is zero.",
    Status.BAD_WEIGHT: "sample_weight has a negative, NaN or infinite weight.",
}


class ConvergenceWarning(UserWarning):
    """A plain call returned a model that did not reach its tolerance."""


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
        return self.status == Status.CONVERGED.value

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


def report(status: Int[Array, ""], stacklevel: int) -> None:
    """Raise for a concrete failure, and warn of a fit that stopped short."""
    outcome = Status(int(status))
    if is_failure(outcome):
        raise ValueError(outcome.message)
    if outcome in (Status.IMPRECISE, Status.MAX_ITER):
        warnings.warn(outcome.message, ConvergenceWarning, stacklevel=stacklevel + 1)
