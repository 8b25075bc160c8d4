"""Train a neural feature map end to end, through the training of the SVM that stands on it.

Usage: python examples/deep_kernel.py [plot.png]
"""

import sys

import equinox as eqx
import jax
import matplotlib.pyplot as plt
from sklearn.datasets import load_digits

import jaxlearn as jl

key = jax.random.key(0)
X, y = load_digits(n_class=5, return_X_y=True)
X_train, X_test, y_train, y_test = jl.train_test_split(X / 16, y, test_size=0.5, key=key)

# From 64 pixels to a plane, where the machine draws its boundaries.
network = eqx.nn.MLP(64, 2, width_size=32, depth=1, activation=jax.nn.tanh, key=key)
svc = jl.SVC(jl.kernels.FeatureMap(network, kernel=jl.kernels.RBF()))

result = jl.tune(svc, X_train, y_train, key=key)

figure, panels = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
models = {"Before": svc.fit(X_train, y_train), "After": result.model}
for panel, (name, model) in zip(panels, models.items(), strict=True):
    error = 1 - jl.metrics.accuracy_score(y_test, model.predict(X_test))
    print(f"{name}: held-out error {error:.2%}")
    points = panel.scatter(*model.kernel.features(X_test).T, c=y_test, s=10, cmap="tab10", vmax=9)
    panel.set(title=f"{name}: {error:.1%} held-out error", xticks=[], yticks=[])
figure.legend(*points.legend_elements(), title="Digit", loc="outside right center")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "deep_kernel.png")
