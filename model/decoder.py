"""From the state and the exposure to each emission's parameters."""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import linear

from model.emissions import emission_for
from model.encoder import CONTEXT
from model.exposure import Compartments
from model.response import Response
from model.scaling import Scaler


class Decoder(nn.Module):
    """Linear in the state, which keeps the filter's update exact and the dynamics at work."""

    varying: Tensor
    place: Tensor
    """Which parameter each pair of a variable and a treatment shifts."""

    def __init__(self, scaler: Scaler, *, latent: int, traits: int) -> None:
        super().__init__()
        spec = scaler.spec
        self.emissions = [emission_for(v, scaler.scales[name]) for name, v in spec.modelled.items()]
        self.widths = [emission.width for emission in self.emissions]
        self.state = nn.Linear(latent, sum(self.widths))
        self.context = nn.Linear(CONTEXT, sum(self.widths), bias=False)
        self.response = Response(scaler, traits=traits)
        nn.init.zeros_(self.context.weight)
        nn.init.zeros_(self.state.weight[:, :traits])
        varying = [index < each.varying for each in self.emissions for index in range(each.width)]
        locations = torch.tensor([0, *self.widths[:-1]]).cumsum(0)
        place = torch.eye(sum(self.widths))[locations.repeat_interleave(len(spec.treatments))]
        self.register_buffer("varying", torch.tensor(varying), persistent=False)
        self.register_buffer("place", place, persistent=False)

    def offsets(
        self,
        context: Float[Tensor, "windows context"],
        level: Float[Tensor, "windows times channels"],
        compartments: Compartments,
    ) -> Float[Tensor, "windows times 1 parameters+pairs"]:
        """What all paths share at each time: a bias, and each response before its gain."""
        bias: Tensor = self.context(context) * self.varying + self.state.bias
        bias = bias[:, None].expand(-1, level.shape[1], -1)
        if level.shape[-1]:
            bias = torch.cat([bias, self.response.shapes(level, compartments)], dim=-1)
        return bias[:, :, None]

    def forward(
        self,
        state: Float[Tensor, "*rows paths latent"],
        offsets: Float[Tensor, "*rows 1 parameters+pairs"],
    ) -> Float[Tensor, "*rows paths parameters"]:
        bias, shapes = offsets.tensor_split([len(self.varying)], dim=-1)
        parameters = linear(state, self.state.weight * self.varying[:, None]) + bias
        if not shapes.shape[-1]:
            return parameters
        return parameters + (self.response.gains(state) * shapes) @ self.place
