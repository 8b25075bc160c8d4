"""Each row's loss, from a network's outputs and the targets."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

Outputs = Float[Array, "n outputs"]


def squared_error(outputs: Outputs, y: Outputs) -> Float[Array, " n"]:
    """Half its sum over the outputs."""
    return jnp.sum(optax.l2_loss(outputs, y), axis=1)


def log_loss(outputs: Outputs, y: Int[Array, " n"]) -> Float[Array, " n"]:
    """The cross-entropy of logits. A lone one is the log odds of the second class."""
    if outputs.shape[1] == 1:
        return optax.sigmoid_binary_cross_entropy(outputs[:, 0], y.astype(outputs.dtype))
    truth = jax.nn.one_hot(y, outputs.shape[1], dtype=outputs.dtype)
    return optax.softmax_cross_entropy(outputs, truth)


def brier(outputs: Outputs, y: Int[Array, " n"]) -> Float[Array, " n"]:
    """The squared error of the probabilities that those logits give."""
    if outputs.shape[1] == 1:
        return squared_error(jax.nn.sigmoid(outputs), y[:, None].astype(outputs.dtype))
    truth = jax.nn.one_hot(y, outputs.shape[1], dtype=outputs.dtype)
    return squared_error(jax.nn.softmax(outputs), truth)


OF_CLASSES = {"log_loss": log_loss, "squared_error": brier}


def logits(outputs: Outputs, present: Array) -> Array:
    """Scores by the contract, in which a class that is not `present` never wins."""
    if len(present) > 2:
        return jnp.where(present[None], outputs, -1e30)
    return outputs[:, 0] if outputs.shape[1] == 1 else outputs[:, 1] - outputs[:, 0]


def signs(y: Int[Array, " n"], n_classes: int, dtype: Any) -> Outputs:
    """1 for a row's class and -1 for the others. Two classes need only the second's column."""
    return 2 * jax.nn.one_hot(y, n_classes, dtype=dtype)[:, int(n_classes == 2) :] - 1


def as_columns(y: Array) -> Outputs:
    """Real targets with a column for each output."""
    return y.reshape(len(y), -1)
