import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxlearn.core import masks
from jaxlearn.core.blocks import bucket, map_blocks
from jaxlearn.core.moments import spread
from tests.support import assert_close


@given(st.lists(st.booleans(), min_size=37, max_size=37))
def test_selected_first_is_a_stable_sort_on_every_platform(mask):
    mask = np.array(mask)
    for select in (masks.selected_first, masks._select_in_parallel):
        order, count = jax.jit(select)(mask)
        assert_close(order, np.argsort(~mask, kind="stable"))
        assert count == mask.sum()


def test_selected_first_under_nested_vmap():
    mask = np.random.default_rng(0).random((2, 3, 20)) < 0.5
    order, _ = jax.vmap(jax.vmap(masks.selected_first))(mask)
    assert_close(order, np.argsort(~mask, kind="stable"))


def test_map_blocks_matches_the_whole_and_skips_blocks_past_the_count():
    rows = jnp.arange(1.0, 24.0)
    assert_close(map_blocks(jnp.square, rows, 5), rows**2)
    assert_close(map_blocks(jnp.square, rows, 5, jnp.int32(7)), rows**2 * (rows <= 10))
    assert_close(jax.grad(lambda rows: map_blocks(jnp.square, rows, 5).sum())(rows), 2 * rows)


@given(st.integers(0, 10**7))
def test_a_bucket_is_the_least_that_holds_its_size(size):
    assert bucket(size) >= size
    assert bucket(size) == 256 or bucket(size) < 2 * size


@given(st.integers(0, 1000), st.integers(-30, 30))
def test_spread_counts_weights_in_any_units(seed, exponent):
    rng = np.random.default_rng(seed)
    values, weight = (rng.normal(size=(9, 2)) * 10.0**exponent).astype("f4"), np.arange(9) % 3
    expected = np.repeat(values, weight, axis=0).astype(float).std()
    assert_close(jax.jit(spread)(values, weight.astype("f4")), expected, rtol=1e-5)
