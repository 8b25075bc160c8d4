"""Draw a version space with each method's centre, and each method's way to the Bayes point.

Usage: python examples/version_space_pictures.py folder [data.csv]

The data file is as in compare_kernel_machines.py.
"""

import sys
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
from compare_kernel_machines import kernels, load

import jaxlearn as jl

KEY = jax.random.key(0)
folder = Path(sys.argv[1])


def iterative_methods(**settings):
    return {
        "perceptron": jl.KernelPerceptron(**settings),
        "Bayes perceptron": jl.BayesPerceptron(**settings),
        "analytic centre": jl.AnalyticCenterMachine(**settings),
        "balancing board": jl.BalancingBoardMachine(**settings),
        "billiard": jl.BilliardBayesPointMachine(n_samples=256, **settings),
        "exact p-centre": jl.PCenterMachine(**settings),
        "approximate p-centre": jl.PCenterMachine(exact=False, **settings),
    }


# Three rows in three dimensions, so that the methods that need an inverse have one.
X, y = np.array([[1.0, 0, 0], [1, 2, 0], [1, -1, -3]]), np.array([1, 1, -1])
hard = {"kernel": jl.kernels.Linear(), "ridge": 0.0, "bias": 0.0}
learners = iterative_methods(**hard) | {
    "direct SVM": jl.DirectSVM(**hard),
    "direct Bayes point": jl.DirectBayesPointMachine(**hard),
    "sparse SVM": jl.SparseSVM(C=np.inf, **hard),
}
centers = {name: learner.fit(X, y, key=KEY).coef for name, learner in learners.items()}
bounds = {"lower": np.where(y > 0, 0, -np.inf), "upper": np.where(y > 0, np.inf, 0)}
centers["SVM"] = jl.solvers.solve_dual(hard["kernel"], X, y, total=None, **bounds).coef @ X
ax = plt.subplots(figsize=(7, 4.5), layout="constrained")[1]
jl.plot.version_space(X, y, centers, key=KEY, ax=ax)
ax.figure.savefig(folder / "version_space.png")

X, y = load(sys.argv[2] if len(sys.argv) > 2 else None)
rows = np.random.default_rng(0).permutation(len(X))[: len(X) * 3 // 5]
X, y = (X[rows] - X[rows].mean(axis=0)) / X[rows].std(axis=0), y[rows]
hard = {"kernel": kernels(X.shape[1])[0], "ridge": 0.0}
gram = np.asarray(hard["kernel"](X), float) + 1


def direction(model):
    coef = np.zeros(len(X))
    coef[np.asarray(model.support)] = model.dual_coef[0]
    return coef / np.sqrt(coef @ gram @ coef)


many_balls = jl.BilliardBayesPointMachine(n_samples=256, **hard)
bayes_point = direction(many_balls.replace(n_balls=256).fit(X, y, key=jax.random.key(1)))
ax = plt.subplots(figsize=(7, 4.2), layout="constrained")[1]
for name, learner in iterative_methods(**hard).items():
    state, iterations, angles = learner.init(X, y, key=KEY), [], []
    while state.info.status == jl.Status.RUNNING:
        state = learner.step(state, X, y)
        cosine = direction(learner.finish(state, X, y)) @ gram @ bayes_point
        iterations.append(state.info.n_iter)
        angles.append(np.degrees(np.arccos(cosine)))
    ax.plot(iterations, angles, ".-", label=name)
    print(f"{name}: {angles[-1]:.1f}° after {iterations[-1]} iterations")
ax.set(xscale="log", xlabel="Iterations", ylabel="Angle to the Bayes point, degrees", ylim=0)
ax.legend(fontsize="small")
ax.figure.savefig(folder / "convergence.png")
