"""Compare 14 kernel classifiers under three kernel settings, over 100 random splits.

Usage: python examples/compare_kernel_machines.py [data.csv] [--splits N]

The file has a header, numeric features, and one of two labels in its last column. Without one,
the data is 270 rows of scikit-learn's breast cancer set. The settings suit Statlog (Heart), and
are scaled to the number of features.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxlearn as jl

SETTINGS = ("RBF hard", "RBF soft", "Polynomial")
RIDGE, C, SPARSE_C = (0.0, 2.5, 10.0), (np.inf, 0.5, 0.3), (np.inf, 0.5, 0.5)


def kernels(n_features):
    per_feature = 13 / n_features
    return (
        jl.kernels.RBF(gamma=per_feature / (2 * 2**2)),
        jl.kernels.RBF(gamma=per_feature / (2 * 5**2)),
        jl.kernels.Polynomial(gamma=per_feature / 50, coef0=1.0, degree=2),
    )


def methods(setting):
    """Every method reads the same kernel matrices, so each compiles once for all settings."""
    shared = {"kernel": jl.kernels.Precomputed(), "classes": 2}
    soft = {**shared, "ridge": RIDGE[setting]}
    per_ridge = 1 / RIDGE[setting] if RIDGE[setting] else np.inf
    perceptron = {**shared, "ridge": 0.0, "variant": "soft"} if setting == 1 else soft
    return {
        "(Soft) perceptron": jl.KernelPerceptron(**perceptron),
        "(Soft) Bayes perceptron": jl.BayesPerceptron(**perceptron),
        "L1-SVM": jl.SVC(C=C[setting], **shared),
        "L2-SVM": jl.SVC(C=per_ridge, loss="squared_hinge", **shared),
        "LM-SVM": jl.SVC(C=C[setting], loss="epsilon_insensitive", **shared),
        "LS-SVM": jl.LSSVC(C=per_ridge, **shared),
        "Direct SVM": jl.DirectSVM(**soft),
        "Sparse SVM": jl.SparseSVM(C=SPARSE_C[setting], **shared),
        "Exact ACM": jl.AnalyticCenterMachine(**soft),
        "Direct BPM": jl.DirectBayesPointMachine(**soft),
        "Approximate BBM": jl.BalancingBoardMachine(**soft),
        "Billiard BPM": jl.BilliardBayesPointMachine(**soft),
        "Exact PCM": jl.PCenterMachine(exact=True, **soft),
        "Approximate PCM": jl.PCenterMachine(exact=False, **soft),
    }


def load(path):
    if path is None:
        from sklearn.datasets import load_breast_cancer

        X, y = load_breast_cancer(return_X_y=True)
        rows = np.random.default_rng(0).permutation(len(X))[:270]
        return X[rows], y[rows]
    table = np.loadtxt(path, str, delimiter=",", skiprows=1, ndmin=2)
    classes, y = np.unique(table[:, -1], return_inverse=True)
    if len(classes) != 2:
        raise SystemExit(f"The last column must hold two labels, and holds {len(classes)}.")
    return table[:, :-1].astype(float), y


@jax.jit
def matrices(kernel, X):
    """For each split, the kernel between all rows and the first 60%, which set the scale."""

    def one_split(X):
        train = X[: len(X) * 3 // 5]
        X = (X - train.mean(axis=0)[None]) / jnp.where(train.std(axis=0) > 0, train.std(axis=0), 1)[
            None
        ]
        return kernel(X, X[: len(train)])

    return jax.vmap(one_split)(X)


@jax.jit
@partial(jax.vmap, in_axes=(None, 0, 0, 0))
def evaluate(learner, K, y, key):
    """Each split's test error, or NaN if its fit failed, and its number of support vectors."""
    n = K.shape[1]
    model = learner.fit(K[:n], y[:n], key=key)
    error = jnp.mean(model.predict_index(K[n:]) != y[n:])
    return jnp.where(model.info.failed, jnp.nan, 100 * error), model.n_support.sum()


def compare(X, y, n_splits, names=None):
    """Yield each method's name, and for each setting the errors and support vectors by split."""
    orders = np.array([np.random.default_rng(k).permutation(len(X)) for k in range(n_splits)])
    grams = [matrices(kernel, X[orders]) for kernel in kernels(X.shape[1])]
    keys = jax.random.split(jax.random.key(0), n_splits)

    def row(name):
        cells = [evaluate(methods(i)[name], K, y[orders], keys) for i, K in enumerate(grams)]
        return name, np.array(cells)

    with ThreadPoolExecutor(2) as pool:  # One method compiles while another runs.
        yield from pool.map(row, names or methods(0))


def describe(errors, support):
    fitted = ~np.isnan(errors)
    if not fitted.any():
        return "no fit"
    cell = (
        f"{errors[fitted].mean():.2f} ± {errors[fitted].std():.2f} ({support[fitted].mean():.0f})"
    )
    return cell if fitted.all() else f"{cell}, {np.sum(~fitted)} failed"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?")
    parser.add_argument("--splits", type=int, default=100)
    arguments = parser.parse_args()
    print("Test error, % ± deviation (support vectors)\n")
    print(f"| {'Method':23} |", *(f"{name:19} |" for name in SETTINGS))
    print(f"|{'-' * 25}|" + f"{'-' * 21}|" * 3)
    for name, cells in compare(*load(arguments.data), arguments.splits):
        print(f"| {name:23} |", *(f"{describe(*cell):19} |" for cell in cells), flush=True)
