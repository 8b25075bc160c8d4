import jax
import jax.numpy as jnp
import pytest

from jaxlearn.core.implicit import implicit_solution
from tests.support import assert_close


def cube_root(a, b):
    return implicit_solution(
        lambda x, p: x**3 - p[0] * p[1], lambda x, _, r: r / (3 * x * x), jnp.cbrt(a * b), (a, b)
    )


@pytest.mark.parametrize(
    "derive",
    [jax.grad, jax.jacfwd, jax.hessian, lambda f: jax.grad(jax.grad(jax.grad(f)))],
    ids=["reverse", "forward", "hessian", "third"],
)
def test_derivatives_of_every_order_survive_a_scan(derive):
    def total(root):
        return lambda a: jnp.sin(jax.lax.map(lambda b: root(a, b), jnp.array([1.0, 2.0]))).sum()

    expected = derive(total(lambda a, b: jnp.cbrt(a * b)))(2.0)
    assert_close(derive(total(cube_root))(2.0), expected, rtol=1e-5)
