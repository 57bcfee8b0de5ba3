"""The state at the origin, given the history.

Usually the encoder gives it at once. A model trained over whole records instead starts where the
record does and follows the readings: with the posterior SDE, as in the paper, or with the filter.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from model.dynamics import State
from model.filter import Filtered, run_filter
from model.network import Network
from model.noise import Noise
from model.record import Floats, Window
from model.rollout import Course, Rollout, grid_ending_at, roll_posterior
from model.spec import Spec
from model.timeline import Pooled, Timeline, relative

_MOST_SLOTS = 192
"""Denser readings are thinned evenly, since the filter takes them one moment at a time."""


def beginning(spec: Spec, window: Window, reach: float) -> Window:
    """The window moved back to its record's start, or by `reach` if that is less."""
    first = min(window.record.first, 0.0) if spec.time_zero else window.record.first
    return Window(window.record, min(max(first, window.origin - reach), window.origin))


def readings_between(
    network: Network, starts: Sequence[Window], ends: Sequence[float], *, stepped: bool
) -> tuple[Timeline, Floats]:
    """Modelled readings after each start that were reported by its end, and how far that end is."""
    spec, last = network.spec, np.array(ends)
    until = relative(spec, last, np.array([start.origin for start in starts]))
    pooled = Pooled.of(spec, starts, 0.0, until)
    reported = relative(spec, pooled.readings.available_at, last[pooled.window]) <= 0
    pooled = pooled[reported & (pooled.readings.variable < len(spec.modelled))]
    if not stepped:
        return Timeline.of(network.scaler, pooled, network.device), until
    slot, counts = pooled.slots()
    count = counts[pooled.window]
    pooled = pooled[(count - 1 - slot) % (count // _MOST_SLOTS + 1) == 0]
    step = 1 / spec.steps
    return Timeline.of(network.scaler, pooled, network.device, step=step, until=until), until


def follow_with_posterior(
    network: Network,
    windows: Sequence[Window],
    reach: float,
    paths: int,
    generator: torch.Generator,
) -> tuple[Tensor, Timeline, Rollout]:
    """The context, the readings and the posterior's paths, from each beginning to its origin."""
    spec = network.spec
    starts = [beginning(spec, window, reach) for window in windows]
    origins = [window.origin for window in windows]
    timeline, ends = readings_between(network, starts, origins, stepped=False)
    course = Course.of(network, starts, grid_ending_at(ends, spec.steps), timeline.times)
    shape = (len(windows), course.dt.shape[1], paths, network.dynamics.size)
    encoding = network.encode(starts)
    noise = Noise.plain(shape, generator, network.device)
    return encoding.context, timeline, roll_posterior(network, encoding, course, timeline, noise)


def follow_with_filter(
    network: Network,
    windows: Sequence[Window],
    reach: float,
    noise: Tensor,
    generator: torch.Generator,
) -> tuple[Tensor, Timeline, Filtered]:
    """The context, the readings and the filter's ensembles, from each beginning to its origin."""
    starts = [beginning(network.spec, window, reach) for window in windows]
    origins = [window.origin for window in windows]
    timeline, _ = readings_between(network, starts, origins, stepped=True)
    encoding = network.encode(starts)
    state = network.dynamics.start(encoding, noise)
    filtered = run_filter(network, starts, encoding.context, state, timeline, generator)
    return encoding.context, timeline, filtered


def condition(
    network: Network, windows: Sequence[Window], noise: Tensor, generator: torch.Generator
) -> tuple[Tensor, State]:
    """The context, and a state for each path of `noise`."""
    reach, paths = network.spec.history, noise.shape[1]
    match network.spec.objective:
        case "elbo":
            context, _, rollout = follow_with_posterior(network, windows, reach, paths, generator)
            return context, rollout.last
        case "record":
            context, _, filtered = follow_with_filter(network, windows, reach, noise, generator)
            return context, filtered.after[-1]
        case _:
            encoding = network.encode(windows)
            return encoding.context, network.dynamics.start(encoding, noise)
