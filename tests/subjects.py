"""Every learner that the package exports, with data, as the contract suite meets it."""

import dataclasses
import inspect
import re
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn.core.clusterer import Clusterer
from jaxlearn.core.learner import Learner
from jaxlearn.core.model import RegressorModel
from jaxlearn.core.transformer import Transformer
from jaxlearn.trees.learner import TreeLearner
from tests.support import (
    assert_close,
    problem,
)

DOCS = Path(__file__).parents[1] / "docs"
STORED = Path(__file__).parent / "files"
LEARNERS = {
    name: value
    for name in jl.__all__
    if inspect.isclass(value := getattr(jl, name)) and issubclass(value, Learner)
}
EXCEPTIONS = {
    (name, int(point))
    for names, point in re.findall(
        r"^\| (`.*`) \| (\d+) \|", (DOCS / "contract.md").read_text("utf-8"), re.MULTILINE
    )
    for name in re.findall(r"`(\w+)`", names)
}
N, KEY = 48, jax.random.key(0)
# Two fits of the same problem stop at different points within the tolerance, which is 1e-5 here.
AGREEMENT = 5e-4
# With so wide a tolerance, they stop after a fixed number of epochs.
TRAINING = {
    "learning_rate_init": 0.1,
    "alpha": 0.1,
    "tol": 1e3,
    "n_iter_no_change": 15,
    "max_iter": 30,
}
NETWORKS = ("MLPClassifier", "MLPRegressor", "NetworkClassifier", "NetworkRegressor")
BAYES = ("GaussianNB", "MultinomialNB", "BernoulliNB", "CategoricalNB")
NEIGHBOURS = ("KNeighborsClassifier", "KNeighborsRegressor")
NOT_TRIVIAL = {
    "SelectKBest": {"k": 2},
    "OneHotEncoder": {"columns": [2]},
    "OutlierScreen": {"threshold": 0.51},
    "KMeans": {"n_clusters": 3},
    "KMedoids": {"n_clusters": 3},
    "CompetitiveLearning": {"n_clusters": 3, "shuffle": False},
    "GaussianMixture": {"n_components": 2, "max_iter": 3000},
    "FuzzyART": {"beta": 0.5},
    "FuzzyARTMAP": {"beta": 0.5},
    "SOM": {"shape": (3, 4), "max_iter": 10},
    "SoftSOM": {"shape": (3, 4)},
    "GTM": {"shape": (4, 5), "basis_shape": (2, 2)},
    "DecisionTreeClassifier": {"max_depth": 3},
    "DecisionTreeRegressor": {"max_depth": 3},
    "RandomForestClassifier": {"n_estimators": 5, "max_depth": 3},
    "RandomForestRegressor": {"n_estimators": 5, "max_depth": 3},
    "GradientBoostingClassifier": {
        "n_estimators": 5,
        "max_leaf_nodes": 4,
        "l2_regularization": 0.1,
    },
    "GradientBoostingRegressor": {"n_estimators": 5, "max_leaf_nodes": 4, "l2_regularization": 0.1},
    "MLPClassifier": {"hidden_layer_sizes": 4, "activation": "tanh", **TRAINING},
    "MLPRegressor": {"hidden_layer_sizes": 4, "activation": "tanh", **TRAINING},
    "GaussianNB": {"var_smoothing": 0.1},
    "NetworkClassifier": {"network": eqx.nn.Linear(3, 3, key=KEY), **TRAINING},
    "NetworkRegressor": {"network": eqx.nn.MLP(3, "scalar", 4, 1, jnp.tanh, key=KEY), **TRAINING},
    "Perceptron": {"shuffle": False},
    "RBFNetwork": {"centers": 6},
    "KNeighborsRegressor": {"weights": "distance"},
    "CategoricalNB": {"min_categories": 3},
    "PCA": {"n_components": 2},
    "LVQ": {"n_prototypes": 2, "shuffle": False},
}
# Their draws or their updates follow the order of the rows.
FOLLOW_ORDER = (
    "KMeans",
    "KMedoids",
    "CompetitiveLearning",
    "GaussianMixture",
    "FuzzyART",
    "FuzzyARTMAP",
    "LVQ",
    "Perceptron",
    "RBFNetwork",
)
GIVE_DISTANCES = (
    "KMeans",
    "KMedoids",
    "CompetitiveLearning",
    "AgglomerativeClustering",
    "PCA",
    "ClassicalMDS",
    "MDS",
    "Sammon",
)
# They stop at a small step, which can be far from the optimum, or at a flat objective.
CREEP = ("GaussianMixture", "SoftSOM", "GTM", "MDS", "Sammon")
# A warm start does not lead them to the same model. Beside each is what `init` can be set to.
BOOSTERS = ("GradientBoostingClassifier", "GradientBoostingRegressor")
GO_ON_LEARNING = {"CompetitiveLearning": "cluster_centers", "SOM": "codebook"}
GO_ON_LEARNING |= dict.fromkeys(("LVQ", "Perceptron", *BOOSTERS, *NETWORKS))
ENSEMBLES = ["BaggingClassifier", "BaggingRegressor", "AdaBoostClassifier"]
TREES = [
    *ENSEMBLES,
    *BOOSTERS,
    *(name for name, kind in LEARNERS.items() if issubclass(kind, TreeLearner)),
]
# What each answers to only by jumps.
STILL = {
    **dict.fromkeys((*TREES, "KNeighborsClassifier", "BernoulliNB", "CategoricalNB"), ("rows",)),
    **dict.fromkeys(("OneHotEncoder", "SelectKBest", "OutlierScreen"), ("rows", "weights")),
    **dict.fromkeys(("KernelPerceptron", "SparseSVM", "MinMaxScaler", "KMedoids"), ("weights",)),
}


