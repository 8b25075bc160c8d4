"""Rules that learn from one row at a time: what they make of weights, and their passes."""

import abc
import math
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxlearn.core.blocks import fold_blocks, n_rows, pad_rows, round_up, take
from jaxlearn.core.driver import Iterate, Runs, as_only_run, running
from jaxlearn.core.implicit import known_value
from jaxlearn.core.keys import Key
from jaxlearn.core.module import Module, static
from jaxlearn.core.status import Status, flag
from jaxlearn.solvers.shuffling import shuffled


def as_repeats(weight: Float[Array, " n"]) -> Float[Array, " n"]:
    """How many times each row is presented. Weights that average under 1 are scaled up to that."""
    return weight / jnp.minimum(1, jnp.sum(weight) / jnp.maximum(jnp.sum(weight > 0), 1))


def repeated_rate(rate: Array, repeats: Array) -> Array:
    """The share of the way to a row that `repeats` steps of this `rate` cover together."""
    partial = -jnp.expm1(repeats * jnp.log1p(-jnp.where(rate < 1, rate, 0)))
    return jnp.where(rate < 1, partial, jnp.where(repeats == 1, rate, repeats > 0))


def geometric(first: Array, last: Array, count: int) -> Float[Array, " count"]:
    """A value for each of `count` passes, which falls by a constant factor."""
    return first * (last / first) ** jnp.linspace(0, 1, count, dtype=jnp.result_type(first))


class _Units(NamedTuple):
    """The units, and what it takes to learn them again: their start, and the key of the orders."""

    now: Float[Array, "k d"]
    first: Float[Array, "k d"]
    drawn: PyTree
    is_warm: Bool[Array, ""]
    key: Key


class Passes(Module):
    """The task of an online rule: a step is one pass over the rows."""

    _: KW_ONLY
    max_iter: int = static()

    @abc.abstractmethod
    def cold_units(self, drawn: PyTree) -> Float[Array, "k d"]:
        """The start, as a smooth function of the data, given the choices that were `drawn`."""

    @abc.abstractmethod
    def items(self, number: Int[Array, ""]) -> PyTree:
        """What the rule reads of each row in that pass. Zeros must teach nothing."""

    @abc.abstractmethod
    def learn(self, units: Array, item: PyTree, number: Int[Array, ""]) -> Array:
        """The units after one row."""

    def start(self, drawn: PyTree, warm: tuple[Array, Array] | None, key: Key) -> Iterate:
        """The stack of one run.

        Args:
            drawn: The argument of `cold_units`.
            warm: Earlier units, and whether they are usable.
            key: If given, each pass takes the rows in a new order.
        """
        cold = self.cold_units(drawn)
        earlier, is_warm = warm or (cold, jnp.bool(False))
        first = jnp.where(is_warm, earlier, cold)
        units = _Units(first, first, drawn, is_warm, key)
        return as_only_run(running(units, first.dtype))

    def epoch(self, units: Array, number: Int[Array, ""], key: Key) -> Array:
        """One pass. In blocks, so that reverse mode stores the units about 2√n times."""
        items = self.items(number)
        n = n_rows(items)
        if key is not None:
            items = take(items, shuffled(jax.random.fold_in(key, number), jnp.int32(n), n))

        def learn(units: Array, block: PyTree) -> tuple[Array, None]:
            return lax.scan(lambda now, item: (self.learn(now, item, number), None), units, block)

        size = n if n <= 256 else math.isqrt(n)
        return fold_blocks(learn, units, pad_rows(items, round_up(n, size)), size)[0]

    def step(self, member: Int[Array, ""], now: Iterate) -> Iterate:
        """The distance is the largest move, as a share of the units' extent."""
        units = self.epoch(now.values.now, now.n_iter, now.values.key)
        status = flag(Status.RUNNING, now.n_iter + 1 < self.max_iter)
        moved = relative_move(now.values.now, units)
        return Iterate(now.values._replace(now=units), status, now.n_iter + 1, moved)

    def learnt(self, runs: Runs) -> Float[Array, "k d"]:
        """The units of the run, with the derivative of every update."""
        found, count = runs.only.values, runs.only.n_iter
        return known_value(_replay, found.now, (self, found, count))


def relative_move(old: Array, new: Array) -> Float[Array, ""]:
    """The largest change of an entry, as a share of the largest entry. NaN for an overflow."""
    extent = jnp.maximum(jnp.max(jnp.abs(new)), jnp.finfo(new.dtype).tiny)
    return jnp.max(jnp.abs(new - old)) / extent


def _replay(inputs: tuple[Passes, _Units, Array]) -> Array:
    task, units, count = inputs

    @jax.checkpoint
    def epoch(now: Array, number: Array) -> tuple[Array, None]:
        return jnp.where(number < count, task.epoch(now, number, units.key), now), None

    first = jnp.where(units.is_warm, units.first, task.cold_units(units.drawn))
    return lax.scan(epoch, first, jnp.arange(task.max_iter, dtype=jnp.int32))[0]
