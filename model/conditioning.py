"""The state at the origin, given the history."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from model.dynamics import State
from model.network import Network
from model.noise import Noise
from model.record import Window
from model.rollout import Course, Rollout, grid_ending_at, roll_posterior
from model.timeline import Pooled, Timeline, relative


def modelled_readings(
    network: Network, windows: Sequence[Window], until: Sequence[float]
) -> Pooled:
    """Readings of the modelled variables after each origin, up to and reported by `until`."""
    spec = network.spec
    last = np.array(until)
    ends = relative(spec, last, np.array([window.origin for window in windows]))
    pooled = Pooled.of(spec, windows, 0.0, ends)
    reported = relative(spec, pooled.readings.available_at, last[pooled.window]) <= 0
    return pooled[reported & (pooled.readings.variable < len(spec.modelled))]


def follow_record(
    network: Network,
    windows: Sequence[Window],
    reach: float,
    paths: int,
    generator: torch.Generator,
) -> tuple[Tensor, Timeline, Rollout]:
    """The paper's inference: the posterior SDE from each record's first event to its origin.

    It goes back no further than `reach`. Returns the context, the readings and the paths.
    """
    spec = network.spec
    starts = [
        Window(each.record, min(max(each.record.first, each.origin - reach), each.origin))
        for each in windows
    ]
    origins = [window.origin for window in windows]
    ends = relative(spec, np.array(origins), np.array([start.origin for start in starts]))
    pooled = modelled_readings(network, starts, origins)
    timeline = Timeline.of(network.scaler, pooled, network.device)
    course = Course.of(network, starts, grid_ending_at(ends, spec.steps), timeline.times)
    shape = (len(windows), course.dt.shape[1], paths, network.dynamics.size)
    encoding = network.encode(starts)
    noise = Noise.plain(shape, generator, network.device)
    return encoding.context, timeline, roll_posterior(network, encoding, course, timeline, noise)


def condition(
    network: Network, windows: Sequence[Window], noise: Tensor, generator: torch.Generator
) -> tuple[Tensor, State]:
    """The context, and a state for each path of `noise`."""
    if network.spec.objective == "elbo":
        reach = network.spec.history
        context, _, rollout = follow_record(network, windows, reach, noise.shape[1], generator)
        return context, rollout.last
    encoding = network.encode(windows)
    return encoding.context, network.dynamics.start(encoding, noise)
