"""A request's reply: check the patient and the plans, simulate, and summarise."""

from datetime import datetime
from typing import Any

import numpy as np
import orjson

from app.answering.clock import Clock, pointer
from app.answering.notices import Notices
from app.answering.patient import Patient
from app.answering.plans import Regimen, schedule
from app.answering.questions import Asked
from app.answering.summaries import summarise
from app.schemas.request import ComparisonRequest, ForecastRequest, Query
from model.checkpoint import Checkpoint
from model.errors import RequestError
from model.forecast import PATHS, forecast
from model.record import Doses, Floats

MAX_WORK = 4_500_000
"""Plans x samples x (solver steps + times, those of questions included)."""
MAX_NUMBERS = 2_000_000
"""Quantiles and trajectory points in one reply."""

Reply = dict[str, Any]
"""Shaped as in `app.schemas.response`, with NumPy arrays for lists of numbers."""


def to_json(reply: Reply) -> bytes:
    return orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY)


def _times(clock: Clock, query: Query) -> Floats:
    spec = clock.spec
    if query.times is None:
        return clock.origin + np.arange(1, spec.steps + 1) * spec.horizon / spec.steps
    times = enumerate(query.times)
    return np.array([clock.read_ahead(time, "times", i, back=spec.history) for i, time in times])


def _samples(checkpoint: Checkpoint, query: Query, plans: int, times: int, asked: int) -> int:
    """How many paths to simulate, if the whole is within the limits."""
    ensemble = checkpoint.ensemble
    # The smoother needs several paths for each dimension of each member's state.
    least = 4 * ensemble.noise_size * len(ensemble.members)
    samples = 1 << (max(query.samples or PATHS, query.paths, least) - 1).bit_length()
    if plans * samples * (ensemble.spec.steps + times + asked) > MAX_WORK:
        message = f"Plans x samples x (steps + times) may be at most {MAX_WORK}. Ask for fewer."
        raise RequestError("too_much_work", "", message)
    each = (2 * len(query.quantiles) + query.paths) * len(ensemble.spec.outcomes)
    if plans * times * each > MAX_NUMBERS:
        message = f"A reply holds at most {MAX_NUMBERS} numbers. Ask for fewer paths or times."
        raise RequestError("too_much_work", "", message)
    return samples


def _futures(regimen: Regimen, request: ForecastRequest | ComparisonRequest) -> dict[str, Doses]:
    """Each plan's doses, by the field that they come from. The reference is first."""
    if isinstance(request, ForecastRequest):
        field = "/treatments" if request.plan is None else "/plan"
        return {field: regimen.future(request.plan, "plan")}
    return {
        pointer("plans", name): regimen.future(request.plans[name], "plans", name)
        for name in _reference_first(request)
    }


def _reference_first(request: ComparisonRequest) -> list[str]:
    if request.reference is not None and request.reference not in request.plans:
        raise RequestError("unknown_plan", "/reference", "`reference` must name one of `plans`.")
    return sorted(request.plans, key=lambda name: name != request.reference)


def answer(
    checkpoint: Checkpoint,
    request: ForecastRequest | ComparisonRequest,
    now: datetime | None = None,
) -> Reply:
    """The same request, model and `now` give the same reply. Refusals come before any path."""
    spec, compared = checkpoint.manifest.spec, isinstance(request, ComparisonRequest)
    if compared and not spec.treatments:
        message = "This model has no treatments, so there are no plans to compare."
        raise RequestError("no_treatments", "/plans", message)
    patient = Patient.of(spec, request, now)
    clock, regimen = patient.clock, Regimen.of(patient)
    times = _times(clock, request)
    questions = {name: Asked.of(clock, name, each) for name, each in request.questions.items()}
    every_time = np.concatenate([times, *(each.times for each in questions.values())])
    count = len(request.plans) if isinstance(request, ComparisonRequest) else 1
    samples = _samples(checkpoint, request, count, len(times), len(every_time) - len(times))
    futures = _futures(regimen, request)
    courses = {field: Doses.join([regimen.given, doses]) for field, doses in futures.items()}
    notices = Notices(checkpoint.manifest, patient, allow_extrapolation=request.allow_extrapolation)
    notices.check_history()
    notices.check_pumps(regimen.running)
    notices.check_doses(regimen.given, courses)
    notices.check_effects(list(futures.values()), compared=compared)

    simulated = forecast(
        checkpoint.ensemble,
        patient.window,
        every_time,
        plans=list(courses.values()),
        seed=request.seed,
        paths=samples,
    )
    levels = np.unique(request.quantiles)
    results: list[Reply] = [
        {"schedule": schedule(clock, doses), "outcomes": {}, "answers": {}}
        for doses in futures.values()
    ]
    effects: list[Reply] = [{} for _ in results[1:]]
    for name, outcome in spec.outcomes.items():
        paths = [plan[name][: len(times)] for plan in simulated]
        summaries, differences = summarise(outcome, paths, request.target, levels, request.paths)
        for result, summary in zip(results, summaries, strict=True):
            result["outcomes"][name] = summary
        for effect, difference in zip(effects, differences, strict=True):
            effect[name] = difference
    first = len(times)
    for name, asked in questions.items():
        own = slice(first, first := first + len(asked.times))
        for result, plan in zip(results, simulated, strict=True):
            result["answers"][name] = asked.answer(plan[asked.outcome][own], levels)

    reply: Reply = {
        "model": {"name": spec.name, "version": checkpoint.digest},
        "seed": request.seed,
        "status": "degraded" if notices.degraded else "ok",
        "origin": clock.write(clock.origin) if request.origin in (None, "now") else request.origin,
        "times": request.times or [clock.write(time) for time in times.tolist()],
    }
    if isinstance(request, ComparisonRequest):
        names = _reference_first(request)
        reply["reference"] = names[0]
        reply["plans"] = {name: results[names.index(name)] for name in request.plans}
        reply["effects"] = dict(zip(names[1:], effects, strict=True))
    else:
        reply |= results[0]
    return reply | {"warnings": notices.warnings}
