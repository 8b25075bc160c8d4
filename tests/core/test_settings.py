import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn.kernels import RBF, Matern, Polynomial
from tests.support import assert_close, problem


def test_only_positive_settings_go_to_log_space():
    logs = jl.to_log(jl.SVC(2 * Polynomial([1, 4], coef0=-1), C=10))
    assert_close(logs.C, np.log(10), 1e-6)
    assert_close(logs.kernel.first.value, np.log(2), 1e-6)
    assert_close(logs.kernel.second.gamma, np.log([1, 4]), 1e-6)
    assert (logs.kernel.second.coef0, logs.tol) == (-1, 1e-3)
    assert not any(leaf.weak_type for leaf in jax.tree.leaves(jl.partition(logs)[0]))


def test_a_default_is_none_until_it_is_resolved():
    X, _ = problem()
    assert jl.SVC(RBF("scale")).kernel.gamma is None
    assert_close(jl.SVC().resolve(X).kernel.gamma, 1 / (3 * X.var()), rtol=1e-5)
    assert jl.SVC().resolve(np.ones((4, 2))).kernel.gamma == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jl.SVC(C=0), "C must be positive"),
        (lambda: jl.SVC(C=-1), "C must be positive"),
        (lambda: jl.SVC(RBF(-1.0)), r"kernel\.gamma must be positive"),
        (lambda: jl.SVC(epsilon=1), "epsilon must be at least 0 and below 1"),
        (lambda: jl.SVC(C=jnp.ones(2)), "C must be one number"),
        (lambda: jl.SVC(RBF([1, 2])), "X has 3 features"),
        (lambda: jl.SVC(RBF("auto")), "a number or 'scale'"),
        (lambda: jl.SVC("rbf"), "Kernel object"),
        (lambda: jl.SVC(loss="log"), "loss must be one of"),
        (lambda: jl.SVC(max_iter=0), "max_iter"),
        (lambda: jl.SVC(Matern(nu=1)), "nu must be one of"),
        (lambda: jl.SVC(classes=[1, 1]), "distinct"),
        (lambda: jl.SVC(classes=[1, 2]), "not among"),
        (lambda: jl.SVC(class_weight={5: 1}), r"names \[5\]"),
        (lambda: jl.SVC(class_weight=[1, 2, 3]), "2 classes"),
        (lambda: jl.OneVsRest(jl.SVR()), "unfitted classifier"),
    ],
)
def test_a_bad_setting_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make().fit(*problem())


def test_learners_and_models_print_briefly():
    svc = jl.SVC(RBF(0.5), C=10)
    assert repr(svc) == "SVC(kernel=RBF(gamma=0.5), C=10.0)"
    assert repr(svc.fit(*problem())).startswith("SVCModel(n_features_in=3, status=CONVERGED")
    assert jax.tree.leaves(svc.replace(C=2)) == jax.tree.leaves(jl.SVC(RBF(0.5), C=2.0))
