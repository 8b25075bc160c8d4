import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.gaussian_process.kernels import Matern as ReferenceMatern
from sklearn.metrics import pairwise

import jaxlearn as jl
from jaxlearn import kernels as k
from tests.support import assert_close, central_difference, col, inner, largest_array, problem

GAMMAS = np.linspace(0.02, 0.3, 11)


class Cauchy(k.Kernel):
    gamma: float = jl.setting(0.1, jl.POSITIVE)

    def evaluate(self, x, z):
        return 1 / (1 + self.gamma * jnp.sum((x - z) ** 2))


def squared(X, Z):
    return cdist(X, Z, "sqeuclidean")


REFERENCES = {
    "linear": (k.Linear(), pairwise.linear_kernel),
    "polynomial": (k.Polynomial(0.2, coef0=1, degree=2), lambda X, Z: (0.2 * X @ Z.T + 1) ** 2),
    "sigmoid": (k.Sigmoid(0.2, coef0=-1), lambda X, Z: np.tanh(0.2 * X @ Z.T - 1)),
    "rbf": (k.RBF(), lambda X, Z: pairwise.rbf_kernel(X, Z, 1 / (11 * Z.var()))),
    "per feature": (k.RBF(GAMMAS), lambda X, Z: np.exp(-cdist(X, Z, "sqeuclidean", w=GAMMAS))),
    "laplacian": (k.Laplacian(0.2), lambda X, Z: pairwise.laplacian_kernel(X, Z, 0.2)),
    **{
        f"matern {nu}": (k.Matern(1 / 9, nu), ReferenceMatern(3.0, nu=nu)) for nu in (0.5, 1.5, 2.5)
    },
    "user": (Cauchy(), lambda X, Z: 1 / (1 + 0.1 * squared(X, Z))),
    "combined": (
        np.float32(2) * k.RBF(0.1) * k.Linear() + 0.5 + Cauchy() * 3,
        lambda X, Z: (
            2 * np.exp(-0.1 * squared(X, Z)) * (X @ Z.T) + 0.5 + 3 / (1 + squared(X, Z) / 10)
        ),
    ),
    "feature map": (
        k.FeatureMap(lambda scale, x: jnp.sin(scale * x), jnp.array(2.0), k.RBF(0.1)),
        lambda X, Z: np.exp(-0.1 * squared(np.sin(2 * X), np.sin(2 * Z))),
    ),
}
each_kernel = pytest.mark.parametrize(("kernel", "reference"), REFERENCES.values(), ids=REFERENCES)


@each_kernel
@given(seed=st.integers(0, 10**6))
def test_the_matrix_matches_its_reference(kernel, reference, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(7, 11))
    Z = np.r_[X[:2], rng.normal(size=(3, 11))]
    assert_close(kernel(X, Z), reference(X, Z), 1e-5, 1e-5)


@each_kernel
def test_the_diagonal_and_single_values_agree_with_the_matrix(kernel, reference):
    X = jnp.asarray(problem(6, features=11)[0])
    kernel, expected = kernel.resolve(X), reference(*[np.asarray(X, float)] * 2)
    assert_close(jax.jit(kernel.diagonal)(X), np.diag(expected), 1e-5, 1e-5)
    assert_close(jax.jit(kernel.evaluate)(X[0], X[1]), expected[0, 1], 1e-5, 1e-5)


@each_kernel
def test_gradients_hold_at_duplicate_rows(kernel, reference, float64):
    rng, rows = np.random.default_rng(0), [0, 0, 1, 2]
    X = rng.normal(size=(3, 11))[rows]
    point = jax.tree.map(lambda leaf: np.asarray(leaf, float), (kernel.resolve(X), X))
    direction = (point[0], rng.normal(size=(3, 11))[rows])

    def total(point):
        return jnp.sum(jnp.sin(point[0](point[1])))

    expected = central_difference(total, point, direction, 1e-6)
    assert_close(inner(jax.jit(jax.grad(total))(point), direction), expected, rtol=1e-5)


