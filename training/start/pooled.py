"""A compartment model's structure and typical parameters, from all patients' levels pooled."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from scipy.optimize import least_squares

from model.exposure import BANK
from model.history import read_static
from model.kinetics import concentration
from model.network import Network
from model.record import Floats
from model.spec import KINETIC_TRAITS
from training.start.sequences import Sequences

_RATES = np.log([3.0, 1.0, 30.0, 10.0, 8.0])
"""A first guess at the parameters, for a volume of one."""
_NOISE, _BETWEEN = 0.25, 0.35
"""Nominal spreads of log levels, within and between patients. They only weight the fit."""
_VAGUE, _COVARIATE = 2.5, 0.15
"""Prior spreads of a log parameter, and of a covariate's effect on clearance or volume."""


@dataclass(frozen=True)
class Population:
    depot: bool
    peripheral: bool
    typical: Floats
    background: float
    covariates: Floats
    """(2, covariates): their effects on the logs of clearance and volume."""


def fit_pooled(network: Network, rows: Sequences, outcome: str) -> Population:
    """The best of four structures, by the Bayesian information criterion."""
    which, scale = list(network.spec.kinetics).index(outcome), network.scaler.scales[outcome]
    owner, column = rows.present.nonzero()
    banks = rows.at_readings(lambda *at: network.compartments(*at).remaining)
    remaining = torch.tensor(banks[owner, column]).unflatten(-1, (-1, 2 * len(BANK)))[:, which]
    static = read_static(network.scaler, rows.windows, torch.device("cpu")).double().numpy()[:, :-1]
    value, low, high = (
        each[owner, column] * scale.spread + scale.centre
        for each in (rows.value, rows.low, rows.high)
    )
    counts = np.bincount(owner)
    # Taking this much of a patient's mean residual from each makes their residuals independent.
    shared = (1 - (1 + counts * (_BETWEEN / _NOISE) ** 2) ** -0.5) / counts

    def unpack(found: Floats, depot: bool, peripheral: bool) -> Population:
        typical, (background,), effects = np.split(found, [KINETIC_TRAITS, KINETIC_TRAITS + 1])
        return Population(
            depot, peripheral, typical, background, effects.reshape(2, static.shape[1])
        )

    def levels(model: Population) -> Floats:
        logs = model.typical + np.pad(
            static @ model.covariates.T, ((0, 0), (0, KINETIC_TRAITS - 2))
        )
        flags = torch.tensor(model.depot), torch.tensor(model.peripheral)
        level = concentration(torch.tensor(logs[owner]), remaining, *flags)[0].numpy()
        return np.asarray(np.log(level + math.exp(model.background)))

    def misfit(found: Floats, depot: bool, peripheral: bool) -> Floats:
        predicted = levels(unpack(found, depot, peripheral))
        error = predicted - predicted.clip(low, high)
        error = (error - (np.bincount(owner, error) * shared)[owner]) / _NOISE
        return np.concatenate([error, (found - first) / vague])

    first = np.concatenate([_RATES, [-60.0], np.zeros(2 * static.shape[1])])
    first[:2] += np.median(levels(unpack(first, False, False)) - value).clip(-40, 40)
    first[KINETIC_TRAITS] = np.quantile(value, 0.05) - 2.5
    vague = np.where(np.arange(len(first)) <= KINETIC_TRAITS, _VAGUE, _COVARIATE)
    candidates = []
    for structure in product((False, True), repeat=2):
        fit = least_squares(misfit, first, args=structure, loss="soft_l1", ftol=1e-4, max_nfev=40)
        extra = structure[0] + 2 * structure[1]
        criterion = len(owner) * math.log(fit.cost) + extra * math.log(len(owner))
        candidates.append((criterion, unpack(fit.x, *structure)))
    return min(candidates, key=lambda each: each[0])[1]
