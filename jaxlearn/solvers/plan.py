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


def make_plan(n_rows: int, n_features: int) -> Plan:
    """Choose sizes. Planning again for the resulting capacity gives the same plan.

    Wider rows make kernel values dearer, which pays for larger blocks that reuse them.
    """
    if n_rows <= 512:
        size = round_up(n_rows, 32)
        return Plan(size, size, size, size, size)
    wide = n_features >= 128
    if n_rows <= (8192 if wide else 2048):
        size = round_up(n_rows, 128)
        return Plan(size, size, 64 if wide else 32, size, 128)
    if n_rows <= 8192:
        return Plan(round_up(n_rows, 1024), 512, 512, 1024, 128)
    if n_features < 32:
        return Plan(round_up(n_rows, 4096), 512, 512, 4096, 64)
    block = 2048 if n_rows > 16384 else 1024
    return Plan(round_up(n_rows, 2048), block, block, 2048, 256)
