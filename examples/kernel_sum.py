"""Learn the weights of a sum of kernels: the data has a trend and a cycle, and nothing rough.

Usage: python examples/kernel_sum.py [plot.png]
"""

import sys

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxlearn as jl


class Cycle(jl.kernels.Kernel):
    period: float = jl.setting(1.0, jl.POSITIVE, trainable=False)

    def evaluate(self, x, z):
        return jnp.exp(-2 * jnp.sum(jnp.sin(jnp.pi * (x - z) / self.period) ** 2))


def truth(X):
    return 0.5 * X[:, 0] + np.sin(2 * np.pi * X[:, 0])


rng = np.random.default_rng(0)
X, X_test = rng.uniform(-2, 2, (100, 1)), np.linspace(-2, 4, 400)[:, None]
y = truth(X) + 0.25 * rng.normal(size=100)

parts = {
    "linear": jl.kernels.Linear(),
    "period 1": Cycle(1.0),
    "period 0.7": Cycle(0.7),
    "rough": jl.kernels.Laplacian(5.0),
}
first, *others = (1.0 * kernel for kernel in parts.values())
learner = jl.KernelRidge(sum(others, first), alpha=0.1)

result = jl.tune(learner, X, y, objective="loo", tol=1e-4)

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
left.plot(X, y, "k.", X_test, truth(X_test), "k:")
for name, model in (("Before", learner.fit(X, y)), ("After", result.model)):
    predicted = model.predict(X_test)
    print(
        f"{name}: held-out error {jl.metrics.root_mean_squared_error(truth(X_test), predicted):.3f}"
    )
    left.plot(X_test, predicted, label=name)
left.legend()
left.set(xlabel="x", ylabel="y", title="Beyond the data")
learned = jax.tree.leaves(
    result.best.kernel, is_leaf=lambda part: isinstance(part, jl.kernels.Constant)
)
right.bar(parts.keys(), [part.value for part in learned if isinstance(part, jl.kernels.Constant)])
right.set(yscale="log", ylabel="Weight", title="Each began at 1")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "kernel_sum.png")
