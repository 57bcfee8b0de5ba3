"""Start-up, beside the import of torch and FastAPI."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.common import row
from benchmarks.service.harness import ITOCAST, Server
from benchmarks.speed.timing import heading, seconds_to_run

ROUNDS = 5
IMPORT = "import os, torch, fastapi; os._exit(0)"
"""It leaves at once, since tearing torch down is no part of importing it."""


def help_imports_torch() -> bool:
    traced = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    trace = subprocess.run([ITOCAST, "--help"], env=traced, capture_output=True, text=True).stderr
    assert "typer" in trace
    return bool(re.search(r"\| +torch$", trace, re.MULTILINE))


def run(options, folder: Path) -> None:
    rounds = []
    for _ in range(ROUNDS):
        with Server(options, folder) as server:
            ready, megabytes = server.seconds_to_ready, server.megabytes()
        others = seconds_to_run(sys.executable, "-c", IMPORT), seconds_to_run(ITOCAST, "--help")
        rounds.append((*others, ready))
    imported, *_ = medians = np.median(rounds, axis=0)
    heading("", "Seconds", "Ratio")
    names = ("Importing torch and FastAPI", "`itocast --help`", "`itocast serve`, until ready")
    for name, seconds in zip(names, medians, strict=True):
        row(name, f"{seconds:.2f}", f"{seconds / imported:.2f}x")
    print(f"\nThe server holds {megabytes:.0f} MB when it is ready.")
    print(f"`itocast --help` imports torch: {help_imports_torch()}")
