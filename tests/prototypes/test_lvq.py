import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxlearn as jl
from benchmarks.prototypes import lvq_loop, sklvq_learner
from tests.clustering.support import KEY, blobs
from tests.support import assert_close, central_difference, col


@pytest.mark.parametrize("variant", ["lvq1", "lvq2.1", "lvq3"])
@settings(max_examples=4)
@given(seed=st.integers(0, 999))
def test_each_rule_equals_a_plain_loop(variant, seed):
    X, y = blobs(300, k=3, seed=seed, gap=1.0)
    learner = jl.LVQ(2, variant=variant, max_iter=2, shuffle=False)
    start = learner.finish(learner.init(X, y, key=KEY), X, y)
    expected = lvq_loop(X, y, start.prototypes, start.prototype_labels, (0.03, 0.001), variant)
    assert_close(learner.fit(X, y, key=KEY).prototypes, expected, 1e-4)


@pytest.mark.parametrize("variant", ["lvq1", "lvq2.1"])
def test_a_heavy_row_does_not_throw_a_prototype_away(variant):
    X, y = col(0, 1, 10, 11, 4.9), [0, 0, 1, 1, 1]
    start = jl.LVQ(shuffle=False).fit(X[:4], y[:4])
    learner = jl.LVQ(variant=variant, shuffle=False)
    model = learner.fit(X, y, sample_weight=[1, 1, 1, 1, 1e4], warm_start=start)
    assert np.abs(model.prototypes).max() < 12
    assert model.predict(X).tolist() == y


@pytest.mark.filterwarnings("ignore:.*(`disp`|`iprint`).*")
@pytest.mark.parametrize("classes", [2, 4])
def test_glvq_finds_sklvqs_minimum(classes):
    X, y = blobs(300, k=classes, gap=1.0)
    peer = sklvq_learner("GLVQ", solver_type="lbfgs", activation_params={"beta": 3}).fit(
        X.astype(float), y
    )
    # With more than two prototypes, the kinks that are rounded off move the minimum a little.
    found = jl.GLVQ(beta=3, tol=1e-6).fit(X, y).prototypes
    assert_close(found, peer.prototypes_, 1e-3 if classes == 2 else 0.02)


@pytest.mark.parametrize("metric", ["diagonal", "matrix"])
def test_a_learnt_metric_ignores_noise_and_units_and_has_a_gradient(metric, float64):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 4)), np.arange(400) % 2
    X[:, 0] += 3 * y
    learner, units = jl.GLVQ(metric=metric, tol=1e-10), np.array([1e-3, 1, 50, 1e3])
    model = learner.fit(X * units, y)
    assert model.relevances[0] > 0.6
    assert np.mean(model.predict(X * units) == y) > 0.9
    assert_close(model.decision_function(X * units), learner.fit(X, y).decision_function(X), 1e-6)

    def loss(alpha):
        return learner.replace(alpha=alpha).fit(X, y).decision_function(X[:5]).sum()

    assert_close(
        jax.jit(jax.grad(loss))(0.01), central_difference(loss, 0.01, 0.01, 1e-3) / 0.01, rtol=1e-4
    )


@pytest.mark.parametrize("learner", [jl.GLVQ(2), jl.LVQ(2, variant="lvq3")])
def test_rows_that_equal_two_prototypes_stay_finite(learner):
    X, y = col(0, 0, 4, 9), [0, 1, 0, 1]
    model = learner.fit(X, y, key=KEY)
    assert np.isfinite(model.prototypes).all()
    assert np.isfinite(model.decision_function(X)).all()
    assert model.predict(X[2:]).tolist() == [0, 1]


@pytest.mark.parametrize("learner", [jl.GLVQ(), jl.LVQ(), jl.FuzzyARTMAP()])
def test_a_class_without_weight_is_never_predicted(learner):
    X, y = blobs(90, k=3)
    model = learner.fit(X, y, sample_weight=y != 1, key=KEY)
    assert set(model.predict(X)) == {0, 2}
    assert np.isfinite(model.decision_function(X)).all()


@pytest.mark.parametrize("variant", ["lvq2.1", "lvq3"])
def test_overlapping_classes_do_not_drive_the_prototypes_apart(variant):
    y = np.arange(2000) % 5 < 2
    X = np.random.default_rng(0).normal(size=(2000, 10)) + 0.6 * y[:, None]
    assert np.mean(jl.LVQ(variant=variant).fit(X, y, key=KEY).predict(X) == y) > 0.8
