"""Which training rows matter? The gradient of a validation loss in their weights finds bad labels.

Usage: python examples/influential_rows.py [plot.png]
"""

import sys

import jax
import matplotlib.pyplot as plt
import numpy as np
import optax
from sklearn.datasets import make_moons

import jaxlearn as jl

(X, y), (X_val, y_val), (X_test, y_test) = (
    make_moons(n, noise=0.15, random_state=n) for n in (150, 100, 2000)
)
flipped = np.arange(len(y)) < 20
y = np.where(flipped, 1 - y, y)
learner = jl.LSSVC(jl.kernels.RBF(gamma=5.0), C=10.0)


@jax.jit
@jax.grad
def harm(weight):
    scores = learner.fit(X, y, sample_weight=weight).decision_function(X_val)
    return optax.sigmoid_binary_cross_entropy(3 * scores, y_val).mean()


slope = np.asarray(harm(np.ones(len(y))))
suspect = slope >= np.sort(slope)[-20]
print(f"Of the 20 most harmful rows, {np.sum(suspect & flipped)} have a flipped label.")
for name, weight in (("Before", np.ones(len(y))), ("After", ~suspect)):
    predicted = learner.fit(X, y, sample_weight=weight).predict(X_test)
    print(f"{name}: held-out error {1 - jl.metrics.accuracy_score(y_test, predicted):.2%}")

figure, ax = plt.subplots(figsize=(7, 3.8), layout="constrained")
top = np.abs(slope).max()
points = ax.scatter(*X.T, c=slope, cmap="coolwarm", vmin=-top, vmax=top, edgecolors="0.6")
ax.scatter(*X[flipped].T, s=150, facecolors="none", edgecolors="k", label="Flipped label")
figure.colorbar(points, label="Slope of the loss in the row's weight")
ax.legend()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "influential_rows.png")
