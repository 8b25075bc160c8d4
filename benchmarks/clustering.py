"""Clustering against scikit-learn, intelex, faiss, gmmx, SciPy, kmedoids and artlib."""

import importlib
import warnings
from functools import partial
from importlib.util import find_spec
from statistics import geometric_mean

import jax
import numpy as np
from scipy.cluster import hierarchy
from sklearn import cluster, metrics, mixture

import jaxlearn as jl
from benchmarks.datasets import split
from benchmarks.harness import OURS, Case

SKLEARN, SEEDS = "scikit-learn", range(3)
CENTRES = {
    "banana": 8,
    "satellite": 16,
    "letter": 26,
    "magic": 64,
    "shuttle": 16,
    "adult": 32,
    "fashion": 64,
}
COMPONENTS = {
    "banana": 8,
    "satellite": 6,
    "letter": 26,
    "magic": 16,
    "shuttle": 7,
    "spambase": 4,
    "adult": 4,
}
UNSEEN = {"heart": 4, "digits": 10, "california": 40, "synthetic-200000x24": 12}


def _inertia(X, centres):
    return np.sum(
        metrics.pairwise_distances_argmin_min(X, np.asarray(centres))[1] ** 2, dtype=float
    )


def _lloyd_peers():
    peers = {SKLEARN: cluster.KMeans}
    if find_spec("sklearnex"):
        peers["intelex"] = importlib.import_module("sklearnex.cluster").KMeans
    return peers


def _faiss(X, k, steps, seed=0, start=None):
    import faiss

    options = {"min_points_per_centroid": 1, "max_points_per_centroid": len(X)}
    model = faiss.Kmeans(X.shape[1], k, niter=steps, seed=seed, **options)
    model.train(X, init_centroids=start)
    return model.centroids


def kmeans(data, k):
    """Three default fits. faiss gets the steps that bring it within 0.5%, if 200 do."""
    X = split(data)[0]

    def judge(_, fits):
        return f"{np.mean([_inertia(X, centres) for centres in fits]) / len(X):.4g}"

    def each_seed(fit):
        return lambda: [fit(seed) for seed in SEEDS]

    keys = [jax.random.key(seed) for seed in SEEDS]
    calls = {OURS: each_seed(lambda seed: jl.KMeans(k).fit(X, key=keys[seed]).cluster_centers)}
    for name, kind in _lloyd_peers().items():
        calls[name] = each_seed(
            lambda seed, kind=kind: kind(k, random_state=seed).fit(X).cluster_centers_
        )
    goal = 1.005 * float(judge(SKLEARN, calls[SKLEARN]()))
    for steps in (25, 50, 100, 200) if find_spec("faiss") else ():
        if float(judge("faiss", (call := each_seed(partial(_faiss, X, k, steps)))())) <= goal:
            calls["faiss"] = call
            break
    return calls, judge


def lloyd(data, k):
    """The same iterations, from one start."""
    X = split(data)[0]
    start = cluster.kmeans_plusplus(X, k, random_state=0)[0]
    steps = cluster.KMeans(k, init=start).fit(X).n_iter_
    calls = {OURS: lambda: jl.KMeans(k, init=start).fit(X).cluster_centers}
    for name, kind in _lloyd_peers().items():
        calls[name] = lambda kind=kind: kind(k, init=start, n_init=1).fit(X).cluster_centers_
    if find_spec("faiss"):
        calls["faiss"] = partial(_faiss, X, k, steps, start=start)
    return calls, lambda _, centres: f"{_inertia(X, centres) / len(X):.4g}"


