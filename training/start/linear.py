"""A linear model of each variable and of its response to the treatments, fitted exactly.

When doses react to readings, a strong drug and a large slow disturbance explain the data only a
little better than a weak drug and a small one. Gradient descent from no effect takes thousands of
noisy steps along that valley. The linear model crosses it in seconds, and training goes on from it.

A variable is a trend, a baseline, two Ornstein-Uhlenbeck processes and noise, plus the response
times the patient's sensitivity. Kalman's filter gives the likelihood, and the response's weights
come from generalised least squares, which leaves seven numbers to search for.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.optimize import lsq_linear, minimize

from model.exposure import CHAINS, FIRST_RATES, chains
from model.record import Floats, Ints
from model.spec import Spec
from training.start.sequences import Sequences

_RATES = np.array([96, *FIRST_RATES, 0.375, 0.094, 0.023])
"""Per horizon. Each treatment's chains are chosen from these; the slowest barely empties."""
_ROUNDS = 3
_SEARCHED = 45_000
"""Readings that the search looks at. The weights are then taken from all."""
_FIXED = 3
"""Columns before the exposure: the value, a constant and the time."""


class Noise(NamedTuple):
    """Standard deviations, and rates per horizon."""

    baseline: float = 0.5
    slow: float = 0.7
    slow_rate: float = 1.0
    fast: float = 0.2
    fast_rate: float = 8.0
    reading: float = 0.3
    sensitivity: float = 0.2


_LOG_LIMITS = np.log(
    [Noise(0.02, 0.01, 0.005, 1e-3, 0.5, 1e-3, 0.02), Noise(3, 3, 12, 3, 99, 2, 1)]
)


@dataclass(frozen=True)
class Linear:
    noise: Noise
    constant: float
    trend: float
    surprise: float
    """The usual standard deviation of a reading given those before it."""
    weights: Floats
    """(treatments, channels), for levels that have not been divided by their typical size."""


@dataclass(frozen=True)
class _Table:
    """Each array is (readings, sequences, ...)."""

    present: Floats
    gap: Floats
    columns: Floats
    response: Floats

    def part(self, nth: int, columns: Ints) -> Self:
        arrays = self.present, self.gap, self.columns[..., columns], self.response
        return type(self)(*(np.ascontiguousarray(each[:, ::nth]) for each in arrays))


def _whiten(noise: Noise, data: _Table) -> tuple[Floats, float]:
    """The Gram matrix of every column's standardised innovations, and their log variances' sum."""
    count = data.present.shape[1]
    rates = np.array([0, noise.slow_rate, noise.fast_rate, 0])[:, None]
    stationary = np.array([noise.baseline, noise.slow, noise.fast, noise.sensitivity])[:, None] ** 2
    covariance = np.eye(4)[..., None] * stationary * np.ones(count)
    mean = np.zeros((4, count, data.columns.shape[-1]))
    gram, log_variance, loading = 0.0, 0.0, np.ones((4, count))
    for present, gap, columns, usual in zip(*vars(data).values(), strict=True):
        decay, loading[3] = np.exp(-rates * gap), usual
        mean *= decay[..., None]
        covariance *= decay * decay[:, None]
        covariance[range(4), range(4)] += stationary * (1 - decay**2)
        cross = (covariance * loading).sum(axis=1)
        variance = (cross * loading).sum(axis=0) + noise.reading**2
        innovation = columns - np.einsum("sr,src->rc", loading, mean)
        gain = cross * (present / variance)
        mean += gain[..., None] * innovation
        covariance -= gain * cross[:, None]
        gram = gram + (innovation.T * (present / variance)) @ innovation
        log_variance += float(present @ np.log(variance))
    return np.asarray(gram), log_variance


def _solve(gram: Floats, signs: Floats) -> tuple[Floats, float]:
    """Ridge least squares within the declared signs, and the sum of squares that is left."""
    ridged, signs = gram[1:, 1:] + np.eye(len(gram) - 1), signs[1:]
    weights = np.asarray(np.linalg.solve(ridged, gram[1:, 0]), dtype=np.float64)
    if (weights * signs < 0).any():
        root = np.linalg.cholesky(ridged).T
        bounds = np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf)
        weights = lsq_linear(root, root @ weights, bounds, method="bvls").x
    return weights, float(gram[0, 0] - 2 * weights @ gram[1:, 0] + weights @ ridged @ weights)


def _columns(chosen: list[tuple[int, ...]]) -> Ints:
    firsts = [
        _FIXED + 2 * (drug * len(_RATES) + at) for drug, own in enumerate(chosen) for at in own
    ]
    return np.array([*range(_FIXED), *(first + second for first in firsts for second in (0, 1))])


def _levels(spec: Spec, rows: Sequences) -> Floats:
    if not spec.treatments:
        return np.zeros((*rows.times.shape, 0))
    rates = torch.tensor(_RATES).expand(len(spec.treatments), -1)
    return rows.at_readings(lambda some, at: chains(spec, some, at, rates)[0].flatten(2))


