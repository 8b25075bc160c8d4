"""Every learner that the package exports, with data, as the contract suite meets it."""

import dataclasses
import inspect
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxlearn as jl
from jaxlearn.core.learner import Learner
from jaxlearn.core.model import RegressorModel
from jaxlearn.core.transformer import Transformer
from tests.support import (
    problem,
)

DOCS = Path(__file__).parents[1] / "docs"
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
NOT_TRIVIAL = {
    "SelectKBest": {"k": 2},
    "OneHotEncoder": {"columns": [2]},
    "OutlierScreen": {"threshold": 0.51},
}


def build(kind, tol=1e-5):
    """A learner with default settings, and a `tol` of at most this. Others wrap an SVC."""
    fields = {field.name: field.default for field in dataclasses.fields(kind)}
    if kind is jl.Pipeline:
        return kind(jl.StandardScaler(), build(jl.SVC, tol))
    if "learner" in fields:
        return kind(build(jl.SVC, tol))
    options = {"tol": min(tol, fields["tol"])} if "tol" in fields else {}
    return kind(**options, **NOT_TRIVIAL.get(kind.__name__, {}))


@dataclasses.dataclass
class Subject:
    name: str

    def __post_init__(self):
        self.kind = LEARNERS[self.name]
        self.classifies = build(self.kind)._classifies
        self.transforms = issubclass(self.kind, Transformer)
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
        return learner.replace(classes=3) if self.labelled else learner

    def data(self, seed, n=N):
        X, y = problem(n, 3 if self.labelled else 0, seed)
        if self.kind is jl.OneHotEncoder:
            X[:, 2] = np.digitize(X[:, 2], [-0.5, 0.5])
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
        if self.transforms:
            return model.transform(X)
        return model.predict(X) if isinstance(model, RegressorModel) else model.decision_function(X)


def fit(learner, X, y, weight, key=KEY):
    return learner.fit(X, y, sample_weight=weight, key=key)


fit_batch = jax.jit(jax.vmap(fit))


def stack(members):
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *members)


def scaled(learner, factor):
    trainable, rest = jl.partition(learner)
    return jl.combine(jax.tree.map(lambda leaf: leaf * factor, trainable), rest)
