"""What a plain call does around its compiled programs: threads, and a progress bar."""

import contextlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jaxtyping import Array


def count_lanes(array: Array) -> int:
    """How many programs to run at once where `array` lives.

    A program of many tiny operations leaves a CPU's other cores idle.
    """
    if any(device.platform != "cpu" for device in array.devices()):
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, 8)


@contextlib.contextmanager
def threads(count: int) -> Iterator[Callable[..., Future]]:
    """A context that gives a ``submit``. Leaving it, as by Ctrl-C, drops what has not begun."""
    # These settings belong to a thread, and a new one would not inherit them.
    x64, device = jax.enable_x64.value, jax.default_device.value

    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        with jax.enable_x64(x64), jax.default_device(device):
            return function(*arguments)

    pool = ThreadPoolExecutor(count)
    try:
        yield lambda *job: pool.submit(call, *job)
    finally:
        pool.shutdown(cancel_futures=True)


def progress_bar(title: str | None, total: int | None = None) -> Any:
    """A context that gives a tqdm bar, or None if there is no `title`."""
    if title is None:
        return contextlib.nullcontext()
    from tqdm.auto import tqdm

    return tqdm(desc=title, total=total)


def in_turns(job: Callable[[Any], Any], count: int, lanes: int, title: str | None) -> list[Any]:
    """``job(number)`` for each number under `count`, on threads. Ctrl-C acts between jobs."""

    def finish(number: int) -> Any:
        return jax.block_until_ready(job(np.int32(number)))

    results = []
    with progress_bar(title, count) as bar, threads(lanes) as submit:
        for pending in [submit(finish, number) for number in range(count)]:
            results.append(pending.result())
            if bar is not None:
                bar.update()
    return results


def joined(parts: list[Any]) -> Any:
    """Concrete PyTrees stacked. On the device, each number of parts would compile a program."""
    return jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *jax.device_get(parts)))
