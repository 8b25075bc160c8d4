import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn import metrics as peer

from jaxlearn import metrics
from tests.clustering.support import blobs
from tests.support import assert_close

OURS = {
    "silhouette": lambda X, a, b, w: metrics.silhouette_score(X, a, sample_weight=w),
    "cohesion": lambda X, a, b, w: metrics.cohesion(X, a, sample_weight=w),
    "quantization": lambda X, a, b, w: metrics.quantization_error(X, np.eye(3), sample_weight=w),
    "rand": lambda X, a, b, w: metrics.adjusted_rand_score(a, b, sample_weight=w),
    "entropy": lambda X, a, b, w: metrics.entropy(a, b, sample_weight=w),
}
PEERS = {
    "silhouette": lambda X, a, b: peer.silhouette_score(X, a),
    "cohesion": lambda X, a, b: sum(X[a == j].var(0).sum() * np.sum(a == j) for j in set(a)),
    "quantization": lambda X, a, b: cdist(X, np.eye(3)).min(axis=1).mean(),
    "rand": lambda X, a, b: peer.adjusted_rand_score(a, b),
    "entropy": lambda X, a, b: (
        (peer.mutual_info_score(a, a) - peer.mutual_info_score(a, b)) / np.log(2)
    ),
}
JITTED = {name: jax.jit(function) for name, function in OURS.items()}


@pytest.mark.parametrize("name", OURS)
@given(seed=st.integers(0, 999))
def test_weights_are_counts_of_a_reference_score(name, seed):
    rng = np.random.default_rng(seed)
    X, group = blobs(150, seed=seed)
    a, b = 7 * group - 3, np.where(rng.random(150) < 0.5, group, rng.integers(0, 9, 150))
    a[0], weight = 99, rng.integers(0, 3, 150)
    rows = np.repeat(np.arange(150), weight)
    expected = PEERS[name](X[rows].astype(float), a[rows], b[rows])
    X[weight == 0] = np.nan
    assert_close(OURS[name](X, a.astype(str), b, weight), expected, 1e-5, 1e-5)
    assert_close(JITTED[name](X, a, b, weight), expected, 1e-5, 1e-5)
    assert np.isnan(JITTED[name](X, a, b, weight - 1))


def test_silhouettes_of_other_metrics():
    X, group = blobs(50)
    expected = peer.silhouette_samples(X, group, metric="cosine")
    assert_close(metrics.silhouette_samples(X, group, metric="cosine"), expected, 1e-5)
    matrix = cdist(X, X, "cosine")
    assert_close(metrics.silhouette_samples(matrix, group, metric="precomputed"), expected, 1e-5)


def test_edges():
    X, group = blobs(50)
    for labels in (np.zeros(50), np.arange(50), [3]):
        assert metrics.adjusted_rand_score(labels, labels) == 1
    assert metrics.adjusted_rand_score(np.zeros(50), np.arange(50)) == 0
    far = np.round(16 * X) / 16
    assert_close(metrics.cohesion(far + 1e5, group), metrics.cohesion(far, group), rtol=1e-5)
    with pytest.raises(ValueError, match="two or more clusters"):
        metrics.silhouette_score(X, 0 * group)
    with pytest.raises(ValueError, match="Mismatched lengths"):
        metrics.cohesion(X, group[1:])
    with pytest.raises(ValueError, match="3 features"):
        metrics.quantization_error(X, [[0]])
