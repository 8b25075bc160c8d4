"""Random keys that may be absent."""

from typing import Any

import jax
from jaxtyping import PRNGKeyArray

Key = PRNGKeyArray | None


def require_key(key: Key, user: Any) -> PRNGKeyArray:
    """The key of a learner or a kernel that is random."""
    if key is None:
        raise ValueError(
            f"{type(user).__name__} is random and needs a key: fit(X, y, key=jax.random.key(0))."
        )
    return key


def split_key(key: Key, count: int) -> Key:
    """A key for each of `count` parts, if there is one to split."""
    return None if key is None else jax.random.split(key, count)


def subkey(key: Key, number: Any) -> Key:
    """The key of the part with this `number`, if there is one."""
    return None if key is None else jax.random.fold_in(key, number)
