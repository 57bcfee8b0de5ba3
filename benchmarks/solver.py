"""The solver's speed beside torchsde's, and the sampling error of default quantiles."""

import time

import numpy as np
import torch
import torchsde
import typer

from app.answering.patient import Patient
from app.card import card
from app.schemas.request import ForecastRequest
from benchmarks.common import row
from model import checkpoint
from model.encoder import CONTEXT
from model.forecast import PATHS, forecast
from model.paths import quantiles
from model.reference import StepwiseSDE
from model.sde import LatentSDE

STEPS = 100
LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


def medians(*rivals, repeats=21):
    """Each one's median time in ms. They take turns, so that a slow spell slows all alike."""
    times = np.zeros((repeats, len(rivals)))
    for turn, which in np.ndindex(times.shape):
        start = time.perf_counter()
        rivals[which]()
        times[turn, which] = time.perf_counter() - start
    return 1000 * np.median(times, axis=0)


@torch.inference_mode()
def race(sde, paths):
    """Both use the same weights and function, draw their own noise, and keep every step."""
    control = sde.control(torch.zeros(1, CONTEXT), torch.zeros(1, STEPS, 0))
    dt, start = torch.full((1, STEPS, 1, 1), 1 / STEPS), torch.randn(1, paths, sde.size)

    def ours():
        sde.solve(start, control, dt, torch.randn(1, STEPS, paths, sde.size).mul_(STEPS**-0.5))

    def theirs():
        motion = torchsde.BrownianInterval(0.0, float(STEPS), size=(paths, sde.size), dt=1.0)
        system, times = StepwiseSDE(sde, control, dt, None), torch.arange(STEPS + 1.0)
        torchsde.sdeint(system, start[0], times, bm=motion, method="euler", dt=1.0)

    return medians(ours, theirs)


def quantile_error(loaded, seeds=12):
    """Root mean square, in predictive standard deviations, against 32,768 paths."""
    spec, ensemble = loaded.manifest.spec, loaded.ensemble
    window = Patient.of(spec, ForecastRequest(**card(loaded).example)).window
    times = window.origin + spec.horizon * np.arange(1, 7) / 6

    def run(seed, paths):
        (result,) = forecast(ensemble, window, times, seed=seed, paths=paths)
        draws = [result[name].draws("reading") for name, v in spec.outcomes.items() if not v.levels]
        spread = np.stack([each.std(axis=(1, 2)) for each in draws])[:, None]
        return np.stack([quantiles(each, LEVELS) for each in draws]), spread

    exact, spread = run(seeds, 32_768)
    errors = np.array([(run(seed, PATHS)[0] - exact) / spread for seed in range(seeds)])
    return float(np.sqrt(np.mean(errors**2)))


def main():
    icu = checkpoint.load(checkpoint.locate("icu-vitals"))
    wide = LatentSDE(latent=16, hidden=64, exposures=0, steps=STEPS)
    row("Networks", "Paths", "itocast (ms)", "torchsde (ms)", "Ratio")
    for label, sde in (("icu-vitals", icu.ensemble.members[0].dynamics), ("2 x 64", wide)):
        for paths in (256, 1024):
            ours, theirs = race(sde, paths)
            row(label, paths, f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.1f}x")
    row("Model", "Quantile error")
    for folder in sorted(checkpoint.BUNDLED.glob("*")):
        row(folder.name, f"{quantile_error(checkpoint.load(folder)):.3f}")


if __name__ == "__main__":
    typer.run(main)
