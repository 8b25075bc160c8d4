"""Fits of many members, which a plain call runs one member at a time."""

from typing import Any

import jax
from jaxtyping import Array, Int

from jaxlearn.core.data import Data
from jaxlearn.core.host import is_spreading
from jaxlearn.core.keys import Key
from jaxlearn.core.learner import Fitted, Learner, run
from jaxlearn.core.module import (
    is_plain_call,
)
from jaxlearn.core.sharding import mesh_of, on_any_mesh


class LongLearner(Learner[Fitted]):
    """A learner of many members, whose plain fit goes one member at a time."""

    @on_any_mesh
    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        key: Key = None,
        progress: bool = False,
    ) -> Fitted:
        """As any ``fit``. With `progress`, a plain call shows a bar, which needs tqdm."""
        return run(self._call(X, y, sample_weight), key, None, progress)


@jax.jit
def admit(learner: Learner, data: Data, key: Key) -> tuple[Any, Data, Int[Array, ""]]:
    """The resolved learner, the screened data, and the status of both."""
    return learner._admit(data, key)


def goes_in_turns(learner: Learner, data: Data, key: Key, progress: bool) -> bool:
    """Whether a fit of many parts is a plain call that is watched, or too long for one program."""
    return (
        is_plain_call(learner, data, key)
        and not mesh_of(data)
        and (progress or is_spreading() or data.X.size > 20_000)
    )
