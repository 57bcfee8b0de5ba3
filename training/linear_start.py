"""A first estimate of each treatment's direct response, from a linear model fitted exactly.

When doses react to readings, a strong drug and a large slow disturbance explain the data only a
little better than a weak drug and a small one. Gradient descent from no effect takes thousands of
noisy steps along that valley. The linear model crosses it in seconds, and training goes on from it.

Each outcome is a baseline, two Ornstein-Uhlenbeck processes and noise, plus the response times the
patient's sensitivity. Kalman's filter gives the likelihood, and the response's weights come from
generalised least squares, which leaves seven numbers to search for.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import lsq_linear, minimize

from model.exposure import CHANNELS
from model.network import Network
from model.record import Floats, Record, Window
from model.timeline import Pooled, changes, rank_in_run

_READINGS = 120_000
_LENGTH = 64
"""Readings in one sequence. A longer record is cut into several."""
_SEARCH_SHARE = 3
"""The search looks at one sequence in so many; the weights are then taken from all."""
_FIRST = np.log([0.5, 0.7, 1.0, 0.2, 8.0, 0.3, 0.2])
"""The baseline's spread; each process's spread and rate; the noise; the sensitivity's spread."""


@dataclass(frozen=True)
class _Sequences:
    """Each array is (readings, sequences, ...)."""

    present: Floats
    gap: Floats
    columns: Floats
    """The value, the exposure's channels, then a constant and the covariates."""

    def every(self, nth: int) -> "_Sequences":
        return _Sequences(*(np.ascontiguousarray(each[:, ::nth]) for each in vars(self).values()))


def _sequences(network: Network, records: Sequence[Record], outcome: int) -> _Sequences:
    spec, windows, ends = network.spec, [], []
    for record in records:
        times = record.readings.time[record.readings.variable == outcome]
        for first in range(0, len(times), _LENGTH):
            windows.append(Window(record, times[first] - 1e-6 * spec.horizon))
            ends.append(times[first : first + _LENGTH][-1] - windows[-1].origin)
    total = sum(int((record.readings.variable == outcome).sum()) for record in records)
    nth = total // _READINGS + 1
    windows, until = windows[::nth], np.array(ends[::nth]) / spec.horizon
    pooled = Pooled.of(spec, windows, 0.0, until + 1e-7)
    pooled = pooled[pooled.readings.variable == outcome]
    pooled = pooled[rank_in_run(changes(pooled.window)) < _LENGTH]
    at = pooled.window, rank_in_run(changes(pooled.window))
    present, times, values = np.zeros((3, len(windows), int(at[1].max()) + 1))
    present[at], times[at] = 1, pooled.time
    values[at] = network.scaler.features(pooled.readings)[1]
    times = np.maximum.accumulate(times, axis=1)
    with torch.no_grad():
        levels = [
            network.compartments(windows[i : i + 256], times[i : i + 256]).level.cpu().numpy()
            for i in range(0, len(windows), 256)
        ]
    static = network.scaler.covariates(np.stack([each.record.covariates for each in windows]))
    static = np.column_stack([np.ones(len(windows)), static])[:, None].repeat(times.shape[1], 1)
    columns = np.concatenate([values[..., None], np.concatenate(levels), static], axis=-1)
    gap = np.diff(times, axis=1, prepend=times[:, :1])
    return _Sequences(present.T, gap.T, columns.swapaxes(0, 1)).every(1)


def _whiten(logs: Floats, data: _Sequences, response: Floats) -> tuple[Floats, float]:
    """The Gram matrix of every column's standardised innovations, and their log variances' sum."""
    baseline, slow, slow_rate, fast, fast_rate, noise, sensitivity = np.exp(logs)
    count, rates = data.present.shape[1], np.array([0, slow_rate, fast_rate, 0])[:, None]
    stationary = np.array([baseline, slow, fast, sensitivity])[:, None] ** 2
    covariance = np.eye(4)[..., None] * stationary * np.ones(count)
    mean = np.zeros((4, count, data.columns.shape[-1]))
    gram, log_variance, loading = 0.0, 0.0, np.ones((4, count))
    for present, gap, columns, usual in zip(*vars(data).values(), response, strict=True):
        decay, loading[3] = np.exp(-rates * gap), usual
        mean *= decay[..., None]
        covariance *= decay * decay[:, None]
        covariance[range(4), range(4)] += stationary * (1 - decay**2)
        cross = (covariance * loading).sum(axis=1)
        variance = (cross * loading).sum(axis=0) + noise**2
        innovation = columns - np.einsum("sr,src->rc", loading, mean)
        gain = cross * (present / variance)
        mean += gain[..., None] * innovation
        covariance -= gain * cross[:, None]
        gram = gram + (innovation.T * (present / variance)) @ innovation
        log_variance += float(present @ np.log(variance))
    return np.asarray(gram), log_variance


def _solve(gram: Floats, signs: Floats) -> tuple[Floats, float]:
    """Ridge least squares within the declared signs, and the sum of squares that is left."""
    ridged = gram[1:, 1:] + np.eye(len(gram) - 1)
    weights = np.linalg.solve(ridged, gram[1:, 0])
    signs = np.pad(signs, (0, len(weights) - len(signs)))
    if (weights * signs < 0).any():
        root = np.linalg.cholesky(ridged).T
        bounds = np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf)
        weights = lsq_linear(root, root @ weights, bounds, method="bvls").x
    return weights, float(gram[0, 0] - 2 * weights @ gram[1:, 0] + weights @ ridged @ weights)


def _fit(data: _Sequences, signs: Floats) -> Floats:
    def response(of: _Sequences) -> Floats:
        return of.columns[..., 1 : 1 + len(signs)] @ weights[: len(signs)]

    def deviance(logs: Floats) -> float:
        gram, log_variance = _whiten(logs, sample, usual)
        return (_solve(gram, signs)[1] + log_variance) / float(sample.present.sum()) ** 0.5

    sample = data.every(_SEARCH_SHARE if data.present.sum() > _READINGS / 2 else 1)
    logs, weights = _FIRST, np.zeros(len(signs))
    # Sensitivity scales the response, so the two are estimated in turn.
    for _ in range(2):
        weights = _solve(_whiten(logs, data, response(data))[0], signs)[0]
        usual, bounds = response(sample), [(each - 4, each + 2.5) for each in _FIRST]
        options = {"maxiter": 15, "ftol": 1e-6, "eps": 1e-5}
        logs = minimize(deviance, logs, method="L-BFGS-B", bounds=bounds, options=options).x
        weights = _solve(_whiten(logs, data, response(data))[0], signs)[0]
    return weights[: len(signs)]


def linear_start(network: Network, records: Sequence[Record]) -> Floats:
    """Weights for `Response.start_from`. They stay zero for what is not an ordered outcome."""
    spec, response = network.spec, network.decoder.response
    weights = np.zeros(response.weights.shape)
    for index, outcome in enumerate(spec.outcomes.values()):
        if outcome.family != "categorical":
            signs = response.sign[index, :, 0].cpu().numpy().repeat(CHANNELS).astype(np.float64)
            weights[index] = _fit(_sequences(network, records, index), signs).reshape(-1, CHANNELS)
    return weights
