"""The prior SDE, dz = (f(z, c) - r z) dt + g(z, c) dW, with diagonal noise and control c."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from model.dynamics import Dynamics, State, Step
from model.encoder import CONTEXT, Encoding

SPEED = 4.0
"""The drift's and the diffusion's scale per horizon, so that weights stay of order one."""
_FLOOR = 0.005
"""The least diffusion, as a share of the most: a posterior can only steer where there is noise."""
Coefficients = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""From a state and a control to the drift and the diffusion, each over `SPEED`."""


class LatentSDE(Dynamics):
    """Drift and diffusion share two hidden layers: at these sizes, time goes to each operation.

    The first `traits` dimensions stand still. They hold the patient's sensitivities to treatments.
    """

    fastest: Tensor
    moving: Tensor

    def __init__(
        self, *, latent: int, hidden: int, exposures: int, steps: int, traits: int = 0
    ) -> None:
        super().__init__()
        self.size = latent
        self.context = nn.Linear(CONTEXT, hidden)
        self.exposure = nn.Parameter(torch.zeros(hidden, exposures))
        # A history fixes a sum, such as a baseline plus a passing change, better than its parts.
        self.mixing = nn.Parameter(torch.eye(latent))
        self.first = nn.Linear(latent, hidden, bias=False)
        self.second = nn.Linear(hidden, hidden)
        self.drift = nn.Linear(hidden, latent)
        self.diffusion = nn.Linear(hidden, latent)
        rates = torch.linspace(-5, -0.5, latent - traits)
        self.reversion = nn.Parameter(torch.cat([torch.zeros(traits), rates]))
        self.register_buffer("moving", (torch.arange(latent) >= traits).float(), persistent=False)
        # Below one per step, reversion alone cannot make Euler's method overshoot.
        self.register_buffer("fastest", torch.tensor(float(steps)))
        with torch.no_grad():
            self.drift.weight.mul_(0.1)
            self.drift.bias.zero_()
            self.diffusion.weight.mul_(0.1)
            self.diffusion.bias.copy_(self.reversion / 2 - 1)

    def start(self, encoding: Encoding, noise: Tensor) -> State:
        return encoding.mean[:, None] + linear(encoding.spread[:, None] * noise, self.mixing)

    def control(self, context: Tensor, exposure: Tensor) -> Tensor:
        control: Tensor = self.context(context)[:, None] + linear(exposure, self.exposure)
        return control[:, :, None]

    def exposure_parameters(self) -> list[Tensor]:
        return [self.exposure]

    def coefficients(self) -> Coefficients:
        moving, first, second = (
            self.moving,
            self.first.weight,
            (self.second.weight, self.second.bias),
        )
        rate = self.reversion.sigmoid() * moving * (self.fastest / -SPEED)
        to_drift = self.drift.weight * moving[:, None], self.drift.bias * moving
        to_diffusion = (
            self.diffusion.weight * moving[:, None],
            self.diffusion.bias * moving + 20 * (moving - 1),
        )
        floor = torch.full_like(rate, _FLOOR)

        def at(state: Tensor, control: Tensor) -> tuple[Tensor, Tensor]:
            hidden = linear(linear(state, first).add_(control).relu_(), *second).relu_()
            drift = linear(hidden, *to_drift).addcmul_(state, rate)
            return drift, linear(hidden, *to_diffusion).sigmoid_() + floor

        return at

    def stepper(self) -> Step:
        coefficients = self.coefficients()

        def euler_maruyama(state: Tensor, control: Tensor, dt: Tensor, increment: Tensor) -> Tensor:
            drift, diffusion = coefficients(state, control)
            moved = torch.addcmul(state, drift, dt, value=SPEED)
            return moved.addcmul_(diffusion, increment, value=SPEED)

        return euler_maruyama
