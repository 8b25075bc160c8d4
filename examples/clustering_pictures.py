"""Cluster stretched groups of points in three ways, and choose how many groups there are.

Usage: python examples/clustering_pictures.py picture.png
"""

import sys

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxlearn as jl

key, rng = jax.random.key(0), np.random.default_rng(1)
means = [(0, 0), (4, 3), (-3, 4), (5, -2)]
covariances = [[[3, 1.6], [1.6, 1.1]], [[0.3, 0], [0, 1.2]], [[1, -0.6], [-0.6, 1]], np.eye(2) / 2]
X = np.concatenate(
    [rng.multivariate_normal(*own, 150) for own in zip(means, covariances, strict=True)]
)
groups = np.repeat(np.arange(4), 150)

counts = list(range(1, 9))
search = jl.grid_search(jl.GaussianMixture(), {"n_components": counts}, X, key=key)
models = {
    "KMeans": jl.KMeans(4).fit(X, key=key),
    "GaussianMixture": search.model,
    "Ward's linkage": jl.AgglomerativeClustering(4).fit(X),
}

figure, axes = plt.subplots(2, 2, figsize=(9, 7), layout="constrained")
jl.plot.voronoi(models["KMeans"], X, ax=axes[0, 0])
jl.plot.mixture_ellipses(search.model, X, ax=axes[0, 1])
jl.plot.dendrogram(models["Ward's linkage"], ax=axes[1, 0], max_leaves=24)
jl.plot.cluster_scores(counts, search.fold_scores, name="held-out log likelihood", ax=axes[1, 1])
for ax, (name, model) in zip(axes.flat, models.items(), strict=False):
    ax.set_title(
        f"{name}: adjusted Rand {jl.metrics.adjusted_rand_score(groups, model.labels):.2f}"
    )
axes[1, 1].set_title(f"The best has {search.best.n_components} components")
figure.savefig(sys.argv[1], dpi=90)
