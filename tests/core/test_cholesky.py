import jax.numpy as jnp
import numpy as np
import pytest

from jaxlearn.core import cholesky


@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_large_matrix_is_factored_by_halves(monkeypatch, batch):
    monkeypatch.setattr(cholesky, "_MOST_FACTORED", 3)
    rows = np.random.default_rng(0).normal(size=(*batch, 7, 20))
    matrix = rows @ rows.swapaxes(-1, -2)
    found = cholesky.cholesky(jnp.asarray(matrix))
    np.testing.assert_allclose(found, np.linalg.cholesky(matrix), atol=1e-5)
