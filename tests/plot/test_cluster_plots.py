import numpy as np
import pandas as pd
import pytest
from scipy.cluster import hierarchy

import jaxlearn as jl
from tests.clustering.support import blobs
from tests.support import assert_close

X = blobs(40, 2)[0]


def test_cells_show_the_centres_and_plain_names():
    frame = pd.DataFrame(X, columns=["$a_{", "b"])
    model = jl.KMeans(3, init=X[:3]).fit(frame)
    ax = jl.plot.voronoi(model, frame, resolution=50)
    ax.figure.canvas.draw()
    assert ax.get_xlabel() == "$a_{"
    assert_close(ax.collections[-1].get_offsets(), model.cluster_centers)
    with pytest.raises(ValueError, match="fitted model of centres"):
        jl.plot.voronoi(jl.KMeans(), X)


@pytest.mark.parametrize("kind", ["full", "spherical"])
def test_an_ellipse_lies_at_its_mahalanobis_distance(kind):
    model = jl.GaussianMixture(covariance_type=kind).fit(X)
    (ellipse,) = jl.plot.mixture_ellipses(model, X, deviations=(2,)).patches
    rim = ellipse.get_patch_transform().transform([[1, 0], [0, 1], [0.6, -0.8]])
    assert_close(model.score_samples(model.means) - model.score_samples(rim), [2, 2, 2], 1e-4)


def test_a_dendrogram_is_scipys():
    model, names = jl.AgglomerativeClustering(3).fit(X), [f"${i}_{{" for i in range(40)]
    ax = jl.plot.dendrogram(model, names)
    ax.figure.canvas.draw()
    expected = hierarchy.dendrogram(model.linkage_matrix, labels=names, no_plot=True)
    assert [text.get_text() for text in ax.get_xticklabels()] == expected["ivl"]
    heights = sorted(own[:, 1].tolist() for own in ax.collections[0].get_segments())
    assert_close(heights, sorted(expected["dcoord"]), 1e-6)


def test_a_large_one_counts_the_present_rows_of_its_branches():
    model = jl.AgglomerativeClustering(3).fit(X, sample_weight=np.arange(40) < 30)
    texts = [text.get_text() for text in jl.plot.dendrogram(model, max_leaves=3).get_xticklabels()]
    assert sorted(int(own[1:-1]) for own in texts) == sorted(np.bincount(model.labels[:30]))
    assert len(jl.plot.dendrogram(model).get_xticklabels()) == 30


def test_scores_are_drawn_in_order_as_means():
    line = jl.plot.cluster_scores([3, 2], [[1, 3], [5, 7]]).lines[0]
    assert_close(line.get_xydata(), [[2, 6], [3, 2]])
    with pytest.raises(ValueError, match="for each of n_clusters"):
        jl.plot.cluster_scores([1, 2], [1])
