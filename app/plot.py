"""The chart of `itocast forecast --plot`."""

from pathlib import Path
from typing import Any

import numpy as np

from app.answering.patient import Patient
from app.answering.plans import Regimen, schedule
from app.answering.reply import answer
from app.schemas.request import ComparisonRequest, ForecastRequest
from model.charts import chart_page
from model.checkpoint import Checkpoint

_POINTS = 48


def write_plot(
    path: Path, checkpoint: Checkpoint, request: ForecastRequest | ComparisonRequest
) -> None:
    """The request is answered again on the chart's own times, from the first reading on."""
    spec = checkpoint.manifest.spec
    patient = Patient.of(spec, request)
    clock = patient.clock
    readings = patient.record.readings.between(clock.origin - spec.history - clock.slack, np.inf)
    readings = readings[readings.available_at <= clock.origin]
    past = np.linspace(readings.time.min(initial=clock.origin), clock.origin, _POINTS)
    times = np.unique([*past, *np.linspace(clock.origin, clock.end, _POINTS + 1)])
    changes = {
        "origin": clock.write(clock.origin) if request.origin == "now" else request.origin,
        "times": [clock.write(time) for time in times.tolist()],
        "quantiles": [0.05, 0.25, 0.5, 0.75, 0.95],
        "questions": {},
        "paths": 0,
        "samples": None,
    }
    history: dict[str, Any] = {}
    for index, (name, outcome) in enumerate(spec.outcomes.items()):
        own = readings[readings.variable == index]
        history[name] = {
            "times": [clock.write(time) for time in own.time.tolist()],
            "values": own.value.tolist(),
            "levels": outcome.levels,
        }
    view = {
        "reply": answer(checkpoint, request.model_copy(update=changes)),
        "readings": history,
        "doses": schedule(clock, Regimen.of(patient).given.within(times[0], np.inf)),
        "timeUnit": spec.time_unit,
        "timeZero": spec.time_zero,
    }
    path.write_text(chart_page(spec.name, view), encoding="utf-8")
