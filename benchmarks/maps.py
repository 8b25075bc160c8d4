"""Maps against MiniSom, somoclu, torchsom, ugtm, scikit-learn and `sammon` in R's MASS."""

import importlib.util
import shutil
import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import jax
import numpy as np
from scipy.spatial.distance import cdist, pdist
from scipy.special import logsumexp
from sklearn import decomposition, manifold

import jaxlearn as jl
from benchmarks.datasets import split
from benchmarks.harness import OURS, Case, Timed

SKLEARN, KEY = "scikit-learn", jax.random.key(0)
SIDES = (("satellite", 10), ("letter", 10), ("magic", 20), ("spambase", 15))
UNSEEN = (("heart", 5), ("digits", 12), ("california", 30))
_R_SAMMON = """
files <- commandArgs(TRUE)
X <- as.matrix(read.table(files[1])); start <- as.matrix(read.table(files[2]))
seconds <- system.time(found <- MASS::sammon(dist(X), start, trace = FALSE))[["elapsed"]]
cat(seconds, found$stress)
"""


def map_errors(X, codebook, columns):
    """The quantisation error and the topographic error on a rectangular grid."""
    distances = cdist(X, np.reshape(codebook, (-1, X.shape[1])))
    places = np.divmod(np.argpartition(distances, 1, axis=1)[:, :2], columns)
    torn = np.abs(np.diff(places, axis=2)).max(axis=0) > 1
    return distances.min(axis=1).mean(), torn.mean()


def _minisom(X, side):
    from minisom import MiniSom

    decays = {
        "decay_function": "linear_decay_to_zero",
        "sigma_decay_function": "linear_decay_to_one",
    }
    peer = MiniSom(side, side, X.shape[1], max(side / 4, 1), random_seed=0, **decays)
    peer.pca_weights_init(X)
    peer.train(X, 10 * len(X), random_order=True)
    return peer.get_weights()


def _somoclu(X, side):
    from somoclu import Somoclu

    peer = Somoclu(side, side, initialization="pca")
    peer.train(X)
    return peer.codebook


def _torchsom(X, side):
    import torch
    from torchsom import SOM

    options = {"batch_size": 256, "sigma": max(side / 4, 1), "learning_rate": 1.0, "device": "cpu"}
    peer, rows = SOM(side, side, X.shape[1], **options), torch.from_numpy(X)
    peer.initialize_weights(rows, "pca")
    peer.fit(rows, verbose=False)
    return peer.weights.numpy()


def som(peer, learner, data, side):
    """Ten epochs of the peer. We take the first widths that keep both errors within 5% of its."""
    X = split(data)[0]
    call = partial({"MiniSom": _minisom, "somoclu": _somoclu, "torchsom": _torchsom}[peer], X, side)
    goal = np.array(map_errors(X, call(), side))

    def excess(own):
        return max(*(map_errors(X, own.fit(X, key=KEY).codebook, side) / (goal + 1e-9)))

    last = (0.8, 1.0, 0.9, 0.7, 0.6, 0.55, 0.5, 1.1, 1.2, 1.3, 1.4, 1.6, 1.8, 2.0)
    options = [{"sigma": b, "initial_sigma": max(side / a, b)} for a in (4, 2, 8) for b in last]
    best = None
    for own in (learner.replace(shape=(side, side), **own) for own in options):
        best = min(best or (np.inf, None), (excess(own), own), key=lambda pair: pair[0])
        if best[0] <= 1.05:
            break
    best = best[1]

    def judge(name, codebook):
        return "{:.3f}/{:.3f}".format(*map_errors(X, codebook, side)) + f" (σ={best.sigma})" * (
            name == OURS
        )

    return {OURS: lambda: best.fit(X, key=KEY).codebook, peer: call}, judge


def soft(data, side):
    """Both of our maps, with their defaults."""
    X = split(data)[0]
    calls = {OURS: jl.SoftSOM((side, side)).fit, "jaxlearn SOM": jl.SOM((side, side)).fit}
    return (
        {name: partial(fit, X) for name, fit in calls.items()},
        lambda _, model: "{:.3f}/{:.3f}".format(*map_errors(X, model.codebook, side)),
    )


def gtm_likelihood(X, centres, variance):
    """The mean log density of a mixture of equal spheres."""
    logs = logsumexp(cdist(X, centres, "sqeuclidean") / (-2 * variance), axis=1)
    return logs.mean() - X.shape[1] / 2 * np.log(2 * np.pi * variance) - np.log(len(centres))


def gtm(data):
    import ugtm

    X = split(data)[0]

    def judge(name, model):
        found = (
            (model.codebook, model.noise_variance)
            if name == OURS
            else (model.matY.T, model.betaInv)
        )
        return f"{gtm_likelihood(X, found[0], float(found[1])):.3f}"

    return {OURS: partial(jl.GTM().fit, X), "ugtm": partial(ugtm.runGTM, X)}, judge


