"""``python -m benchmarks.accelerator`` times the main fits on a GPU or TPU. It needs no files.

With ``--rehearse`` it runs a hundredth of the rows on any device, to check that it works.
"""

import importlib
import importlib.util
import sys
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxlearn as jl
from benchmarks import page
from benchmarks.datasets import held_out_score, split
from benchmarks.harness import OURS, Case, measure

KEY, STEPS, CLUSTERS = jax.random.key(0), 20, 64


def rates(size):
    """The device's float32 operations and bytes in a second, as measured."""
    matrix = jax.random.normal(KEY, (size, size))
    calls = {
        f"{OURS} product": partial(
            jax.jit(partial(jnp.matmul, precision="highest")), matrix, matrix
        ),
        f"{OURS} copy": partial(jax.jit(jnp.negative), jnp.tile(matrix, (4, 1))),
    }
    product, copy = measure(Case("", "", lambda: (calls, lambda *_: ""))).seconds.values()
    return 2 * size**3 / product, 8 * matrix.nbytes / copy


def beside(module, name, rows, features, ours, **theirs):
    """Our rows are on the device already, as they are in a JAX program."""
    X, y, X_test, y_test = split(f"synthetic-{rows}x{features}")
    calls = {OURS: partial(ours.fit, jnp.asarray(X), y, key=KEY)}
    for library in filter(importlib.util.find_spec, ("sklearn", "cuml")):
        offered = importlib.util.find_spec(path := f"{library}.{module}")
        if kind := offered and getattr(importlib.import_module(path), name, None):
            options = {a: b for a, b in theirs.items() if library == "sklearn" or a != "n_jobs"}
            calls[library] = partial(kind(**options).fit, X, y)

    def judge(_, model):
        rows, truth = X_test[:2000], y_test[:2000]
        score = held_out_score(model, rows, truth) if ours._classifies else model.score(rows)
        return f"{score:.4g}"

    return calls, judge


def many_small(count):
    X, y, *_ = split("synthetic-216x13")
    fit = jax.jit(jax.vmap(lambda C: jl.SVC(C=C).fit(X, y).info.converged))
    return {
        OURS: partial(fit, jnp.logspace(-1, 1, count))
    }, lambda _, done: f"{done.mean():.0%} converged"


def main(divisor):
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    operations, traffic = rates(8192 if divisor == 1 else 512)
    print(f"Measured: {operations / 1e12:.3g} TFLOP/s in float32, and {traffic / 1e9:.3g} GB/s")
    few, many, d = 100_000 // divisor, 1_000_000 // divisor, 32
    start = np.asarray(jax.random.normal(KEY, (CLUSTERS, d)))
    means = {"n_clusters": CLUSTERS, "init": start, "n_init": 1, "max_iter": STEPS, "tol": 0}
    mixture = {"n_components": 8, "init_params": "random_from_data", "max_iter": STEPS, "tol": 0}
    epochs = {"max_iter": 5, "batch_size": 4096 // divisor}
    builds = {
        "SVC": partial(beside, "svm", "SVC", few, 16, jl.SVC(), cache_size=4000),
        "KMeans": partial(beside, "cluster", "KMeans", many, d, jl.KMeans(**means), **means),
        "GaussianMixture": partial(
            beside, "mixture", "GaussianMixture", many, d, jl.GaussianMixture(**mixture), **mixture
        ),
        "MLP": partial(
            beside, "neural_network", "MLPClassifier", many, d, jl.MLPClassifier(**epochs), **epochs
        ),
        "forest": partial(
            beside,
            "ensemble",
            "RandomForestClassifier",
            few,
            16,
            jl.RandomForestClassifier(20),
            n_estimators=20,
            n_jobs=-1,
        ),
        "boosting": partial(
            beside,
            "ensemble",
            "HistGradientBoostingClassifier",
            few,
            16,
            jl.GradientBoostingClassifier(),
        ),
        "small fits": partial(many_small, 10_000 // divisor),
    }
    results = {}
    for name, build in builds.items():
        results[name] = measure(Case("", name, build))
        print(page.markdown([page.as_row(results[name])]), flush=True)

    def share_of_limit(name, work_per_row):
        least = STEPS * many * max(work_per_row / operations, 4 * d / traffic)
        return least / results[name].seconds[OURS]

    print("\n| Measure | Goal on an H100 | Measured |\n|---|---|---|")
    for description, goal, figure in (
        (f"SVC on {few:,} rows against scikit-learn", 200, results["SVC"].speedup("sklearn")),
        ("KMeans, share of the device's limit", 0.5, share_of_limit("KMeans", 2 * d * CLUSTERS)),
        ("GaussianMixture, the same", 0.5, share_of_limit("GaussianMixture", 4 * d * d * 8)),
        (f"{10_000 // divisor:,} Heart-sized fits, s", 1, results["small fits"].seconds[OURS]),
    ):
        print(f"| {description} | {goal} | {figure:.3g} |")


if __name__ == "__main__":
    rehearses = "--rehearse" in sys.argv
    if jax.default_backend() == "cpu" and not rehearses:
        sys.exit("JAX finds no GPU or TPU.")
    warnings.simplefilter("ignore")  # The fits of a fixed number of steps stop at their caps.
    main(100 if rehearses else 1)
