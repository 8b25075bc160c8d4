"""A user's network as a field of a learner."""

from typing import Any

import equinox as eqx
import jax
from jaxtyping import PyTree

from jaxlearn.core.module import Module, static


class Partitioned(Module):
    """A callable PyTree, split so that only its `arrays` are leaves.

    An Equinox network holds functions and flags among its leaves, and ``jax.jit`` refuses those.
    """

    arrays: PyTree
    constants: tuple[Any, ...] = static()
    structure: Any = static()

    def join(self) -> Any:
        """The callable as the user gave it, with the current arrays."""
        return eqx.combine(self.arrays, jax.tree.unflatten(self.structure, self.constants))

    def __reduce__(self) -> tuple:
        # A copy of `structure` would hold copies of Equinox's sentinels.
        return as_partitioned, (self.join(),)

    def __repr__(self) -> str:
        return getattr(whole := self.join(), "__name__", f"{type(whole).__name__}(…)")


def as_partitioned(function: Any) -> Any:
    """The converter of such a field. None stays."""
    if isinstance(function, Partitioned | None):
        return function
    arrays, rest = eqx.partition(function, eqx.is_array)
    constants, structure = jax.tree.flatten(rest)
    return Partitioned(arrays, tuple(constants), structure)
