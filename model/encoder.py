"""The observation encoder: from a history to the law of the state at the origin.

Two views of the history feed it. Moving averages of every variable give the slow picture. The
latest readings of the outcomes, each beside the exposure at its time, pass through a gated sum:
a recurrence whose gates do not depend on its state, so that it needs no loop.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from model.exposure import Exposure
from model.history import MOMENT, SUMMARY, TIME_SCALES, History
from model.scaling import Scaler

CONTEXT = 24
_POOLED = 32


@dataclass(frozen=True)
class Dropout:
    rate: float
    generator: torch.Generator

    def __call__(self, values: Tensor) -> Tensor:
        keep = torch.rand(values.shape, generator=self.generator) >= self.rate
        return values * keep.to(values.device) / (1 - self.rate)


@dataclass(frozen=True)
class Encoding:
    mean: Float[Tensor, "windows latent"]
    spread: Float[Tensor, "windows latent"]
    context: Float[Tensor, "windows CONTEXT"]
    """What the history says of the patient, fixed for the whole forecast."""


class Encoder(nn.Module):
    def __init__(self, scaler: Scaler, *, exposures: int, latent: int, width: int) -> None:
        super().__init__()
        outcomes = self.outcomes = scaler.outcome_channels
        self.sizes = [latent, latent, CONTEXT]
        self.moment = nn.Sequential(
            nn.Linear(outcomes * MOMENT + 2 * exposures + 3, _POOLED),
            nn.SiLU(),
            nn.Linear(_POOLED, 2 * _POOLED),
        )
        self.forgetting = nn.Parameter(torch.linspace(-4, 1, _POOLED))
        direct = outcomes * (SUMMARY + len(TIME_SCALES) * exposures) + exposures
        direct += scaler.covariate_width + 1 + _POOLED
        self.inputs = (
            nn.Linear((scaler.channels - outcomes) * SUMMARY, width, bias=False)
            if scaler.channels > outcomes
            else None
        )
        self.first = nn.Linear(direct, width)
        self.second = nn.Linear(width, width)
        self.out = nn.Linear(width, sum(self.sizes))
        self.skip = nn.Linear(direct, sum(self.sizes), bias=False)

    def forward(
        self, history: History, exposure: Exposure, dropout: Dropout | None = None
    ) -> Encoding:
        level = exposure.level.float()
        direct = [history.summary[:, : self.outcomes].flatten(1), history.static, level[:, -1]]
        direct.append(self._pool(history, exposure))
        if level.shape[-1]:
            # Exposure averaged just as each outcome was, so that a linear map can weigh the two.
            averaged = torch.einsum("wmos,wmc->wosc", history.weights(), level[:, :-1])
            direct.append(averaged.flatten(1))
        features = torch.cat(direct, dim=-1)
        hidden = self.first(features)
        if self.inputs is not None:
            inputs = history.summary[:, self.outcomes :].flatten(1)
            hidden = hidden + self.inputs(dropout(inputs) if dropout else inputs)
        hidden = functional.silu(hidden)
        hidden = functional.silu(self.second(dropout(hidden) if dropout else hidden))
        mean, spread, context = (self.out(hidden) + self.skip(features)).split(self.sizes, -1)
        return Encoding(mean, functional.softplus(spread - 1) + 1e-3, context)

    def _pool(self, history: History, exposure: Exposure) -> Float[Tensor, "windows pooled"]:
        now = exposure[:-1]
        before = exposure[
            (torch.arange(now.times.shape[1], device=now.times.device) - 1).clamp(min=0)[None]
        ]
        age, gap = now.times.float(), (now.times - before.times).float()
        features = [history.moments.flatten(2), now.level.float(), now.mean_since(before)]
        features += [torch.exp(age * 8), torch.exp(age), torch.tanh(4 * gap)]
        candidate, gate = self.moment(torch.cat(features, dim=-1)).chunk(2, dim=-1)
        real = history.moments[..., 0].amax(-1, keepdim=True)
        decay = functional.softplus(gate + self.forgetting) * real
        total = decay.cumsum(1)
        weight = -torch.expm1(-decay) * torch.exp(total - total[:, -1:])
        pooled: Tensor = (weight * candidate).sum(1)
        return pooled
