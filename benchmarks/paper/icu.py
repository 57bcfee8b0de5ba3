"""One run on PhysioNet 2012: three vitals over the second day, from the first."""

from pathlib import Path
from types import SimpleNamespace

from benchmarks.common import trained
from benchmarks.icu_vitals import scored, stays
from benchmarks.paper.models import RECIPE, with_recipe
from model.spec import parse_spec
from training.evaluation import summarise

DEFAULT = (Path(__file__).parents[2] / "examples/icu-vitals.toml").read_text().split("[model]")[0]
"""The bundled model's variables, with no setting of its own."""


def run(model: str, seed: int, folder: Path, *, steps: int, width: int, sources: list[Path]):
    text = (
        DEFAULT if model == "default" else with_recipe(RECIPE, model, 48, steps=steps, width=width)
    )
    events, test, _ = stays(sources, parse_spec(text))
    ensemble = trained(SimpleNamespace(events=events, spec=text), folder, seed).ensemble
    table, found = scored(ensemble, test), {}
    for name in ensemble.spec.outcomes:
        score = summarise(table, name, 0, ensemble.spec.horizon)
        found |= {f"{name} RMSE": score.rmse, f"{name} CRPS": score.crps}
    return found
