"""From the state to each emission's parameters, and the direct response to exposure."""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import linear, softplus

from model.emissions import emission_for
from model.encoder import CONTEXT
from model.exposure import CHANNELS, Compartments
from model.scaling import Scaler

_PEAK_TIMES = torch.cat([torch.zeros(1), torch.logspace(-4, 0.5, 400)]).double()
"""Where a response's peak is sought, in horizons."""


class Decoder(nn.Module):
    """Linear in the state, which keeps the filter's update exact and the dynamics at work.

    Each treatment also shifts each outcome's location by a weighted sum of its compartments,
    times a gain between 0 and 2 that depends on the state. For a declared effect the weights
    share its sign; with a declared size they are scaled to a peak of one after a unit bolus, and
    the gain runs between the two bounds.
    """

    varying: Tensor
    place: Tensor
    sign: Tensor
    bounded: Tensor
    least: Tensor
    most: Tensor

    def __init__(self, scaler: Scaler, *, latent: int) -> None:
        super().__init__()
        spec = scaler.spec
        self.emissions = [emission_for(v, scaler.scales[name]) for name, v in spec.modelled.items()]
        self.widths = [emission.width for emission in self.emissions]
        self.state = nn.Linear(latent, sum(self.widths))
        self.context = nn.Linear(CONTEXT, sum(self.widths), bias=False)
        nn.init.zeros_(self.context.weight)
        shape = len(self.emissions), len(spec.treatments)
        self.weights = nn.Parameter(torch.zeros(*shape, CHANNELS))
        self.gain = nn.Parameter(torch.zeros(shape[0] * shape[1], latent))
        self.gain_bias = nn.Parameter(torch.zeros(shape[0] * shape[1]))

        varying = [index < each.varying for each in self.emissions for index in range(each.width)]
        place = torch.zeros(*shape, sum(self.widths))
        sign, bounded, least, most = torch.zeros(4, *shape)
        most += 2
        for row, name in enumerate(spec.modelled):
            place[row, :, sum(self.widths[:row])] = 1
            for column, treatment in enumerate(spec.treatments.values()):
                if effect := treatment.effects.get(name):
                    sign[row, column] = 1 if effect.direction == "raises" else -1
                    if effect.size:
                        bounds = torch.tensor(effect.size) / scaler.scales[name].spread
                        bounded[row, column] = 1
                        least[row, column], most[row, column] = bounds
        self.any_bounded = bool(bounded.any())
        fixed = {"varying": torch.tensor(varying), "place": place.flatten(0, 1), "sign": sign}
        fixed |= {"bounded": bounded > 0, "least": least.flatten(), "most": most.flatten()}
        for name, value in fixed.items():
            self.register_buffer(name, value, persistent=False)

    def offsets(
        self,
        context: Float[Tensor, "windows context"],
        level: Float[Tensor, "windows times channels"],
        compartments: Compartments,
    ) -> Float[Tensor, "windows times 1 parameters+pairs"]:
        """What all paths share at each time: a bias, and each pair's response before its gain."""
        bias = self.context(context) * self.varying + self.state.bias
        bias = bias[:, None].expand(-1, level.shape[1], -1)
        if not level.shape[-1]:
            return torch.as_tensor(bias[:, :, None])
        sign = self.sign[..., None]
        weights = torch.where(sign == 0, self.weights, sign * softplus(4 * self.weights - 4))
        if self.any_bounded:
            bolus = compartments.after_unit_bolus(_PEAK_TIMES.to(level.device)).float()
            peak = _respond(weights, bolus).abs().amax(0)
            weights = weights / torch.where(self.bounded, peak, 1.0)[..., None]
        return torch.cat([bias, _respond(weights, level.float()).flatten(-2)], dim=-1)[:, :, None]

    def forward(
        self,
        state: Float[Tensor, "*rows paths latent"],
        offsets: Float[Tensor, "*rows 1 parameters+pairs"],
    ) -> Float[Tensor, "*rows paths parameters"]:
        bias, response = offsets.tensor_split([len(self.varying)], dim=-1)
        parameters = linear(state, self.state.weight * self.varying[:, None]) + bias
        if not response.shape[-1]:
            return parameters
        gain = torch.lerp(self.least, self.most, linear(state, self.gain, self.gain_bias).sigmoid())
        return parameters + (gain * response) @ self.place


def _respond(
    weights: Float[Tensor, "variables treatments chain"], level: Float[Tensor, "*rows channels"]
) -> Float[Tensor, "*rows variables treatments"]:
    return (level.unflatten(-1, (1, -1, CHANNELS)) * weights).sum(-1)
