"""Each treatment's direct route to each outcome: a shift of its location by the exposure."""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import linear, softplus

from model.exposure import CHANNELS, Compartments
from model.scaling import Scaler

_PEAK_TIMES = torch.cat([torch.zeros(1), torch.logspace(-4, 0.5, 400)]).double()
"""Where a response's peak is sought, in horizons."""


class Response(nn.Module):
    """A weighted sum of a treatment's compartments, times a gain set by the patient's traits.

    The gain lies between 0 and 2. For a declared effect the weights share its sign. With a declared
    size they are scaled to a peak of one after a unit bolus, and the gain lies between the bounds.
    """

    sign: Tensor
    bounded: Tensor
    least: Tensor
    most: Tensor

    def __init__(self, scaler: Scaler, *, traits: int) -> None:
        super().__init__()
        spec = scaler.spec
        shape = len(spec.modelled), len(spec.treatments)
        self.weights = nn.Parameter(torch.zeros(*shape, CHANNELS))
        # Sensitivities start out varied: with none, the gradient towards having some is zero.
        own = torch.arange(shape[1])[:, None] % max(traits, 1) == torch.arange(traits)
        self.loading = nn.Parameter(1.2 * own.repeat(shape[0], 1))
        self.bias = nn.Parameter(torch.zeros(shape[0] * shape[1]))

        sign, bounded, least, most = torch.zeros(4, *shape)
        most += 2
        for column, treatment in enumerate(spec.treatments.values()):
            for name, effect in treatment.effects.items():
                pair = list(spec.outcomes).index(name), column
                sign[pair] = 1 if effect.direction == "raises" else -1
                if effect.size:
                    least[pair], most[pair] = torch.tensor(effect.size) / scaler.scales[name].spread
                    bounded[pair] = 1
        self.any_bounded = bool(bounded.any())
        fixed = {"sign": sign[..., None], "bounded": bounded > 0}
        for name, value in (fixed | {"least": least.flatten(), "most": most.flatten()}).items():
            self.register_buffer(name, value, persistent=False)

    @torch.no_grad()
    def start_from(
        self, weights: Float[Tensor, "variables treatments chain"], compartments: Compartments
    ) -> None:
        """Give these weights' response, as nearly as the declared effects allow."""
        peak = _peak(weights, compartments)
        magnitude = (weights * self.sign).clamp(min=2e-3)
        self.weights.copy_(torch.where(self.sign == 0, weights, magnitude.expm1().log() / 4 + 1))
        share = ((peak.flatten() - self.least) / (self.most - self.least)).clamp(0.1, 0.9)
        self.bias.copy_(torch.where(self.bounded.flatten(), share.logit(), 0.0))

    def shapes(
        self, level: Float[Tensor, "*rows channels"], compartments: Compartments
    ) -> Float[Tensor, "*rows pairs"]:
        """The response of each variable to each treatment, before its gain."""
        signed = self.sign * softplus(4 * self.weights - 4)
        weights = torch.where(self.sign == 0, self.weights, signed)
        if self.any_bounded:
            peak = _peak(weights, compartments)
            weights = weights / torch.where(self.bounded, peak, 1.0)[..., None]
        return _respond(weights, level.float()).flatten(-2)

    def gains(self, state: Float[Tensor, "*rows latent"]) -> Float[Tensor, "*rows pairs"]:
        sensitivity = linear(state[..., : self.loading.shape[1]], self.loading, self.bias)
        return torch.lerp(self.least, self.most, sensitivity.sigmoid())

    def usual(
        self, level: Float[Tensor, "*rows channels"], compartments: Compartments
    ) -> Float[Tensor, "*rows variables"]:
        """What the treatments together do to a patient of middling sensitivity."""
        gains = torch.lerp(self.least, self.most, self.bias.sigmoid())
        return (self.shapes(level, compartments) * gains).unflatten(-1, self.bounded.shape).sum(-1)


def _peak(weights: Tensor, compartments: Compartments) -> Float[Tensor, "variables treatments"]:
    bolus = compartments.after_unit_bolus(_PEAK_TIMES.to(weights.device)).float()
    return _respond(weights, bolus).abs().amax(0)


def _respond(
    weights: Float[Tensor, "variables treatments chain"], level: Float[Tensor, "*rows channels"]
) -> Float[Tensor, "*rows variables treatments"]:
    return (level.unflatten(-1, (1, -1, CHANNELS)) * weights).sum(-1)
