"""Train a recurrent network to complete waves of unknown frequency, phase and height.

Usage: python examples/recurrent_sequence.py [plot.png]
"""

import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxlearn as jl

SEEN, AHEAD = 16, 6


class Completer(eqx.Module):
    cell: eqx.nn.GRUCell
    head: eqx.nn.Linear

    def __call__(self, sequence):
        start = jnp.zeros(self.cell.hidden_size)
        return self.head(jax.lax.scan(lambda h, x: (self.cell(x, h), None), start, sequence)[0])


rng, (key, first, second) = np.random.default_rng(0), jax.random.split(jax.random.key(0), 3)
frequency, phase, height = rng.uniform([0.3, 0, 0.5], [0.9, 6.3, 1.5], (1000, 1, 3)).T.mT
waves = height * np.sin(frequency * np.arange(SEEN + AHEAD) + phase)
waves += 0.05 * rng.normal(size=waves.shape)
X, X_test, y, y_test = jl.train_test_split(waves[:, :SEEN, None], waves[:, SEEN:], key=key)

network = Completer(eqx.nn.GRUCell(1, 24, key=first), eqx.nn.Linear(24, AHEAD, key=second))
learner = jl.NetworkRegressor(network, learning_rate_init=0.02, batch_size=50, tol=0.01)
predicted = learner.fit(X, y, key=key).predict(X_test)
for name, guess in (("Repeating the last value", X_test[:, -1]), ("The network", predicted)):
    print(f"{name}: held-out error {np.mean((guess - y_test) ** 2):.3f}")

figure, ax = plt.subplots(figsize=(7, 3), layout="constrained")
for row in range(3):
    ax.plot(np.r_[X_test[row, :, 0], y_test[row]], f"C{row}")
    ax.plot(np.arange(SEEN, SEEN + AHEAD), predicted[row], f"C{row}o")
ax.axvline(SEEN - 0.5, color="grey")
ax.set(xlabel="time", title="Waves, and as dots the network's guesses")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "recurrent_sequence.png")
