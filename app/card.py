"""A model's card: what it reads and forecasts, how well, and requests to start from."""

import math
from typing import Any

from app.answering.reply import MAX_NUMBERS, MAX_WORK
from app.schemas import request
from app.schemas.response import Card
from model.checkpoint import Checkpoint
from model.manifest import Manifest
from model.scaling import family
from model.spec import Variable

_NOTICE = (
    "Research software, not a medical device: do not use it to make decisions about a patient. "
    "Forecasts describe patients who are still being measured; `scores.attrition` gives the share "
    "of records that had ended by each lead time."
)
_LIMITS = {
    "observations": request.MAX_OBSERVATIONS,
    "doses": request.MAX_DOSES,
    "plans": request.MAX_PLANS,
    "times": request.MAX_TIMES,
    "samples": request.MAX_SAMPLES,
    "work": MAX_WORK,
    "numbers": MAX_NUMBERS,
}


def _usual(manifest: Manifest, name: str, variable: Variable, offset: float = 0.0) -> float | str:
    """A value `offset` standard deviations from the training patients' centre."""
    scale, kind = manifest.scales[name], family(variable)
    value = scale.centre + offset * scale.spread
    if variable.levels:
        living = [each for each in variable.levels if each != getattr(variable, "absorbing", None)]
        return living[min(max(round(scale.centre), 0), len(living) - 1)]
    if kind in ("lognormal", "poisson"):
        value = math.exp(value)
    low, high = variable.range or (-math.inf, math.inf)
    return min(max(round(value) if kind == "poisson" else float(f"{value:.3g}"), low), high)


def _examples(manifest: Manifest) -> tuple[dict[str, Any], dict[str, Any] | None]:
    spec = manifest.spec
    step = spec.horizon / spec.steps
    origin = min(6 * step, spec.history, manifest.seen.latest_origin or math.inf)
    origin = float(f"{origin:.3g}")
    patient: dict[str, Any] = {
        "covariates": {
            name: _usual(manifest, name, variable)
            for name, variable in spec.covariates.items()
            if variable.levels or name in manifest.seen.ranges
        },
        "observations": [
            {
                "time": float(f"{origin * turn / 3:.3g}"),
                "variable": name,
                "value": _usual(manifest, name, outcome, offset),
            }
            for turn, offset in enumerate((0.3, -0.1, 0.1, -0.3))
            for name, outcome in spec.outcomes.items()
        ],
        "origin": origin,
    }
    if not spec.treatments:
        return patient, None
    patient["treatments"] = []
    plans: dict[str, Any] = {"none": []}
    for name, dosing in manifest.dosing.items():
        if dosing.established:
            dose = {"time": origin, "treatment": name, "amount": dosing.typical_amount}
            if dosing.typical_duration >= step / 2:  # It is usually left running.
                share = spec.horizon / dosing.typical_duration
                amount = min(dosing.typical_amount * share, dosing.limits.horizon)
                dose |= {"amount": float(f"{amount:.3g}"), "duration": spec.horizon}
            elif dosing.typical_duration:
                dose["duration"] = dosing.typical_duration
            plans[name] = [dose]
    return patient, patient | {"plans": plans, "reference": "none"}


def card(checkpoint: Checkpoint) -> Card:
    manifest, spec = checkpoint.manifest, checkpoint.manifest.spec
    example, comparison = _examples(manifest)
    simulated = " It was trained on simulated patients." if spec.simulated else ""
    described = spec.model_dump(exclude={"model", "training"})
    return Card(
        **described,
        version=checkpoint.digest,
        notice=_NOTICE + simulated,
        history=spec.history,
        step=spec.horizon / spec.steps,
        objective=spec.objective,
        seen=manifest.seen,
        dosing=manifest.dosing,
        responses=manifest.responses,
        scores=manifest.evaluation,
        training=manifest.fit,
        limits=_LIMITS,
        example=example,
        comparison_example=comparison,
    )
