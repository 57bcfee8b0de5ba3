"""The paper's Figures 2 and 3: one test patient's history and forecast, from a bundled model."""

import json
import subprocess
import sys
from pathlib import Path

import polars as pl

from model import checkpoint
from training.readers.physionet import read_physionet2012
from training.simulators import lung_cancer


def draw(model: str, events: pl.DataFrame, origin: float, out: Path) -> None:
    """`events` are one patient's. Their doses after the origin are the plan."""
    spec = checkpoint.load(checkpoint.locate(model)).manifest.spec
    request = {"covariates": {}, "observations": [], "origin": origin}
    request |= {"treatments": [], "plan": []} if spec.treatments else {}
    for event in events.iter_rows(named=True):
        name, time, value = event["variable"], event["time"], event["value"]
        if name in spec.covariates:
            request["covariates"][name] = value if spec.covariates[name].levels else float(value)
        elif name in spec.treatments:
            dose = {"time": time, "treatment": name, "amount": float(value)}
            request["treatments" if time < origin else "plan"].append(
                dose | {"duration": event["duration"]}
            )
        elif name in spec.measured and time <= origin:
            value = value if spec.measured[name].levels else float(value)
            request["observations"].append({"time": time, "variable": name, "value": value})
    command = [Path(sys.executable).with_name("itocast"), "forecast", model, "-", "--plot", out]
    subprocess.run(command, input=json.dumps(request), text=True, check=True, capture_output=True)
    print(f"Wrote {out}")


def main(data: Path | None = None, out: Path = Path("runs/paper")):
    """Figure 3 needs DATA, PhysioNet's folder. Each shows a first complete test patient."""
    out.mkdir(parents=True, exist_ok=True)
    simulation = lung_cancer.simulate(20, seed=1000)
    first = simulation.events.filter(variable="end", value="completed")["patient"][0]
    draw("lung-cancer", simulation.events.filter(patient=first), 182.0, out / "figure-2.html")
    if data:
        events = read_physionet2012(sorted(data.glob("set-[ab]*"))).filter(split="test")
        first = events.filter(pl.col("time") > 23, variable="MAP")["patient"].min()
        draw("icu-vitals", events.filter(patient=first), 24.0, out / "figure-3.html")
