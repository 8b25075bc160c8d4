"""One fit at each size that docs/limits.md states, in a process with caps on memory and time."""

import warnings
from functools import partial

import jax
import numpy as np

import jaxlearn as jl
from benchmarks.datasets import score_of
from benchmarks.harness import OURS, Case

KEY, GRID = jax.random.key(0), (1024, 1024)
MACHINES = (
    jl.DirectSVM, jl.DirectBayesPointMachine, jl.AnalyticCenterMachine, jl.BalancingBoardMachine,
    jl.BilliardBayesPointMachine, jl.PCenterMachine, jl.SparseSVM,
)  # fmt: skip


def _table(rows, features=8, categories=0, classes=2):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, features), np.float32)
    y = X[:, 0] + X[:, -1] / 2 > 0
    if classes > 2:
        y = np.arange(rows) % classes
        X[:, 0] = y + X[:, 0] / 10
    if categories:
        X[:, 0] = np.arange(rows) % categories
        y = X[:, 0] % 2
    return X, y


def _accuracy(model, X, y):
    return f"{score_of(np.int32(y[:500]), model.predict(X[:500])):.3f}"


def _fit(learner, *sizes):
    """The quality is a classifier's accuracy on 500 of its rows, or whether it converged."""
    X, y = _table(*sizes)

    def judge(_, model):
        if learner._classifies:
            return _accuracy(model, X, y)
        return jl.Status(int(model.info.status)).name.lower()

    def fit():
        warnings.simplefilter("ignore", jl.ConvergenceWarning)
        model = learner.fit(X, y, key=KEY)
        if isinstance(learner, jl.OneHotEncoder):  # Its limit is on the output.
            model.transform(X).block_until_ready()
        return model

    return {OURS: fit}, judge


def _tune(rows):
    X, y = _table(rows)

    def tune():
        warnings.simplefilter("ignore", jl.ConvergenceWarning)
        return jl.tune(jl.LSSVC(), X, y, objective="loo", max_iter=2).model

    return {OURS: tune}, lambda _, model: _accuracy(model, X, y)


def _mercer(rows):
    check = partial(jl.kernels.check_mercer, jl.kernels.RBF(), _table(rows)[0])
    return {OURS: check}, lambda _, found: "holds" if found else "fails"


def cases():
    for name, *arguments in (
        ("AgglomerativeClustering, 32,768 rows", jl.AgglomerativeClustering(), 1 << 15),
        ("KMedoids, 65,536 rows", jl.KMedoids(), 1 << 16),
        ("ClassicalMDS, cityblock, 16,384 rows", jl.ClassicalMDS(metric="cityblock"), 1 << 14),
        ("MDS, 16,384 rows", jl.MDS(), 1 << 14),
        ("Sammon, 16,384 rows", jl.Sammon(), 1 << 14),
        *(
            (f"{kind.__name__}, 2²⁰ units, 300 rows, 20 steps", kind(GRID, max_iter=20), 300, 3)
            for kind in (jl.SOM, jl.SoftSOM, jl.GTM)
        ),
        (
            "DecisionTree, 2²⁶ − 1 rows, depth 4",
            jl.DecisionTreeClassifier(max_depth=4),
            2**26 - 1,
            1,
        ),
        ("Boosting, 2¹⁷ − 1 features", jl.GradientBoostingClassifier(5), 200, 2**17 - 1),
        (
            "Boosting, 16,384 leaves",
            jl.GradientBoostingClassifier(5, max_leaf_nodes=1 << 14, min_samples_leaf=1),
            100_000,
        ),
        ("CategoricalNB, 65,536 categories", jl.CategoricalNB(), 1 << 17, 1, 1 << 16),
        ("OneHotEncoder, 2³⁰ outputs", jl.OneHotEncoder(), 1 << 20, 1, 1024),
        ("SVC, 2²⁷ rows in pairs", jl.SVC(jl.kernels.RBF(1.0)), 240_000, 1, 0, 500),
        *((f"{own.__name__}, {own._most_rows:,} rows", own(), own._most_rows) for own in MACHINES),
    ):
        yield Case("sizes", name, partial(_fit, *arguments), cold=True, warm=False)
    for name, build in (
        ("tune by leave-one-out, 8,192 rows, two steps", partial(_tune, 1 << 13)),
        ("check_mercer, 10,000 rows", partial(_mercer, 10_000)),
    ):
        yield Case("sizes", name, build, cold=True, warm=False)


def summarise(results):
    """There is no target but the caps."""
    return {}