def build(kind, tol=1e-5):
    """A learner with default settings, and a `tol` of at most this. Others wrap an SVC."""
    fields = {field.name: field.default for field in dataclasses.fields(kind)}
    if kind is jl.Pipeline:
        return kind(jl.StandardScaler(), build(jl.SVC, tol))
    if kind.__name__ in ENSEMBLES:
        inner = (
            jl.DecisionTreeRegressor if kind is jl.BaggingRegressor else jl.DecisionTreeClassifier
        )
        return kind(inner(max_depth=2), n_estimators=4)
    if "learner" in fields:
        return kind(build(jl.SVC, tol))
    tol = tol**2 if kind.__name__ in CREEP else tol
    options = {name: min(tol, fields[name]) for name in ("tol", "eps") if name in fields}
    return kind(**options | NOT_TRIVIAL.get(kind.__name__, {}))


@dataclasses.dataclass
class Subject:
    name: str

    def __post_init__(self):
        self.kind = LEARNERS[self.name]
        self.classifies = build(self.kind)._classifies
        self.clusters = issubclass(self.kind, Clusterer)
        self.transforms = issubclass(self.kind, Transformer) and not self.clusters
        self.labelled = self.classifies or hasattr(build(self.kind), "classes")
        self.X, self.y = self.data(0)
        self.X_new = self.data(1)[0][:20]
        self.ones = np.ones(N, np.float32)
        self.learner = self.build()
        self.has_settings = bool(jax.tree.leaves(jl.partition(self.learner)[0]))

    def build(self, tol=1e-5):
        """A learner that needs no look at the values of X or y."""
        learner = build(self.kind, tol)
        if self.kind is jl.OneHotEncoder:
            return learner.replace(categories=[[0, 1, 2]])
        if self.kind is jl.GaussianMixture:
            return learner.replace(reg_covar=0.01)
        return learner.replace(classes=3) if self.labelled else learner

    def data(self, seed, n=N):
        X, y = problem(n, 3 if self.labelled else 0, seed)
        if self.kind is jl.OneHotEncoder:
            X[:, 2] = np.digitize(X[:, 2], [-0.5, 0.5])
        if (
            self.kind is jl.GaussianMixture
        ):  # Two groups that overlap, so that there is one optimum.
            X[:, 0] += 3.5 * (np.arange(n) % 2)
        if self.kind in (jl.GTM, jl.SoftSOM):  # Near a sheet, likewise.
            X *= np.float32([1.5, 1, 0.5])
        if self.name in (*BAYES, "Perceptron"):  # Classes that such simple models can tell apart.
            X = X / 2 + np.float32(2.5 if self.kind is jl.Perceptron else 1.5) * (
                np.eye(3, dtype="f4")[y] - 0.4
            )
        if self.kind is jl.MultinomialNB:
            X = np.exp(X)
        if self.kind is jl.CategoricalNB:
            X = np.digitize(X, [-0.5, 0.5]).astype(np.float32)
        return X, y

    def plain(self, X=None, y=None, weight=None, learner=None):
        X, y = self.X if X is None else X, self.y if y is None else y
        return (learner or self.learner).fit(X, y, sample_weight=weight, key=KEY)

    def scores(self, model, X=None):
        X = self.X_new if X is None else X
        if self.kind is jl.OutlierScreen:
            return model.transform(X) * model.weights(X)[..., None]
        if self.kind is jl.SimpleImputer:
            return model.transform(jnp.where(np.eye(*X.shape, dtype=bool), np.nan, X))
        if self.kind is jl.AgglomerativeClustering:
            return model.distances[..., -20:] + 0 * model.predict(X)[..., :1]
        if self.name in BAYES and len(model.classes) == 2:  # Log odds grow with the counts.
            return model.predict_proba(X)
        if self.clusters and not issubclass(self.kind, Transformer):
            return model.score_samples(X)
        if self.transforms or self.clusters:
            return model.transform(X)
        return model.predict(X) if isinstance(model, RegressorModel) else model.decision_function(X)


