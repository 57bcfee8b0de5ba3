"""The course before the origin, given the whole history.

The past is cut into overlapping blocks one horizon long, which is as far as the SDE was trained to
run. Each starts from the encoder and is smoothed by the ensemble filter. A time is read from the
block in whose first half it lies, or from the last, so that later readings inform it too.
"""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from model.conditioning import condition, readings_between
from model.filter import run_filter, smooth
from model.network import Network
from model.record import Floats, Window
from model.timeline import as_tensor, relative


def reconstruct(
    network: Network, window: Window, times: Floats, paths: int, generator: torch.Generator
) -> Float[Tensor, "times paths parameters"]:
    spec = network.spec
    back = -relative(spec, times, window.origin)
    block = np.ceil(2 * back - 2).clip(min=0)
    parts = [
        _block(network, window, number, times[block == number], paths, generator)
        for number in np.unique(block).tolist()
    ]
    return torch.cat(parts)[np.argsort(np.argsort(block, kind="stable"))]


def _block(
    network: Network,
    window: Window,
    number: float,
    times: Floats,
    paths: int,
    generator: torch.Generator,
) -> Tensor:
    spec, device = network.spec, network.device
    end = window.origin - number * spec.horizon / 2
    begin = end - spec.horizon
    if spec.time_zero:
        begin = max(begin, min(0.0, float(times.min())))
    start = [Window(window.record, begin)]
    timeline, _ = readings_between(network, start, [end], stepped=True)
    noise = torch.randn(1, paths, network.dynamics.size, generator=generator).to(device)
    context, state = condition(network, start, noise, generator)
    (states,) = smooth(run_filter(network, start, context, state, timeline, generator))

    at, knots = relative(spec, times, begin), np.pad(timeline.times[0], (1, 0))
    after = knots.searchsorted(at).clip(1, len(knots) - 1)
    share = (at - knots[after - 1]) / (knots[after] - knots[after - 1]).clip(min=1e-12)
    weight = as_tensor(share.clip(0, 1), device)[:, None, None]
    offsets = network.offsets(context, network.compartments(start, at[None]))
    state = torch.lerp(states[after - 1], states[after], weight)
    return network.decoder.reader()(state, offsets[0])
