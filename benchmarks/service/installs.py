"""Serve from a wheel, then from `pip install git+file://`: python -m benchmarks.service.installs

Each runs in a new environment with no extras, from a folder outside the checkout.
"""

import os
import subprocess
import tempfile
import venv
from pathlib import Path

from benchmarks.service.harness import Server, arguments

CHECKOUT = Path(__file__).parents[2]


def exercise(server: Server) -> None:
    for page in ("/", "/docs", "/openapi.json"):
        server.client.get(page).raise_for_status()
    cards = server.client.get("/v1/models").json()["models"]
    for card in cards:
        reply = server.client.post(f"/v1/models/{card['name']}/forecast", json=card["example"])
        assert server.replays(reply.raise_for_status().json())
    names = ", ".join(card["name"] for card in cards)
    print(f"  served {names}, at a peak of {server.megabytes('VmHWM'):.0f} MB", flush=True)


def main() -> None:
    options = arguments(__doc__)
    os.environ.pop("PYTHONPATH", None)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        venv.create(folder / "environment", with_pip=True)
        programs = folder / "environment" / "bin"

        def pip(*words: object) -> None:
            subprocess.run([programs / "pip", "--quiet", *map(str, words)], cwd=folder, check=True)

        pip("wheel", "--no-deps", CHECKOUT)
        (wheel,) = folder.glob("*.whl")
        print(f"The wheel is {wheel.stat().st_size / 1e6:.1f} MB.")
        for source in (wheel, f"git+{CHECKOUT.as_uri()}"):
            print(source, flush=True)
            pip("install", "--constraint", CHECKOUT / "constraints.txt", source)
            with Server(options, folder, program=programs / "itocast") as server:
                exercise(server)
            pip("uninstall", "--yes", "itocast")


if __name__ == "__main__":
    main()