def test_distances_do_not_cancel_far_from_the_origin():
    expected = [1, 0.367879, 0.000123]
    assert_close(k.RBF(1.0)(col(0, 1, 3) + 30000)[0], expected, 1e-6)
    # No one centre is near both of these clusters.
    two_clusters = k.RBF(1.0)(np.r_[col(0, 1, 3) + 30000, col(0, 1, 3)])
    assert_close([two_clusters[0, :3], two_clusters[3, 3:]], [expected] * 2, 1e-6)


def test_the_square_root_of_a_zero_distance_has_a_gradient():
    X = jnp.array([[0.0, 0.0], [0.0, 0.0], [3.0, 4.0]])
    slope = jax.grad(lambda length: k.Matern(1 / length**2, 0.5)(X).sum())(5.0)
    assert_close(slope, 0.294304, 1e-6)


def test_kernels_with_the_same_fields_do_not_share_a_program():
    apply = jax.jit(lambda kernel: kernel(col(0, 2))[0, 1])
    values = [apply(kind(1.0)) for kind in (k.RBF, k.Laplacian, Cauchy)]
    assert_close(values, [np.exp(-4), np.exp(-2), 0.2], 1e-6)


@pytest.mark.parametrize("kernel", [Cauchy(), k.Laplacian(), k.RBF()])
def test_no_array_holds_every_feature_of_every_pair(kernel):
    X = jax.ShapeDtypeStruct((2000, 500), np.float32)
    assert largest_array(kernel, X) <= 2000 * 2000


@pytest.mark.parametrize("name", ["laplacian", "combined", "feature map"])
def test_a_machine_on_the_kernel_matches_scikit_learn(name):
    (kernel, reference), (X, y) = REFERENCES[name], problem(features=11)
    expected = svm.SVC(kernel=reference, tol=1e-6).fit(X, y).decision_function(X[:9] + 0.1)
    assert_close(jl.SVC(kernel, tol=1e-5).fit(X, y).decision_function(X[:9] + 0.1), expected, 2e-3)


def test_a_precomputed_matrix_gives_the_same_machine():
    (X, y), rbf = problem(classes=3), k.RBF(0.3)
    X_new = X[:9] + 0.1
    for wrap in (lambda svc: svc, jl.OneVsOne):
        direct = wrap(jl.SVC(2 * rbf, tol=1e-5)).fit(X, y)
        given = wrap(jl.SVC(2 * k.Precomputed(), tol=1e-5)).fit(rbf(X), y)
        assert_close(given.decision_function(rbf(X_new, X)), direct.decision_function(X_new), 1e-4)
    with pytest.raises(ValueError, match="square"):
        jl.SVC(k.Precomputed()).fit(X, y)
    with pytest.raises(ValueError, match="only with numbers"):
        k.Precomputed() + rbf


def test_gradients_reach_a_network_through_a_fit(float64):
    X, y = problem()
    X = X.astype(float)
    network = eqx.nn.MLP(3, 4, 5, 1, jnp.tanh, key=jax.random.key(0))
    trainable, rest = jl.partition(jl.SVC(k.FeatureMap(network), tol=1e-10))

    def loss(trainable):
        return jnp.sum(jl.combine(trainable, rest).fit(X, y).decision_function(X[:9]) ** 2)

    grads = jax.jit(jax.grad(loss))(trainable)
    assert np.abs(grads.kernel.function.arrays.layers[0].weight).max() > 0
    assert_close(inner(grads, trainable), central_difference(loss, trainable, trainable), rtol=1e-4)


def test_mercer_check():
    class Lopsided(k.Kernel):
        def evaluate(self, x, z):
            return jnp.exp(-jnp.sum((x - z) ** 2)) + 0.1 * (x[0] - z[0])

    X, _ = problem(200)
    for kernel in (k.RBF(), k.RBF(1e-4), k.RBF(30.0), k.Linear(), k.Polynomial()):
        assert k.check_mercer(kernel, X)
    sigmoid = k.check_mercer(k.Sigmoid(1.0), X)
    assert not sigmoid
    assert_close(sigmoid.min_eigenvalue, np.linalg.eigvalsh(np.tanh(X @ X.T))[0], rtol=1e-4)
    assert not k.check_mercer(Lopsided(), X)
    with pytest.raises(ValueError, match="sample"):
        k.check_mercer(k.RBF(), np.zeros((10_001, 1)))