def only(condition):
    names = [name for name, kind in LEARNERS.items() if condition(name, kind)]
    return pytest.mark.parametrize("subject", names, indirect=True)


def for_two_classes(learner):
    is_custom = isinstance(learner, jl.NetworkClassifier)
    return learner.replace(network=eqx.nn.Linear(3, 1, key=KEY)) if is_custom else learner


def fit(learner, X, y, weight, key=KEY):
    return learner.fit(X, y, sample_weight=weight, key=key)


fit_batch = jax.jit(jax.vmap(fit))


def stack(members):
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *members)


def scaled(learner, factor):
    trainable, rest = jl.partition(learner)
    return jl.combine(
        jax.tree.map(
            lambda leaf: np.asarray(leaf) * factor if np.ndim(leaf) else leaf * factor, trainable
        ),
        rest,
    )


def differentiable_problem(subject, tol):
    """A loss, its arguments with some duplicate rows, and one direction for each argument."""
    rng = np.random.default_rng(2)
    rows = np.r_[np.arange(N - 6), np.arange(6)]
    trainable, rest = jl.partition(subject.build(tol).resolve(subject.X))
    point = (trainable, subject.X[rows].astype(float), rng.uniform(0.5, 1.5, N))
    point = jax.tree.map(lambda leaf: np.asarray(leaf, float), point)
    # Copies of a row move together: parting them is a kink.
    full = (
        jax.tree.map(lambda leaf: leaf * rng.uniform(0.5, 1), point[0]),
        rng.normal(size=subject.X.shape)[rows],
        rng.normal(size=N),
    )
    if subject.kind is jl.OneHotEncoder:
        full[1][:, 2] = 0
    if subject.kind is jl.CategoricalNB:
        full[1][:] = 0
    zero = jax.tree.map(np.zeros_like, full)
    directions = [(*zero[:i], full[i], *zero[i + 1 :]) for i in range(3)]

    def loss(point):
        model = fit(jl.combine(point[0], rest), point[1], subject.y[rows], point[2])
        return jnp.sum(jnp.sin(subject.scores(model)))

    return loss, point, directions


def spoiled(array, value):
    array = np.array(array, float)
    array.flat[4] = value
    return array


def fit_and_gradient(subject):
    def total(learner, X, y, weight):
        return jnp.sum(subject.scores(fit(learner, X, y, weight), X))

    return jax.value_and_grad(total, (0, 1, 3))


def check_bad_member(subject, status, position, value):
    good = [scaled(subject.learner, 1.0), subject.X, subject.y, subject.ones, KEY]
    bad = [*good[:position], value, *good[position + 1 :]]
    models = fit_batch(*stack([good, bad, good]))
    assert models.info.status.tolist() == [0, jl.Status[status], 0]
    assert models.info.converged.tolist() == [True, False, True]
    scores = np.asarray(subject.scores(models))
    assert np.isnan(scores[1]).all()
    assert_close(scores[2], subject.scores(subject.plain()), AGREEMENT)
    if subject.clusters:
        assert (models.labels[1] == -1).all()
        assert (models.predict(subject.X_new)[1] == -1).all()
    if subject.classifies:
        assert (models.predict_index(subject.X_new)[1] == -1).all()
        for predict in (models.predict, jax.jit(models.predict)):
            assert not np.isin(predict(subject.X_new)[1], models.classes).any()