def em(kind, data, k):
    """From one start. A peer that fails in float32 gets float64, or else is left out."""
    X = split(data)[0]
    first = mixture.GaussianMixture(k, covariance_type=kind, tol=1e9, random_state=0)
    first.fit(X.astype(float))
    start = {
        f"{name}_init": getattr(first, f"{name}_") for name in ("weights", "means", "precisions")
    }
    options = {"covariance_type": kind, "reg_covar": 1e-6, **start}
    calls = {OURS: partial(jl.GaussianMixture(k, **options).fit, X)}
    goal = calls[OURS]().score(X) - 0.02

    def by_gmmx(rows):
        import gmmx

        model = gmmx.GaussianMixtureSKLearn(k, **options).fit(rows)
        return jax.block_until_ready(model.means_) is not None and model

    peers = {SKLEARN: lambda rows: mixture.GaussianMixture(k, **options).fit(rows)}
    peers |= {"gmmx": by_gmmx} if kind in ("full", "diag") and find_spec("gmmx") else {}
    for name, fit in peers.items():
        for rows in (X, X.astype(float))[: 1 + (name == SKLEARN)]:
            try:
                if fit(rows).score(rows) >= goal or rows is not X:
                    calls[name] = partial(fit, rows)
                    break
            except ValueError:
                continue
    return calls, lambda _, model: f"{float(model.score(X)):.3f}"


def default_mixture(data, k):
    """Each from its own k-means start, so the optima and the iterations differ."""
    X = split(data)[0]
    calls = {
        OURS: partial(jl.GaussianMixture(k).fit, X, key=jax.random.key(0)),
        SKLEARN: partial(mixture.GaussianMixture(k, random_state=0).fit, X.astype(float)),
    }
    return calls, lambda _, model: f"{float(model.score(X)):.3f}"


def linkage(method, data, rows):
    X = split(data, rows)[0]
    calls = {
        OURS: lambda: jl.AgglomerativeClustering(linkage=method).fit(X).linkage_matrix,
        "SciPy": partial(hierarchy.linkage, X, method),
    }
    return calls, lambda _, matrix: f"{matrix[:, 2].sum():.5g}"


def art(vigilance, data, rows):
    import artlib

    X = split(data, rows)[0]

    def peer():
        model = artlib.FuzzyART(vigilance, 1e-3, 1.0)
        return model.fit(model.prepare_data(X)).labels_

    calls = {OURS: partial(jl.FuzzyART(vigilance).fit_predict, X), "artlib": peer}
    return calls, lambda _, labels: f"{labels.max() + 1} categories"


def medoids(data, k, rows):
    import kmedoids

    X = split(data, rows)[0]
    calls = {
        OURS: lambda: jl.KMedoids(k).fit(X, key=jax.random.key(0)).inertia,
        "kmedoids": lambda: (
            kmedoids.fasterpam(metrics.pairwise_distances(X), k, random_state=0).loss
        ),
    }
    return calls, lambda _, loss: f"{loss / len(X):.4f}"


def online(data, k):
    """Twenty passes. The peer's batches are small, but not single rows."""
    X = split(data)[0]
    peer = cluster.MiniBatchKMeans(
        k, batch_size=32, max_iter=20, max_no_improvement=None, random_state=0
    )
    calls = {
        OURS: lambda: jl.CompetitiveLearning(k).fit(X, key=jax.random.key(0)).inertia,
        SKLEARN: lambda: peer.fit(X).inertia_,
    }
    return calls, lambda _, loss: f"{loss / len(X):.4f}"


def method(name, data):
    X, y, *_ = split(data)
    if name == "silhouette_score":
        calls = {OURS: jl.metrics.silhouette_score, SKLEARN: metrics.silhouette_score}
        return {own: partial(call, X, y) for own, call in calls.items()}, lambda _, s: f"{s:.4f}"
    kind, call = name.split(".")
    peer = getattr(cluster if kind == "KMeans" else mixture, kind)(16, random_state=0, tol=1e9)
    ours = getattr(jl, kind)(16, tol=1e9).fit(X, key=jax.random.key(0))
    models = {OURS: ours, SKLEARN: peer.fit(X)}
    return {own: partial(getattr(model, call), X) for own, model in models.items()}, lambda *_: ""


