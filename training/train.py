"""From a spec and a cohort to a checkpoint."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from model import checkpoint
from model.ensemble import Ensemble
from model.errors import TrainingError
from model.manifest import Fit, Manifest
from model.network import Network
from model.scaling import Scaler
from model.spec import Spec
from training.cohort import Cohort
from training.defaults import fit_scales, settle, values_by_name, what_was_seen
from training.effects import describe_dosing, learned_responses
from training.evaluation import evaluation, score_readings
from training.fit import Fitter
from training.resume import Resume, fingerprint
from training.sampling import Origins

Report = Callable[[str, int, int], None]
"""Told what is being done, how much of it is done, and how much there is."""
_SCORED_WINDOWS = 600
_RESPONSE_WINDOWS = 100


def device_named(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, dtype=torch.float64, device=device).cpu()
    except (RuntimeError, AssertionError, TypeError, ImportError):
        raise TrainingError(f'This PyTorch cannot use the device "{name}". Try "cpu".') from None
    return device


def train(
    spec: Spec,
    cohort: Cohort,
    out: Path,
    *,
    seed: int = 0,
    resume: bool = False,
    device: str = "cpu",
    report: Report = lambda *_: None,
) -> Manifest:
    """Fit on the training patients, stop and score on the validation ones, and write to `out`."""
    where = device_named(device)
    training, validation = cohort.split(spec.training.validation)
    if not training.records or not validation.records:
        raise TrainingError('Training needs at least two patients who are not marked "test".')
    spec = settle(spec, training.records)
    values = values_by_name(spec, training.records)
    scaler = Scaler(spec, fit_scales(spec, values))
    seen = what_was_seen(spec, training.records, values)
    origins = Origins(spec, training.records), Origins(spec, validation.records)

    out.mkdir(parents=True, exist_ok=True)
    state = Resume(out, fingerprint(spec, seed, training.records + validation.records))
    fitter = Fitter(scaler, *origins, key=(seed, 0), device=where)
    finished: list[tuple[Network, int]] = []
    if resume and state.path.exists():
        finished = state.load(fitter)
        fitter.key = (seed, len(finished))
    members = spec.model.members

    def on_step() -> None:
        done = len(finished) * fitter.steps + fitter.position.step
        report("Training", done, members * fitter.steps)

    while True:
        while not fitter.done:
            fitter.advance(on_step)
            state.save(finished, fitter)
        finished.append((fitter.best.cpu(), fitter.position.best_step))
        if len(finished) == members:
            break
        fitter = Fitter(scaler, *origins, key=(seed, len(finished)), device=where)

    report("Scoring validation patients", 0, 1)
    ensemble = Ensemble([network for network, _ in finished])
    count = min(_SCORED_WINDOWS, 2 * len(origins[1].anchor))
    windows = origins[1].draw(count, np.random.default_rng(0))
    patients = len(set(validation.patients))
    dosing = describe_dosing(scaler, training.records, training.patients)
    manifest = Manifest(
        software=version("itocast"),
        spec=spec,
        scales=scaler.scales,
        seen=seen,
        dosing=dosing,
        responses=learned_responses(ensemble, windows[:_RESPONSE_WINDOWS], dosing),
        evaluation=evaluation(ensemble, windows, score_readings(ensemble, windows), patients),
        fit=Fit(
            seed=seed,
            training_patients=len(set(training.patients)),
            validation_patients=patients,
            steps=[step for _, step in finished],
        ),
    )
    checkpoint.save(out, manifest, ensemble)
    state.path.unlink()
    return manifest
