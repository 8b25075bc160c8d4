"""Train a convolutional network of Equinox layers on images of digits.

Usage: python examples/convolutional_digits.py [plot.png]
"""

import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
from sklearn.datasets import load_digits

import jaxlearn as jl

key, *keys = jax.random.split(jax.random.key(0), 4)
digits = load_digits()
images = digits.images[:, None] / 16  # One channel of 8 × 8.
X, X_test, y, y_test = jl.train_test_split(images, digits.target, key=key)

network = eqx.nn.Sequential(
    [
        eqx.nn.Conv2d(1, 16, kernel_size=3, key=keys[0]),
        eqx.nn.Lambda(jax.nn.relu),
        eqx.nn.Lambda(jnp.ravel),
        eqx.nn.Linear(16 * 6 * 6, 64, key=keys[1]),
        eqx.nn.Lambda(jax.nn.relu),
        eqx.nn.Dropout(0.3),
        eqx.nn.Linear(64, 10, key=keys[2]),
    ]
)
learner = jl.NetworkClassifier(network, learning_rate_init=0.005, batch_size=64, tol=0.002)
model = learner.fit(X, y, key=key)
predicted = model.predict(X_test)
print(f"Held-out accuracy {jl.metrics.accuracy_score(y_test, predicted):.1%}")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
jl.plot.learning_curve(model, ax=left)
jl.plot.confusion_matrix(y_test, predicted, ax=right)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "convolutional_digits.png")