def million(learner):
    """Twenty iterations. The idle row gives the memory of the process and its data alone."""
    warnings.simplefilter("ignore", jl.ConvergenceWarning)
    X = np.random.default_rng(0).standard_normal((1_000_000, 32), np.float32)
    call = partial(learner.fit, X, key=jax.random.key(0)) if learner else lambda: None
    return {OURS: call}, lambda *_: ""


def cases():
    warnings.simplefilter("ignore", jl.ConvergenceWarning)
    for table, build in (("KMeans", kmeans), ("KMeans from one start", lloyd)):
        for data, k in (CENTRES | UNSEEN).items():
            yield Case(table, f"{data}, k={k}", partial(build, data, k), cold=data == "letter")
    # scikit-learn's full covariances leave OpenBLAS's threads spinning, hence the longer pause.
    for data, k in (COMPONENTS | UNSEEN).items():
        yield Case("GaussianMixture", f"{data}, k={k}", partial(em, "full", data, k), pause=0.15)
    for data in ("satellite", "letter"):
        yield Case(
            "other mixtures", f"defaults, {data}", partial(default_mixture, data, COMPONENTS[data])
        )
    for kind in ("tied", "diag", "spherical"):
        for data in ("satellite", "letter", "spambase"):
            yield Case(
                "other mixtures", f"{kind}, {data}", partial(em, kind, data, COMPONENTS[data])
            )
    for name, data, rows in (
        *((own, "magic", 10_000) for own in ("ward", "average", "complete", "single")),
        ("ward", "adult", 10_000),
        ("average", "fashion", 10_000),
        ("ward", "satellite", 1000),
    ):
        yield Case(
            "AgglomerativeClustering", f"{name}, {data}, {rows}", partial(linkage, name, data, rows)
        )
    for vigilance, data, rows in (
        (0.9, "banana", 4000),
        (0.8, "letter", 4000),
        (0.85, "satellite", 4000),
        (0.7, "fashion", 1000),
    ):
        yield Case(
            "FuzzyART", f"{data}, {rows}, ρ={vigilance}", partial(art, vigilance, data, rows)
        )
    for data, k, rows in (("satellite", 6, 1000), ("letter", 26, 8000), ("fashion", 10, 5000)):
        yield Case("KMedoids", f"{data}, {rows}, k={k}", partial(medoids, data, k, rows))
    yield Case("CompetitiveLearning", "letter, k=26", partial(online, "letter", 26))
    for name in (
        "KMeans.predict",
        "KMeans.transform",
        "GaussianMixture.predict_proba",
        "silhouette_score",
    ):
        yield Case("methods", f"{name}, magic", partial(method, name, "magic"))
    for name, learner in (
        ("idle", None),
        ("KMeans, k=256", jl.KMeans(256, max_iter=20)),
        ("GaussianMixture, k=32", jl.GaussianMixture(32, max_iter=20)),
    ):
        yield Case("a million rows", name, partial(million, learner), cold=True)


def summarise(results):
    """Each target beside its measured figure."""

    def ratios(table, peer=None):
        own = [
            r for r in results if r.case.table == table and r.case.name.split(",")[0] not in UNSEEN
        ]
        return [r.speedup(peer) for r in own if peer is None or peer in r.seconds]

    def mean(values):
        return values and geometric_mean(values)

    peaks = [result.peak_gb for result in results if result.case.table == "a million rows"]
    return {
        ("KMeans against the fastest peer", "2"): mean(ratios("KMeans")),
        ("The same from one start", "2"): mean(ratios("KMeans from one start")),
        ("GaussianMixture against scikit-learn", "15"): mean(ratios("GaussianMixture", SKLEARN)),
        ("The same against gmmx", "2"): mean(ratios("GaussianMixture", "gmmx")),
        ("Hierarchies of 10,000 rows against SciPy, least", "1"): min(
            (r.speedup() for r in results if r.case.name.endswith(", 10000")), default=None
        ),
        ("FuzzyART against artlib", "10"): mean(ratios("FuzzyART")),
        ("A million rows, most GB beyond the data", "under 1"): peaks and max(peaks) - min(peaks),
    }