def _evenly(rows: Sequences) -> Sequences:
    """The first sequences, at times spread from well before their readings to the last."""
    last = rows.times[:200, -1:]
    shares = (np.arange(32) + np.random.default_rng(0).random(last.shape)) / 32
    return replace(rows, windows=rows.windows[:200], times=shares * (last + 0.5) - 0.5)


def _size(level: Floats) -> Floats:
    """Each column's root mean square, among the sequences that have any."""
    return np.asarray(np.sqrt((level**2).mean(1).sum(0) / (level.max(1) > 0).sum(0).clip(min=1)))


class _Fit:
    """One variable's fit, as it goes."""

    def __init__(self, spec: Spec, rows: Sequences, signs: Floats) -> None:
        level, between = (_levels(spec, each) for each in (rows, _evenly(rows)))
        # A chain that has all but emptied by each reading must not get a weight to match: its
        # response between the readings would be huge.
        size = np.maximum(_size(level), 0.3 * _size(between))
        self.size = np.concatenate([np.ones(_FIXED), np.where(size > 0, size, 1.0)])
        fixed = np.stack([rows.value, np.ones_like(rows.value), rows.times], axis=-1)
        columns = (np.concatenate([fixed, level], axis=-1) / self.size).swapaxes(0, 1)
        gap = np.diff(rows.times, axis=1, prepend=rows.times[:, :1])
        self.table = _Table(rows.present.T, gap.T, columns, np.zeros_like(gap.T))
        self.signs = np.concatenate([np.zeros(_FIXED), signs.repeat(2 * len(_RATES))])
        self.readings, self.noise = float(rows.present.sum()), Noise()
        self.whiten()

    def whiten(self) -> None:
        self.gram, self.log_variance = _whiten(self.noise, self.table)

    def solve(self, columns: Ints) -> tuple[Floats, float]:
        weights, squares = _solve(self.gram[np.ix_(columns, columns)], self.signs[columns])
        return np.bincount(columns[1:], weights, len(self.size)).astype(np.float64), squares

    def improve(self, columns: Ints) -> None:
        """Sensitivity scales the response, so the two are estimated in turn."""
        weights = self.solve(columns)[0]
        self.table.response[:] = self.table.columns[..., _FIXED:] @ weights[_FIXED:]
        sample = self.table.part(int(self.readings // _SEARCHED) + 1, columns)

        def deviance(logs: Floats) -> float:
            gram, log_variance = _whiten(Noise(*np.exp(logs)), sample)
            total = _solve(gram, self.signs[columns])[1] + log_variance
            return total / math.sqrt(sample.present.sum())

        options = {"maxiter": 10, "ftol": 1e-6, "eps": 1e-5}
        found = minimize(
            deviance, np.log(self.noise), method="L-BFGS-B", bounds=_LOG_LIMITS.T, options=options
        )
        self.noise = Noise(*np.exp(found.x).tolist())
        self.whiten()


def _choose(fits: list[_Fit], chosen: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Each treatment's chains in turn, by the Bayesian information criterion."""
    subsets = [each for n in range(CHAINS + 1) for each in combinations(range(len(_RATES)), n)]

    def criterion(trial: list[tuple[int, ...]]) -> float:
        columns = _columns(trial)
        return sum(fit.solve(columns)[1] + len(columns) * math.log(fit.readings) for fit in fits)

    for drug in range(len(chosen)):
        chosen = min(([*chosen[:drug], own, *chosen[drug + 1 :]] for own in subsets), key=criterion)
    return chosen


def fit_linear(
    spec: Spec, rows: Mapping[int, Sequences], signs: Floats
) -> tuple[Floats, dict[int, Linear]]:
    """Each treatment's rates and each variable's model. `signs` is (variables, treatments)."""
    fits = {variable: _Fit(spec, each, signs[variable]) for variable, each in rows.items()}
    usual = tuple(range(1, 1 + CHAINS))
    chosen: list[tuple[int, ...]] = [usual] * len(spec.treatments)
    for _ in range(_ROUNDS):
        chosen = _choose(list(fits.values()), chosen)
        for fit in fits.values():
            fit.improve(_columns(chosen))
    chosen = _choose(list(fits.values()), chosen)
    # A chain that the data did not ask for starts at a usual rate, with no weight.
    filled = [tuple(sorted([*dict.fromkeys(own + usual)][:CHAINS])) for own in chosen]
    models = {}
    for variable, fit in fits.items():
        weights = fit.solve(_columns(chosen))[0] / fit.size
        models[variable] = Linear(
            fit.noise,
            constant=float(weights[1]),
            trend=float(weights[2]),
            surprise=math.exp(fit.log_variance / fit.readings / 2),
            weights=weights[_columns(filled)[_FIXED:]].reshape(len(filled), 2 * CHAINS),
        )
    return _RATES[np.array(filled, dtype=np.int64).reshape(-1, CHAINS)], models
