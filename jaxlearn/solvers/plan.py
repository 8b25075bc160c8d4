"""The sizes that the dual solver works in, chosen from the shape of the problem."""

from typing import NamedTuple

from jaxlearn.core.blocks import round_up


class Plan(NamedTuple):
    """Static sizes.

    Attributes:
        capacity: The problem's rows, padded so that the other sizes divide it.
        block: The rows of a working set. If that is all of them, there is no decomposition.
        batch: The rows of a block's matrix that are computed at a time.
        tile_rows: The residuals that one kernel product updates.
        tile_columns: The moved coefficients that it takes.
    """

    capacity: int
    block: int
    batch: int
    tile_rows: int
    tile_columns: int
    inner: float = 0.2
    outer: float = 0.05
    lazy: float = 0.3
    margin: float = 0.5
    cut: float = 0.5


def make_plan(n_rows: int, n_features: int) -> Plan:
    """Choose sizes. Planning again for the resulting capacity gives the same plan."""
    if n_rows <= 512:
        size = round_up(n_rows, 32)
        return Plan(size, size, size, size, size)
    if n_rows <= (8192 if n_features >= 128 else 2048):
        size = round_up(n_rows, 128)
        return Plan(size, size, 128 if n_features >= 128 else 64, size, 128)
    return Plan(round_up(n_rows, 2048), 1024, 1024, 2048, 128)
