"""One of the two processes of test_devices.py: ``member.py address number checkpoint``."""

import os
import sys
from pathlib import Path

import jax
import numpy as np

import jaxlearn as jl
from examples import two_processes as example

if __name__ == "__main__":
    number = int(sys.argv[2])
    X = example.join(sys.argv[1], number)
    y = jax.make_array_from_process_local_data(X.sharding, example.own_rows(number)[:, 0] > 1)
    bayes = jl.GaussianNB(classes=[False, True]).fit(X, y)
    print("Accuracy", float((bayes.predict(X) == y).mean()))
    centres = jl.KMeans(2, init=np.eye(2, 3), max_iter=10_000).fit(X).cluster_centers
    print("Centres", np.asarray(centres).tolist(), flush=True)
    example.fit(
        X, Path(sys.argv[3]), lambda state: number and state.info.n_iter >= 3 and os._exit(9)
    )
