import ast
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxlearn as jl
from examples import two_processes as example
from tests.support import assert_close

HERE = Path(__file__).parent
ON_CPU = {**os.environ, "JAX_PLATFORMS": "cpu", "PYTHONPATH": str(HERE.parents[1])}


FIRST = "KMeans or GaussianMixture or MLP or either_kind or own_rows or keep_the_order or folds"


@pytest.mark.parametrize("chosen", [FIRST, f"not ({FIRST})"], ids=["first", "rest"])
def test_on_eight_simulated_devices(chosen):
    command = [sys.executable, "-m", "pytest", "-q", "-n0", HERE / "on_eight.py", "-k", chosen]
    subprocess.run(command, env=ON_CPU | {"JAX_NUM_CPU_DEVICES": "8"}, check=True, timeout=900)


def run_pair(script, checkpoint):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    environment = {name: value for name, value in ON_CPU.items() if "proxy" not in name.lower()}
    commands = ([sys.executable, script, address, str(number), checkpoint] for number in (0, 1))
    pair = [
        subprocess.Popen(own, env=environment, stdout=subprocess.PIPE, text=True)
        for own in commands
    ]
    try:
        return [(own.communicate(timeout=240)[0], own.returncode) for own in pair]
    finally:
        for own in pair:
            own.kill()


def printed(name, output):
    return ast.literal_eval(re.search(f"{name} (.*)", output)[1])


def test_two_processes_agree_with_one_and_resume_after_a_death(tmp_path):
    X = np.concatenate([example.own_rows(0), example.own_rows(1)])
    (output, survivor), (_, victim) = run_pair(HERE / "member.py", tmp_path / "state")
    assert victim == 9
    assert survivor != 0
    y = X[:, 0] > 1
    assert_close(
        printed("Accuracy", output), np.mean(jl.GaussianNB().fit(X, y).predict(X) == y), 1e-3
    )
    assert_close(
        printed("Centres", output), jl.KMeans(2, init=np.eye(2, 3)).fit(X).cluster_centers, 1e-3
    )
    expected = example.LEARNER.fit(X, key=example.KEY(0)).means
    for output, code in run_pair(example.__file__, tmp_path / "state"):
        assert (code, "Resuming after 3" in output) == (0, True)
        assert_close(np.sort(printed("Means", output), axis=0), np.sort(expected, axis=0), 5e-3)
