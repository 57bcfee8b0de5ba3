"""The treatment encoder: doses pass through linear compartments, in closed form.

Each treatment feeds three chains of two compartments, with learned rates. A compartment's level
is its *exposure*. Nothing is interpolated, so a dose is felt only after its own time.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from model.record import Doses, Floats, Window
from model.spec import Spec
from model.timeline import relative, spread_out

_FIRST_RATES = (24.0, 6.0, 1.5)
_SLOWEST, _FASTEST = 0.6, 300.0
"""Rates are per horizon."""
CHANNELS = 2 * len(_FIRST_RATES)
"""For each treatment."""


@dataclass(frozen=True)
class Exposure:
    """Compartments at given times. Both are in double precision, so they can be subtracted."""

    times: Float[Tensor, "windows times 1"]
    level: Float[Tensor, "windows times channels"]
    area: Float[Tensor, "windows times channels"]
    """The level's integral from the distant past."""

    def __getitem__(self, columns: slice | Tensor) -> "Exposure":
        rows = torch.arange(len(self.times), device=self.times.device)[:, None]
        index = (slice(None), columns) if isinstance(columns, slice) else (rows, columns)
        return Exposure(self.times[index], self.level[index], self.area[index])

    def mean_since(self, earlier: "Exposure") -> Float[Tensor, "windows times channels"]:
        elapsed = (self.times - earlier.times).clamp(min=1e-7)
        return ((self.area - earlier.area) / elapsed).float()


def _pieces(spec: Spec, windows: Sequence[Window], knots: Floats) -> Floats:
    """Cut doses at the knots: each piece's cell, amount, duration and wait for its knot."""
    parts = []
    for window, last in zip(windows, knots[:, -1].tolist(), strict=True):
        doses = window.record.doses
        begun = doses.time < window.origin + last * spec.horizon
        parts.append(doses[begun & (doses.end > window.origin - spec.memory)])
    doses = Doses.join(parts)
    window = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    start = relative(spec, doses.time, np.array([each.origin for each in windows])[window])
    length = doses.duration / spec.horizon

    count = knots.shape[1]
    keys = (np.arange(len(knots))[:, None] + 1j * knots).ravel()
    first = keys.searchsorted(window + 1j * start, side="right")
    last = np.maximum(first, keys.searchsorted(window + 1j * (start + length)))
    last = np.minimum(last, (window + 1) * count - 1)
    dose, rank = spread_out((last - first + 1).clip(min=0))
    knot = first[dose] + rank
    since = keys.imag[knot] - start[dose]
    began = np.where(rank > 0, keys.imag[knot - 1] - start[dose], 0.0)
    length = length[dose]
    ended = np.minimum(since, length)
    share = np.divide(ended - began, length, out=np.ones(len(dose)), where=length > 0)
    cell = knot * len(spec.treatments) + doses.treatment[dose]
    return np.stack([cell, doses.amount[dose] * share, ended - began, since - ended])


def _wait(chain: Tensor, exponent: Tensor) -> Tensor:
    """A chain's two levels, on the last axis, after rate x time = `exponent` with no input."""
    first, second = chain.unbind(-1)
    return torch.stack([first, second + exponent * first], -1) * torch.exp(-exponent)[..., None]


class Compartments(nn.Module):
    typical: Float[Tensor, "channels"]
    """Each channel's usual size in training, which levels are divided by."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec
        self.channels = CHANNELS * len(spec.treatments)
        place = (torch.tensor(_FIRST_RATES) / _SLOWEST).log() / math.log(_FASTEST / _SLOWEST)
        self.place = nn.Parameter(place.logit().repeat(len(spec.treatments), 1))
        self.register_buffer("typical", torch.ones(self.channels))

    @property
    def rates(self) -> Float[Tensor, "treatments chains"]:
        return _SLOWEST * torch.exp(math.log(_FASTEST / _SLOWEST) * self.place.double().sigmoid())

    def after_unit_bolus(self, times: Float[Tensor, "times"]) -> Float[Tensor, "times channels"]:
        rates = self.rates
        chain = torch.stack([rates, torch.zeros_like(rates)], -1)
        exponent = times[:, None, None] * rates
        return _wait(chain.expand(*exponent.shape, 2), exponent).flatten(1) / self.typical

    def forward(self, windows: Sequence[Window], times: Floats) -> Exposure:
        """The exposure of each window at its row of times, which need not be in order."""
        device = self.place.device
        at = torch.as_tensor(times, device=device)[..., None]
        if not self.channels:
            return Exposure(at, at[..., :0], at[..., :0])
        order = np.argsort(times, axis=1, kind="stable")
        knots = np.take_along_axis(times, order, axis=1)
        cell, amount, length, wait = torch.as_tensor(
            _pieces(self.spec, windows, knots), device=device
        )
        cell, rates = cell.long(), self.rates
        rate = rates[cell % len(rates)]
        exponent = (rate * length[:, None]).clamp(min=1e-9)
        kept = -torch.expm1(-exponent) / exponent
        chain = torch.stack([kept, kept - torch.exp(-exponent)], -1)
        chain = _wait(chain * (amount[:, None] * rate)[..., None], rate * wait[:, None])

        shape = (*knots.shape, len(rates))
        level = chain.new_zeros(math.prod(shape), *chain.shape[1:]).index_add(0, cell, chain)
        level = level.unflatten(0, shape)
        given = amount.new_zeros(math.prod(shape)).index_add(0, cell, amount).view(shape).cumsum(1)
        # A prefix scan: each pass adds what is left of the doses up to twice as many knots back.
        clock, back = torch.as_tensor(knots, device=device)[..., None, None], 1
        while back < knots.shape[1]:
            carried = _wait(level[:, :-back], (clock[:, back:] - clock[:, :-back]) * rates)
            level = torch.cat([level[:, :back], level[:, back:] + carried], dim=1)
            back *= 2
        # What went in is either still in the chain or has flowed through this compartment.
        area = given[..., None, None] - level.cumsum(-1) / rates[..., None]
        in_order = Exposure(
            clock[..., 0], level.flatten(2) / self.typical, area.flatten(2) / self.typical
        )
        return in_order[torch.as_tensor(np.argsort(order, axis=1), device=device)]
