"""Learn a width for each feature of an RBF kernel, by gradient descent through an SVM's training.

Usage: python examples/learn_kernel.py [plot.png]
"""

import sys

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from sklearn.datasets import load_digits

import jaxlearn as jl

STEPS, FOLDS = 30, 3

# Is a digit odd or even? Some pixels say far more about that than others.
X, digit = load_digits(return_X_y=True)
order = np.random.default_rng(0).permutation(len(X))
X, y = X[order], np.where(digit[order] % 2, 1, -1)
X = (X - X[:500].mean(axis=0)) / np.maximum(X[:500].std(axis=0), 1)
X_train, y_train, X_test, y_test = X[:500], y[:500], X[500:], y[500:]


def logistic_loss(model, X, y):
    return optax.sigmoid_binary_cross_entropy(3 * model.decision_function(X), y > 0)


def report(name, svc):
    model = svc.fit(X_train, y_train)
    loss, error = logistic_loss(model, X_test, y_test).mean(), model.predict(X_test) != y_test
    print(f"{name}: held-out loss {loss:.4f}, error {error.mean():.2%}")


svc = jl.SVC(kernel=jl.kernels.RBF(gamma=np.full(64, 1 / 64)), C=1.0)
logs, fixed = jl.partition(jl.to_log(svc))
held_out = np.arange(len(X_train)) % FOLDS == np.arange(FOLDS)[:, None]


def cross_validated_loss(logs):
    svc = jl.from_log(jl.combine(logs, fixed))

    def fold_loss(held_out):
        model = svc.fit(X_train, y_train, sample_weight=~held_out)
        return jnp.sum(held_out * logistic_loss(model, X_train, y_train))

    return jax.lax.map(fold_loss, held_out).sum() / len(X_train)


optimiser = optax.adam(0.07)


@jax.jit
def step(logs, state):
    loss, grads = jax.value_and_grad(cross_validated_loss)(logs)
    updates, state = optimiser.update(grads, state)
    return optax.apply_updates(logs, updates), state, loss


report("Before", svc)
state, losses = optimiser.init(logs), []
for _ in range(STEPS):
    logs, state, loss = step(logs, state)
    losses.append(loss)
learned = jl.from_log(jl.combine(logs, fixed))
report("After", learned)

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
left.plot(losses)
left.set(xlabel="Step", ylabel="Cross-validated loss", title="Descent through the SVM")
figure.colorbar(right.imshow(learned.kernel.gamma.reshape(8, 8)), label="gamma")
right.set(title="How much each pixel counts", xticks=[], yticks=[])
path = sys.argv[1] if len(sys.argv) > 1 else "learn_kernel.png"
figure.savefig(path)
print(f"Saved {path}")
