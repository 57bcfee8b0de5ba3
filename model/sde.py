"""The prior SDE, dz = (f(z, c) - r z) dt + g(z, c) dW, with diagonal noise and control c."""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import linear

from model.dynamics import Dynamics, State
from model.encoder import CONTEXT, Encoding

SPEED = 4.0
"""The drift's and the diffusion's scale per horizon, so that weights stay of order one."""
_FLOOR = 0.005
"""The least diffusion, as a share of the most: a posterior can only steer where there is noise."""


class LatentSDE(Dynamics):
    """Drift and diffusion share two hidden layers: at these sizes, time goes to each operation."""

    def __init__(self, *, latent: int, hidden: int, exposures: int, steps: int) -> None:
        super().__init__()
        self.size = latent
        self.controls = nn.Linear(CONTEXT + exposures, hidden)
        self.first = nn.Linear(latent, hidden, bias=False)
        self.second = nn.Linear(hidden, hidden)
        self.drift = nn.Linear(hidden, latent)
        self.diffusion = nn.Linear(hidden, latent)
        self.reversion = nn.Parameter(torch.linspace(-5, -0.5, latent))
        # Below one per step, reversion alone cannot make Euler's method overshoot.
        self.register_buffer("fastest", torch.tensor(float(steps)))
        with torch.no_grad():
            self.drift.weight.mul_(0.1)
            self.drift.bias.zero_()
            self.diffusion.weight.mul_(0.1)
            self.diffusion.bias.copy_(self.reversion / 2 - 1)

    fastest: Tensor

    def start(self, encoding: Encoding, noise: Tensor) -> State:
        return torch.addcmul(encoding.mean[:, None], encoding.spread[:, None], noise)

    def control(self, context: Tensor, exposure: Tensor) -> Tensor:
        context = context[:, None].expand(-1, exposure.shape[1], -1)
        control: Tensor = self.controls(torch.cat([context, exposure], dim=-1))
        return control[:, :, None]

    def coefficients(
        self, state: Float[Tensor, "*rows paths latent"], control: Tensor
    ) -> tuple[Float[Tensor, "*rows paths latent"], Float[Tensor, "*rows paths latent"]]:
        """The drift and the diffusion, each over `SPEED`."""
        hidden = linear(state, self.first.weight).add_(control).relu_()
        hidden = linear(hidden, self.second.weight, self.second.bias).relu_()
        drift = linear(hidden, self.drift.weight, self.drift.bias)
        drift = drift.addcmul_(state, self.reversion.sigmoid() * self.fastest, value=-1 / SPEED)
        diffusion = linear(hidden, self.diffusion.weight, self.diffusion.bias).sigmoid_() + _FLOOR
        return drift, diffusion

    def step(self, state: Tensor, control: Tensor, dt: Tensor, increment: Tensor) -> Tensor:
        drift, diffusion = self.coefficients(state, control)
        moved = torch.addcmul(state, drift, dt, value=SPEED)
        return moved.addcmul_(diffusion, increment, value=SPEED)
