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
        kind = LatentSDE
        if spec.model.solver == "torchsde":
            from model.reference import ReferenceSDE  # torchsde is slow to import.

            kind = ReferenceSDE
        self.dynamics: Dynamics = kind(
            latent=latent, hidden=hidden, exposures=exposures, steps=spec.steps
        )
        self.decoder = Decoder(scaler, latent=latent)
        self.posterior = Posterior(
            variables=len(spec.modelled), latent=latent, exposures=exposures, steps=spec.steps
        )
        undeclared = torch.tensor([not each.effects for each in spec.treatments.values()])
        self.register_buffer("undeclared", undeclared.repeat_interleave(CHANNELS), persistent=False)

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
        encoding: Encoding = self.encoder(
            history, self.compartments(windows, history.times), dropout
        )
        return encoding

    def control(self, context: Tensor, exposure: Tensor) -> Tensor:
        return self.dynamics.control(context, exposure * self.undeclared)

    def offsets(self, context: Tensor, level: Tensor) -> Tensor:
        return self.decoder.offsets(context, level, self.compartments)
