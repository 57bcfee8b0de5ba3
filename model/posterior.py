"""The posterior SDE: the prior, with its noise steered towards the readings that lie ahead."""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from model.dynamics import State, Steer
from model.encoder import Encoding
from model.timeline import Timeline

_WIDTH = 32


class Posterior(nn.Module):
    def __init__(self, *, variables: int, latent: int, exposures: int, steps: int) -> None:
        super().__init__()
        self.gain = steps**0.5
        self.backwards = nn.GRU(3 * variables + exposures, _WIDTH, batch_first=True)
        self.initial = nn.Sequential(
            nn.Linear(_WIDTH + latent, 2 * _WIDTH), nn.SiLU(), nn.Linear(2 * _WIDTH, 2 * latent)
        )
        self.ahead = nn.Linear(_WIDTH, 2 * _WIDTH)
        self.here = nn.Linear(latent, 2 * _WIDTH, bias=False)
        self.push = nn.Linear(2 * _WIDTH, latent)
        nn.init.zeros_(self.push.weight)
        nn.init.zeros_(self.push.bias)

    def look_ahead(
        self,
        timeline: Timeline,
        step: Int[Tensor, "windows slots"],
        progress: Float[Tensor, "windows slots"],
        exposure: Float[Tensor, "windows steps channels"],
    ) -> Float[Tensor, "windows steps width"]:
        """At each step, a summary of the readings in it and after it."""
        present = timeline.present.float()
        slots = torch.cat([present, timeline.features, present * progress[..., None]], dim=-1)
        sums = slots.new_zeros(*exposure.shape[:2], slots.shape[-1])
        count, value, when = sums.scatter_add(1, step[..., None].expand_as(slots), slots).chunk(
            3, -1
        )
        each = count.clamp(min=1)
        steps = torch.cat([count.log1p(), value / each, when / each, exposure], dim=-1)
        summary: Tensor = self.backwards(steps.flip(1))[0].flip(1)
        return summary

    def start(
        self,
        ahead: Float[Tensor, "windows width"],
        encoding: Encoding,
        noise: Float[Tensor, "#windows paths latent"],
    ) -> tuple[Float[Tensor, "windows paths latent"], Float[Tensor, "windows"]]:
        """The noise that starts the paths, and the KL of its law from the standard normal."""
        mean, log_spread = self.initial(torch.cat([ahead, encoding.mean], dim=-1)).chunk(2, -1)
        spread = log_spread.clamp(-6, 2).exp()
        divergence = ((mean**2 + spread**2 - 1) / 2 - spread.log()).sum(-1)
        return mean[:, None] + spread[:, None] * noise, divergence

    def steering(self, ahead: Float[Tensor, "windows steps width"]) -> Steer:
        biases = self.ahead(ahead)[:, :, None].unbind(1)

        def steer(index: int, state: State) -> Tensor:
            push: Tensor = self.push(torch.tanh(self.here(state) + biases[index]))
            return push * self.gain

        return steer
