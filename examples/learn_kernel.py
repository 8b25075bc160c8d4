"""Which features matter? Learn a width for each, by gradient descent through an SVM's training.

Usage: python examples/learn_kernel.py [plot.png]
"""

import sys

import jax
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_moons

import jaxlearn as jl

# Two interleaved moons, hidden among 18 columns of noise.
moons, y = make_moons(2500, noise=0.2, random_state=0)
X = np.c_[moons / moons.std(axis=0), np.random.default_rng(0).normal(size=(2500, 18))]
key = jax.random.key(0)
X_train, X_test, y_train, y_test = jl.train_test_split(X, y, test_size=0.8, key=key)

result = jl.tune(jl.SVC(), X_train, y_train, per_feature=True, key=key)

for name, model in (("Before", jl.SVC().fit(X_train, y_train)), ("After", result.model)):
    print(
        f"{name}: held-out error {1 - jl.metrics.accuracy_score(y_test, model.predict(X_test)):.2%}"
    )

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
left.plot(result.history)
left.set(xlabel="Step", ylabel="Cross-validated loss", title="Three descents through the SVM")
right.bar(range(20), result.best.kernel.gamma, color=["C1"] * 2 + ["C0"] * 18)
right.set_yscale("log")
right.set(xlabel="Feature", ylabel="gamma", xticks=range(0, 20, 2), title="Two features matter")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "learn_kernel.png")
