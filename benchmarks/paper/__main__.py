"""`python -m benchmarks.paper table N`, and `figures`."""

import json
import time
from pathlib import Path

import numpy as np
import typer
from scipy import stats

from benchmarks.common import hardware
from benchmarks.paper import figures, icu, lung
from benchmarks.paper.models import MODELS

app = typer.Typer()
app.command("figures")(figures.main)
USUAL = {"noise": 0.1, "missing": 0.5}
CONDITIONS = {
    1: [USUAL],
    2: [USUAL | {"noise": each} for each in (0.01, 0.1, 0.5)],
    3: [USUAL | {"missing": each} for each in (0.2, 0.5, 0.8)],
    4: [{}],
}


def cell(values: list[float]) -> str:
    """The mean over seeds, and half the width of its 95% interval."""
    if len(values) == 1:
        return f"{values[0]:.4g}"
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{np.mean(values):.4g} ± {half:.2g}"


@app.command()
def table(
    number: int,
    data: Path | None = None,
    seeds: str = "0,1,2",
    steps: int = 600,
    width: int = 64,
    runs: Path = Path("runs/paper"),
):
    """Finished runs are reused and a cut one resumes. Table 4 needs DATA, PhysioNet's folder.

    STEPS and WIDTH are for the paper's three models.
    """
    if number == 4 and data is None:
        raise typer.BadParameter(
            "Table 4 needs the folder of set-a and set-b.", param_hint="--data"
        )
    lines = []
    for condition in CONDITIONS[number]:
        label = ", ".join(f"{name} {value}" for name, value in condition.items()) or "ICU"
        for model in MODELS:
            results = []
            for seed in map(int, seeds.split(",")):
                size = "" if model == "default" else f"-{steps}-{width}"
                folder = runs / f"{label.replace(', ', '-').replace(' ', '-')}-{model}{size}-{seed}"
                if not (folder / "scores.json").exists():
                    began, sizes = time.process_time(), {"steps": steps, "width": width}
                    scores = (
                        icu.run(
                            model, seed, folder, sources=sorted(data.glob("set-[ab]*")), **sizes
                        )
                        if number == 4
                        else lung.run(model, seed, folder, **sizes, **condition)
                    )
                    scores["Seconds"] = round(time.process_time() - began)
                    (folder / "scores.json").write_text(json.dumps(scores))
                results.append(json.loads((folder / "scores.json").read_text()))
            if not lines:
                lines += [["Data", "Model", *results[0]], ["---"] * (len(results[0]) + 2)]
            lines.append([label, model, *(cell([each[k] for each in results]) for k in results[0])])
    text = f"Seeds {seeds}; {steps} steps and a posterior of 2 x {width}; {hardware()}\n\n"
    text += "".join(f"| {' | '.join(line)} |\n" for line in lines)
    (runs / f"table-{number}.md").write_text(text, encoding="utf-8")
    print(text)


app()
