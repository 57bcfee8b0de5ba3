"""Time the service and the commands: python -m benchmarks.speed [--only PART ...]"""

import os
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.service.harness import arguments

PARTS = ("requests", "stages", "throughput", "chronos2", "hospital", "starting")
PARTS += ("commands", "objectives")


def main() -> None:
    options = arguments(__doc__, *PARTS, seconds=15, repeats=21, patients=1000, samples=0)
    os.environ |= {"OMP_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"}
    for part in options.only:
        module = import_module(f"{__package__}.{part}")
        print(f"\n## {module.__doc__.splitlines()[0]}\n", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            module.run(options, Path(folder))


if __name__ == "__main__":
    main()
