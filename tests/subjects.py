"""Every learner that the package exports, with data, as the contract suite meets it."""

import dataclasses
import inspect
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxlearn as jl
from jaxlearn.core.learner import Classifier, Learner
from jaxlearn.core.model import RegressorModel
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


def build(kind, tol=1e-5):
    """A learner with default settings, and a `tol` of at most this. A wrapper wraps an SVC."""
    fields = {field.name: field.default for field in dataclasses.fields(kind)}
    options = {"tol": min(tol, fields["tol"])} if "tol" in fields else {}
    return kind(build(jl.SVC, tol)) if "learner" in fields else kind(**options)


@dataclasses.dataclass
class Subject:
    name: str

    def __post_init__(self):
        self.kind = LEARNERS[self.name]
        self.classifies = issubclass(self.kind, Classifier)
        self.X, self.y = self.data(0)
        self.X_new = self.data(1)[0][:20]
        self.ones = np.ones(N, np.float32)
        self.learner = self.build()

    def build(self, tol=1e-5):
        learner = build(self.kind, tol)
        return learner.replace(classes=3) if self.classifies else learner

    def data(self, seed, n=N):
        return problem(n, 3 if self.classifies else 0, seed)

    def plain(self, X=None, y=None, weight=None, learner=None):
        X, y = self.X if X is None else X, self.y if y is None else y
        return (learner or self.learner).fit(X, y, sample_weight=weight, key=KEY)

    def scores(self, model, X=None):
        method = model.predict if isinstance(model, RegressorModel) else model.decision_function
        return method(self.X_new if X is None else X)


def fit(learner, X, y, weight, key=KEY):
    return learner.fit(X, y, sample_weight=weight, key=key)


fit_batch = jax.jit(jax.vmap(fit))


def stack(members):
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *members)


def scaled(learner, factor):
    trainable, rest = jl.partition(learner)
    return jl.combine(jax.tree.map(lambda leaf: leaf * factor, trainable), rest)
