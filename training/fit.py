"""The fit loop for one network: AdamW, an average of the weights, and early stopping."""

import copy
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from model.errors import TrainingError
from model.network import Network
from model.scaling import Scaler
from model.timeline import as_tensor
from training.linear_start import linear_start
from training.objectives import LOSSES, Chance, validation_loss
from training.sampling import Origins

_CHECKS = 20
"""Validations in a run that is not stopped early."""
_VALIDATION_BATCHES = 12
_SETTLING = 0.4
"""For this share of the steps effects stay at their linear estimate, while the rest learns to
read a history. Until it can, the doses would be credited with what it misses."""
_MOST_FAILURES = 10
"""Steps in a row whose loss or gradient is not finite, before the fit is given up."""


@dataclass
class Position:
    step: int = 0
    best_step: int = 0
    best_loss: float = math.inf
    checks_since_best: int = 0
    failures: int = 0


class Fitter:
    """Each step draws its randomness from (seed, member, step), so resuming changes nothing."""

    def __init__(
        self,
        scaler: Scaler,
        training: Origins,
        validation: Origins,
        *,
        key: tuple[int, int],
        device: torch.device,
    ) -> None:
        self.training, self.validation, self.key = training, validation, key
        settings = self.settings = scaler.spec.training
        self.steps, self.batch = settings.steps or 1, settings.batch or 1
        chance = Chance.seeded(*key)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.set_state(chance.torch.get_state())
            self.network = Network(scaler).to(device)
        self._measure_exposure(chance.numpy)
        self.average = copy.deepcopy(self.network).requires_grad_(False)
        self.best = copy.deepcopy(self.average)
        matrices = [m.weight for m in self.network.modules() if isinstance(m, torch.nn.Linear)]
        decayed = {id(matrix) for matrix in matrices}
        others = [each for each in self.network.parameters() if id(each) not in decayed]
        groups = [{"params": matrices}, {"params": others, "weight_decay": 0.0}]
        self.optimiser = torch.optim.AdamW(
            groups, betas=(0.9, 0.99), weight_decay=settings.weight_decay, fused=True
        )
        self.position = Position()

    @torch.no_grad()
    def _measure_exposure(self, random: np.random.Generator) -> None:
        """Scale each compartment by its size among patients who had the treatment."""
        compartments, windows = self.network.compartments, self.training.draw(2048, random)
        level = compartments(windows, random.random((len(windows), 4))).level
        treated = (level.amax(1) > 0).sum(0).clamp(min=1)
        size = (level.square().mean(1).sum(0) / treated).sqrt()
        compartments.typical.copy_(torch.where(size > 0, size, 1.0))
        if compartments.channels:
            weights = as_tensor(linear_start(self.network, self.training.records), size.device)
            self.network.decoder.response.start_from(weights, compartments)

    @property
    def done(self) -> bool:
        stalled = self.position.checks_since_best >= self.settings.patience
        return stalled or self.position.step >= self.steps

    def advance(self, on_step: Callable[[], None]) -> None:
        """Train up to the next validation, and keep the averaged weights if they are the best."""
        position = self.position
        for _ in range(min(math.ceil(self.steps / _CHECKS), self.steps - position.step)):
            position.failures = 0 if self.learn(position.step) else position.failures + 1
            if position.failures >= min(_MOST_FAILURES, self.steps):
                raise self._diverged()
            position.step += 1
            on_step()
        loss = self._validate()
        if not math.isfinite(loss):
            raise self._diverged()
        position.checks_since_best += 1
        if loss < position.best_loss:
            position.best_step, position.best_loss = position.step, loss
            position.checks_since_best = 0
            self.best.load_state_dict(self.average.state_dict())

    def _diverged(self) -> TrainingError:
        return TrainingError(
            f"The loss stopped being finite at step {self.position.step}, and no checkpoint was "
            "written. Give each outcome a plausible `range`, or lower `training.learning_rate`."
        )

    def learn(self, step: int) -> bool:
        """Take one step, unless its loss or gradient is not finite."""
        chance, network = Chance.seeded(*self.key, step + 1), self.network
        loss = LOSSES[network.spec.objective](
            network, self.training.draw(self.batch, chance.numpy), chance
        )
        if not loss.readings:
            return True
        self.optimiser.zero_grad()
        (loss.total / loss.readings).backward()
        if step < _SETTLING * self.steps:
            network.hold_effects()
        norm = torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        if not (loss.total.isfinite() and norm.isfinite()):
            return False
        warmth = min((step + 1) / (0.03 * self.steps), 1)
        cooling = 0.05 + 0.95 * (1 + math.cos(math.pi * step / self.steps)) / 2
        for group in self.optimiser.param_groups:
            group["lr"] = self.settings.learning_rate * warmth * cooling
        self.optimiser.step()
        with torch.no_grad():
            # The average spans about the last eighth of the steps so far.
            for mean, now in zip(self.average.parameters(), network.parameters(), strict=True):
                mean.lerp_(now, 8 / (step + 8))
        return True

    @torch.no_grad()
    def _validate(self) -> float:
        """On the same windows and noise each time, so that differences are the weights' own."""
        total = readings = 0.0
        size = max(self.batch, 64)
        for batch in range(min(_VALIDATION_BATCHES, math.ceil(len(self.validation.anchor) / size))):
            chance = Chance.seeded(batch)
            loss = validation_loss(self.average, self.validation.draw(size, chance.numpy), chance)
            total, readings = total + float(loss.total), readings + loss.readings
        return total / max(readings, 1)

    def _networks(self) -> dict[str, Network]:
        return {"network": self.network, "average": self.average, "best": self.best}

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """All that `restore` needs."""
        tensors: dict[str, Tensor] = {}
        for name, network in self._networks().items():
            tensors |= network.state_dict(prefix=f"{name}.")
        for index, moments in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser.{index}.{name}": value for name, value in moments.items()}
        return tensors, asdict(self.position)

    def restore(self, tensors: dict[str, Tensor], position: dict[str, Any]) -> None:
        for name, network in self._networks().items():
            network.load_state_dict(under(tensors, name))
        saved = self.optimiser.state_dict()
        for key, value in under(tensors, "optimiser").items():
            index, name = key.split(".")
            saved["state"].setdefault(int(index), {})[name] = value
        self.optimiser.load_state_dict(saved)
        self.position = Position(**position)


def under(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {
        key.removeprefix(f"{prefix}."): value
        for key, value in tensors.items()
        if key.startswith(f"{prefix}.")
    }
