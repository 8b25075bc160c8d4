"""Too much weight decay underfits, and too little overfits. The sweep is one vmap.

Usage: python examples/overfitting.py [plot.png]
"""

import sys

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxlearn as jl

rng = np.random.default_rng(0)
X, grid = rng.uniform(-1, 1, (30, 1)), np.linspace(-1, 1, 200)[:, None]
y, truth = np.sin(5 * X[:, 0]) + 0.3 * rng.normal(size=30), np.sin(5 * grid[:, 0])

mlp = jl.MLPRegressor((20, 20), "tanh", solver="lbfgs", tol=0, max_iter=1000)
alphas = {"Underfitted": 5.0, "Overfitted": 1e-6, "About right": 0.1}
models = jax.vmap(lambda alpha: mlp.replace(alpha=alpha).fit(X, y, key=jax.random.key(0)))(
    jnp.array(list(alphas.values()))
)

figure, panels = plt.subplots(1, 3, figsize=(10, 3), sharey=True, layout="constrained")
for panel, (name, alpha), curve in zip(panels, alphas.items(), models.predict(grid), strict=True):
    print(f"{name}: held-out error {np.mean((curve - truth) ** 2):.3f}")
    panel.plot(grid, truth, "grey", grid, curve, "C1", X, y, "C0.")
    panel.set(title=f"{name}: alpha = {alpha:g}", ylim=(-2, 2))
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "overfitting.png")
