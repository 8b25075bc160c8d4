import _thread
import threading
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn.core.driver import UNLIMITED, Iterate, Runs, advance, run_in_chunks
from jaxlearn.core.status import flag
from tests.support import assert_close, problem


class Shrink(NamedTuple):
    """Each run multiplies a number by its factor until it is below 0.01."""

    factors: jax.Array
    max_iter = 40

    def step(self, member, now):
        value = now.values * self.factors[member]
        return Iterate(value, flag(jl.Status.RUNNING, ~(value < 0.01)), now.n_iter + 1, value)


class Endless(Shrink):
    max_iter = int(UNLIMITED)


def begin(count, fault=0):
    ones, running = jnp.ones(count), jnp.full(count, flag(jl.Status.RUNNING))
    return Runs.begin(Iterate(ones, running, jnp.zeros(count, jnp.int32), ones), jnp.int32(fault))


@pytest.mark.parametrize("chunked", [False, True])
def test_each_run_ends_by_itself_at_its_cap_or_on_nan(chunked):
    task = Shrink(jnp.array([0.5, 1.0, np.nan, 0.05, 0.5]))
    runs = run_in_chunks(task, begin(5), None) if chunked else advance(task, begin(5), UNLIMITED)
    ends = [jl.Status(status).name for status in runs.now.status.tolist()]
    assert ends == ["CONVERGED", "MAX_ITER", "OVERFLOW", "CONVERGED", "CONVERGED"]
    assert runs.now.n_iter.tolist() == [7, 40, 1, 2, 7]
    assert_close(runs.history[0, :7], 0.5 ** np.arange(1, 8))
    assert np.isnan(runs.history[0, 7:]).all()


def test_bad_input_takes_no_step():
    runs = advance(Shrink(jnp.ones(1)), begin(1, jl.Status.NAN_IN_X.value), UNLIMITED)
    assert (runs.info.status, runs.info.n_iter) == (jl.Status.NAN_IN_X, 0)


def test_ctrl_c_stops_a_plain_call():
    threading.Timer(1.0, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        run_in_chunks(Endless(jnp.ones(2)), begin(2), None)


def test_a_fit_shows_progress_and_warns_at_its_cap(capsys):
    with pytest.warns(jl.ConvergenceWarning, match="max_iter"):
        model = jl.SVC(max_iter=5).fit(*problem(), progress=True)
    assert (model.info.status, model.info.n_iter) == (jl.Status.MAX_ITER, 5)
    assert "SVC: 5it" in capsys.readouterr().err
