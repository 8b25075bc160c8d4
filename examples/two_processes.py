"""Fit a mixture in two processes that each hold half of the rows, and resume it after a crash.

Start both, on one machine or two:

    python examples/two_processes.py 127.0.0.1:7654 0 state.safetensors &
    python examples/two_processes.py 127.0.0.1:7654 1 state.safetensors

If one dies, the other ends with an error. Started again, they go on from the last saved step.
"""

import sys
from pathlib import Path

import jax
import numpy as np

import jaxlearn as jl

LEARNER, KEY = jl.GaussianMixture(2, tol=1e-6), jax.random.key


def own_rows(process):
    """Stands for reading one process's part of a data set."""
    rng = np.random.default_rng(process)
    return (rng.normal(size=(5000, 3)) + 2 * rng.integers(0, 2, (5000, 1))).astype("f4")


def join(address, process):
    """All the rows as one array, of which this process holds its own."""
    jax.distributed.initialize(
        address, 2, process, coordinator_bind_address=address, heartbeat_timeout_seconds=10
    )
    rows = jax.NamedSharding(jax.make_mesh((jax.device_count(),), ("rows",)), jax.P("rows"))
    return jax.make_array_from_process_local_data(rows, own_rows(process))


def fit(X, checkpoint, after_step=lambda state: None):
    state = LEARNER.init(X, key=KEY(0))
    if checkpoint.exists():
        state = jax.tree.unflatten(jax.tree.structure(state), jl.load(checkpoint))
        print(f"Resuming after {state.info.n_iter} iterations")
    while state.info.status == jl.Status.RUNNING:
        state = LEARNER.step(state, X)
        if jax.process_index() == 0:
            jl.save(checkpoint, jax.tree.leaves(state))
        after_step(state)
    return LEARNER.finish(state, X)


if __name__ == "__main__":
    model = fit(join(sys.argv[1], int(sys.argv[2])), Path(sys.argv[3]))
    print("Means", np.asarray(model.means).tolist())