def scaling(name, data, rows, **options):
    """The quality is the stress, as a share of the squared distances."""
    X = split(data, rows)[0]
    peer = getattr(manifold, name)(**options, **{"init": "classical_mds"} if name == "MDS" else {})
    lengths = pdist(X, options.get("metric", "euclidean"))
    calls = {OURS: getattr(jl, name)(**options).fit_transform, SKLEARN: peer.fit_transform}
    return (
        {own: partial(call, X) for own, call in calls.items()},
        lambda _, Y: f"{np.sum((pdist(Y) - lengths) ** 2) / np.sum(lengths**2):.5f}",
    )


def mass_sammon(X, start):
    """The seconds that R takes, without its start-up, and the stress that it reaches."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("rows", "start")]
        for file, values in zip(files, (X, start), strict=True):
            np.savetxt(file, values)
        output = subprocess.check_output(["Rscript", "-e", _R_SAMMON, *files], text=True)
    return Timed(*map(float, output.split()))


def sammon(data, rows):
    """From one start. R refuses equal rows."""
    X = np.unique(split(data, rows)[0], axis=0)
    start = np.asarray(jl.ClassicalMDS().fit_transform(X))
    calls = {OURS: lambda: jl.Sammon(init=start).fit(X).stress}
    if shutil.which("Rscript"):
        calls["MASS"] = partial(mass_sammon, X, start)
    return calls, lambda _, stress: f"{stress:.5f}"


def pca(data, count):
    X = split(data)[0]
    calls = {OURS: jl.PCA(count).fit_transform, SKLEARN: decomposition.PCA(count).fit_transform}
    return (
        {name: partial(call, X) for name, call in calls.items()},
        lambda _, scores: f"{np.var(np.asarray(scores, float), axis=0).sum():.5g}",
    )


def large(learner, rows):
    """The idle row gives the memory of the process and its data alone."""
    X = np.random.default_rng(0).standard_normal((rows, 16), np.float32)
    X *= 0.8 ** np.arange(16, dtype=np.float32)
    return {OURS: partial(learner.fit, X, key=KEY) if learner else lambda: None}, lambda *_: ""


def cases():
    warnings.simplefilter("ignore")
    batch, online = jl.SOM(), jl.SOM(algorithm="online", max_iter=10)
    for table, peer, learner, sets in (
        ("SOM", "MiniSom", batch, SIDES + UNSEEN[:2]),
        ("online SOM", "MiniSom", online, SIDES + UNSEEN[:2]),
        ("SOM against somoclu", "somoclu", batch, SIDES + UNSEEN),
        ("SOM against torchsom", "torchsom", batch, SIDES),
    ):
        for data, side in sets * bool(importlib.util.find_spec(peer.lower())):
            build = partial(som, peer, learner, data, side)
            yield Case(table, f"{data}, {side}×{side}", build, pause=0.15)
    for data in ("satellite", "letter"):
        yield Case("SoftSOM", f"{data}, 10×10", partial(soft, data, 10), cold=data == "letter")
    for data in ("satellite", "letter", "spambase", "heart", "digits"):
        yield Case("GTM", data, partial(gtm, data), cold=data == "letter", pause=0.15)
    for data, rows in (("satellite", 2000), ("letter", 1000), ("heart", 200), ("digits", 1400)):
        yield Case("MDS", f"{data}, {rows}", partial(scaling, "MDS", data, rows), pause=0.15)
    for data, rows in (("satellite", 2000), ("letter", 1000), ("heart", 200), ("digits", 1400)):
        yield Case("Sammon", f"{data}, {rows}", partial(sammon, data, rows))
    for metric in ("euclidean", "cityblock"):
        build = partial(scaling, "ClassicalMDS", "letter", 3000, metric=metric)
        yield Case("ClassicalMDS", f"{metric}, letter, 3000", build, pause=0.15)
    for data, count in (("letter", None), ("adult", 10), ("fashion", 2), ("fashion", 50)):
        yield Case("PCA", f"{data}, {count or 'all'}", partial(pca, data, count), pause=0.15)
    for name, learner, rows in (
        ("idle, a million rows", None, 10**6),
        ("SOM, 50×50, a million rows", jl.SOM((50, 50)), 10**6),
        ("Sammon, 1,000 clusters, 100,000 rows", jl.Sammon(n_clusters=1000), 10**5),
    ):
        yield Case("large", name, partial(large, learner, rows), cold=True)


def summarise(results):
    """Each target beside its measured figure."""

    def mean(table):
        ratios = [result.speedup() for result in results if result.case.table == table]
        return ratios and geometric_mean(ratios)

    large = {r.case.name.split(",")[0]: r for r in results if r.case.table == "large"}
    extra = {"idle", "SOM"} <= set(large) and large["SOM"].peak_gb - large["idle"].peak_gb
    return {
        ("SOM against MiniSom", "20"): mean("SOM"),
        ("Online SOM against MiniSom", "5"): mean("online SOM"),
        ("SOM against somoclu", "2"): mean("SOM against somoclu"),
        ("SOM against torchsom", "2"): mean("SOM against torchsom"),
        ("GTM against ugtm", "10"): mean("GTM"),
        ("MDS against scikit-learn", "5"): mean("MDS"),
        ("A 50×50 map on a million rows, GB beyond the data", "under 1"): extra,
        ("Clustered Sammon, first call, s", "under 30"): "Sammon" in large
        and large["Sammon"].first_call,
    }
