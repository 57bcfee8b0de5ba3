"""Medians, and the tables that show them."""

import subprocess
import time
from collections.abc import Callable
from statistics import median

from benchmarks.common import row


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def median_ms(work: Callable[[], object], repeats: int, *, budget: float = 1.5) -> float:
    """After one run to warm up. Slow work stops early, at three runs or `budget` seconds."""
    work()
    times: list[float] = []
    while len(times) < repeats and (len(times) < 3 or sum(times) < budget):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return 1000 * median(times)


def seconds_to_run(*command: object, **options) -> float:
    began = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{command} failed: {done.stderr}")
    return time.perf_counter() - began
