"""The regions of three simple classifiers.

Usage: python examples/simple_classifiers.py [plot.png]
"""

import sys

import jax
import matplotlib.pyplot as plt
from sklearn.datasets import make_moons

import jaxlearn as jl

X, y = make_moons(150, noise=0.2, random_state=0)
figure, panels = plt.subplots(1, 3, figsize=(10, 3), layout="constrained")
for panel, learner in zip(
    panels, (jl.KNeighborsClassifier(15), jl.GaussianNB(), jl.GLVQ(3)), strict=True
):
    model = learner.fit(X, y, key=jax.random.key(0))
    jl.plot.decision_boundary(model, X, y, ax=panel).set_title(type(learner).__name__)
panels[2].plot(*model.prototypes.T, "k*", markersize=12)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "simple_classifiers.png")
