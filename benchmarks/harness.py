"""Times contestants side by side, and a first call in a process of its own."""

import dataclasses
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jax

OURS = "jaxlearn"
_SECONDS_EACH, _MAX_REPEATS = 3.0, 15


@dataclasses.dataclass
class Case:
    """One row of a table.

    `build` returns a call for each contestant, and a function from a call's result to its quality.
    `cold` asks for the first call's time and peak memory too. `pause` is the seconds before each
    turn, which let the last contestant's threads stop spinning.
    """

    table: str
    name: str
    build: Callable
    cold: bool = False
    pause: float = 0.01


@dataclasses.dataclass
class Result:
    case: Case
    seconds: dict
    quality: dict
    first_call: float | None = None
    peak_gb: float | None = None

    def speedup(self, peer=None):
        """How many times faster we are than `peer`, or than the fastest one."""
        others = [time for name, time in self.seconds.items() if name != OURS]
        return (self.seconds[peer] if peer else min(others)) / self.seconds[OURS]


class Timed(NamedTuple):
    """The answer of a contestant in another process, which times itself."""

    seconds: float
    result: object


def _time(call):
    began = time.perf_counter()
    result = jax.block_until_ready(call())
    return result if isinstance(result, Timed) else (time.perf_counter() - began, result)


def _first_call(case):
    calls, _ = case.build()
    jax.block_until_ready(jax.numpy.zeros(1) + 1)  # Starting the backend is not compilation.
    seconds, _ = _time(calls[OURS])
    # Unlike getrusage, Linux's own high-water mark does not inherit the parent's.
    peak_kb = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return seconds, int(peak_kb) / 1e6


def measure(case):
    """Median warm times. Contestants take turns, so that a busy machine slows them alike."""
    calls, judge = case.build()
    times, quality = {}, {}
    for name, call in calls.items():
        seconds, outcome = _time(call)
        quality[name] = judge(name, outcome)
        # A peer's first call counts when it is too long to repeat, and ours never does.
        times[name] = [seconds] if OURS not in name and seconds > _SECONDS_EACH else []
    for _ in range(_MAX_REPEATS):
        for name, call in calls.items():
            if sum(times[name]) < _SECONDS_EACH or (OURS in name and len(times[name]) < 3):
                time.sleep(case.pause)
                times[name].append(_time(call)[0])
    result = Result(case, {name: statistics.median(own) for name, own in times.items()}, quality)
    if case.cold:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            result.first_call, result.peak_gb = pool.submit(_first_call, case).result()
    return result


def print_table(title, results):
    """Print the results as a Markdown table."""
    names = list(dict.fromkeys(name for result in results for name in result.seconds))
    header = ["Case", *(f"{name}, s" for name in names), "Ratio", "Quality, same order"]
    cold = any(result.case.cold for result in results)
    header += ["First call, s", "Peak, GB"] * cold
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for result in results:
        cells = [result.case.name]
        cells += [f"{result.seconds[n]:.3g}" if n in result.seconds else "" for n in names]
        ratio = f"{result.speedup():.2f}" if len(result.seconds) > 1 else ""
        cells += [ratio, ", ".join(result.quality.values())]
        if cold:
            cells += [f"{v:.2f}" if v else "" for v in (result.first_call, result.peak_gb)]
        print(f"| {' | '.join(cells)} |", flush=True)
