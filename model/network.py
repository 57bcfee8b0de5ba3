"""One trained member of a model: its encoders, dynamics, posterior and decoder."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from model.decoder import Decoder
from model.dynamics import Dynamics
from model.encoder import Dropout, Encoder, Encoding
from model.exposure import CHANNELS, Compartments
from model.history import known, read_history
from model.posterior import Posterior
from model.record import Window
from model.scaling import Scaler
from model.sde import LatentSDE
from model.timeline import Pooled


class Network(nn.Module):
    undeclared: Tensor
    """The exposure channels that may drive the state. A declared effect has no such route."""
    channel_of: Tensor
    """From modelled variables to the encoder's channels, for outcomes that have a location."""

    def __init__(self, scaler: Scaler) -> None:
        super().__init__()
        spec = self.spec = scaler.spec
        self.scaler = scaler
        latent, hidden, width = spec.model.latent, spec.model.hidden, spec.model.encoder
        if latent is None or hidden is None or width is None:
            raise ValueError("The spec's sizes are settled before a network is built.")
        self.compartments = Compartments(spec)
        exposures = self.compartments.channels
        self.encoder = Encoder(scaler, exposures=exposures, latent=latent, width=width)
        traits, kind = min(len(spec.treatments), latent // 3), LatentSDE
        if spec.model.solver == "torchsde":
            from model.reference import ReferenceSDE  # torchsde is slow to import.

            kind = ReferenceSDE
        self.dynamics: Dynamics = kind(
            latent=latent, hidden=hidden, exposures=exposures, steps=spec.steps, traits=traits
        )
        self.decoder = Decoder(scaler, latent=latent, traits=traits)
        self.posterior = Posterior(
            variables=len(spec.modelled), latent=latent, exposures=exposures, steps=spec.steps
        )
        undeclared = torch.tensor([not each.effects for each in spec.treatments.values()])
        self.register_buffer("undeclared", undeclared.repeat_interleave(CHANNELS), persistent=False)
        channel_of = torch.zeros(len(spec.modelled), scaler.outcome_channels)
        for index, outcome in enumerate(spec.outcomes.values()):
            channel_of[index, scaler.first_channel[index]] = outcome.family != "categorical"
        self.register_buffer("channel_of", channel_of, persistent=False)

    @property
    def device(self) -> torch.device:
        return self.undeclared.device

    def encode(
        self,
        windows: Sequence[Window],
        *,
        readings: Pooled | None = None,
        dropout: Dropout | None = None,
    ) -> Encoding:
        """Encode each window's history, or only the part of it in `readings`."""
        pooled = known(self.scaler, windows) if readings is None else readings
        history = read_history(self.scaler, windows, pooled, self.device)
        exposure = self.compartments(windows, history.times)
        if self.spec.treatments:
            usual = self.decoder.response.usual(exposure.level[:, :-1], self.compartments)
            history = history.without(usual @ self.channel_of)
        encoding: Encoding = self.encoder(history, exposure, dropout)
        return encoding

    def hold_effects(self) -> None:
        """Drop the gradients of whatever decides how exposure acts."""
        for parameter in (*self.compartments.parameters(), *self.decoder.response.parameters()):
            parameter.grad = None
        for parameter in self.dynamics.exposure_parameters():
            parameter.grad = None

    def control(self, context: Tensor, exposure: Tensor) -> Tensor:
        return self.dynamics.control(context, exposure * self.undeclared)

    def offsets(self, context: Tensor, level: Tensor) -> Tensor:
        return self.decoder.offsets(context, level, self.compartments)
