"""The lung-cancer equations and their priors. Arrays hold one entry a patient or particle."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float
from numpy.typing import NDArray

Values = NDArray[Any]

STEP = 0.5  # days; also the length of a dose, which therefore fills exactly one step
STEPS_PER_WEEK = 14
DEAD = 5
MISREAD_RANGE = (0.02, 0.10)

_GRADE_FLOORS = np.array([0.8, 0.6, 0.4, 0.2])
_FATAL_HEALTH = 0.01
_LEAST_START = 0.05

# Mean and standard deviation. The symbols are those of docs/simulators.md.
PRIORS = {
    "growth": (0.08, 0.001),  # rho
    "capacity": (100.0, 10.0),  # K
    "chemotherapy_kill": (0.1, 0.05),  # beta_c
    "radiotherapy_kill": (0.1, 0.05),  # alpha_r
    "radiotherapy_square_kill": (0.1, 0.05),  # beta_r
    "chemotherapy_decay": (0.1, 0.05),  # phi_c
    "radiotherapy_decay": (0.1, 0.05),  # phi_d
    "immune_growth": (0.013, 0.005),  # delta
    "immune_capacity": (0.95, 0.4),  # I_max
    "chemotherapy_toxicity": (0.1, 0.05),  # beta_I
    "radiotherapy_toxicity": (0.1, 0.05),  # alpha_I
    "immune_stimulation": (0.08, 0.04),  # theta_I
    "immune_suppression": (0.005, 0.002),  # lambda_I
    "immune_decay": (0.15, 0.05),  # omega_I
    "immune_harm": (0.008, 0.005),  # gamma_I
    "recovery": (100.0, 10.0),  # theta_S
    "burden": (200.0, 20.0),  # lambda_S
}


@dataclass(frozen=True)
class Covariates:
    """The covariates that act on the parameters. Sex is recorded, but acts on none."""

    age: Values
    weight: Values
    height: Values
    small_cell: Values


@dataclass(frozen=True)
class Parameters:
    growth: Values
    capacity: Values
    chemotherapy_kill: Values
    radiotherapy_kill: Values
    radiotherapy_square_kill: Values
    chemotherapy_decay: Values
    radiotherapy_decay: Values
    immune_growth: Values
    immune_capacity: Values
    chemotherapy_toxicity: Values
    radiotherapy_toxicity: Values
    immune_stimulation: Values
    immune_suppression: Values
    immune_decay: Values
    immune_harm: Values
    recovery: Values
    burden: Values

    @classmethod
    def from_scores(
        cls, scores: Float[np.ndarray, "priors patients"], covariates: Covariates
    ) -> Self:
        """Map standard normal scores, a row for each of `PRIORS`, to parameters of their dtype."""
        values = {
            name: np.maximum(np.abs(mean + sd * score), 1e-6)  # Several are divided by.
            for (name, (mean, sd)), score in zip(PRIORS.items(), scores, strict=True)
        }
        surface_area = np.sqrt(covariates.height * covariates.weight / 3600)  # Mosteller's formula
        obese = covariates.weight / (covariates.height / 100) ** 2 > 30
        response = np.where(covariates.small_cell, 1.08, 0.92)
        values["growth"] *= np.where(covariates.small_cell, 1.05, 0.95)
        values["chemotherapy_kill"] *= response * 1.7 / surface_area
        values["radiotherapy_kill"] *= response
        values["radiotherapy_square_kill"] *= response
        values["recovery"] *= (1 - 0.001 * (covariates.age - 18)) * np.where(obese, 0.95, 1.0)
        return cls(**values)


class State(NamedTuple):
    log_tumour: Values
    chemotherapy: Values
    radiotherapy: Values
    immune: Values
    health: Values
    alive: Values

    @classmethod
    def from_scores(cls, scores: Float[np.ndarray, "3 patients"]) -> Self:
        """The state on day 0, from standard normal scores."""
        return cls(
            log_tumour=np.log(np.maximum(50 + 25 * scores[0], _LEAST_START)),
            chemotherapy=np.zeros_like(scores[0]),
            radiotherapy=np.zeros_like(scores[0]),
            immune=np.clip(0.8 + 0.3 * scores[1], _LEAST_START, 1),
            health=np.clip(0.9 + 0.3 * scores[2], _LEAST_START, 1),
            alive=np.ones(scores.shape[1], dtype=bool),
        )

    @property
    def tumour(self) -> Values:
        return np.asarray(np.exp(self.log_tumour))

    @property
    def grade(self) -> Values:
        """The true ECOG grade."""
        return np.where(self.alive, (self.health <= _GRADE_FLOORS[:, None]).sum(axis=0), DEAD)


def advance_week(
    state: State,
    p: Parameters,
    *,
    chemotherapy: Values | bool,
    radiotherapy: Values | bool,
    noise: float,
    shocks: Float[np.ndarray, "steps patients"],
) -> State:
    """Advance from one visit to the next, given whether each treatment's dose opens the week.

    The caller owns the standard normal `shocks`, so that plans can share them.
    """
    log_tumour, c, d, immune, health, alive = state
    c_kept, d_kept = np.exp(-STEP * p.chemotherapy_decay), np.exp(-STEP * p.radiotherapy_decay)
    c_dose = chemotherapy * _span(p.chemotherapy_decay)
    d_dose = radiotherapy * _span(p.radiotherapy_decay)
    # By Ito's lemma the log of the tumour is an Ornstein-Uhlenbeck process with a moving mean.
    pull = p.growth * np.log(p.capacity) - noise**2 / 2
    growth_span, spread = _span(p.growth), noise * np.sqrt(_span(2 * p.growth))

    for step, shock in enumerate(shocks):
        c_next, d_next = c * c_kept, d * d_kept
        if step == 0:
            c_next, d_next = c_next + c_dose, d_next + d_dose
        c_mid, d_mid = (c + c_next) / 2, (d + d_next) / 2
        c, d, tumour = c_next, d_next, np.exp(log_tumour)

        # Health relaxes within minutes when the tumour is small, so it is stepped exponentially.
        recovery = p.recovery / (1 + p.burden * tumour)
        harm = p.immune_harm * (immune / p.immune_capacity - 1) ** 2
        health = health + (recovery * (1 - health) - harm) * _span(recovery)
        alive = alive & (health > _FATAL_HEALTH)

        # The losses that grow with the immune response are implicit: stable for any capacity.
        stimulation = p.immune_stimulation / (1 + p.immune_suppression * tumour)
        gain = p.immune_growth * immune + stimulation * p.immune_capacity
        toxicity = p.chemotherapy_toxicity * c_mid + p.radiotherapy_toxicity * d_mid
        loss = p.immune_growth * immune / p.immune_capacity + stimulation + p.immune_decay
        immune = np.maximum(immune + STEP * (gain - toxicity), 0) / (1 + STEP * loss)

        kill = p.chemotherapy_kill * c_mid
        kill += (p.radiotherapy_kill + p.radiotherapy_square_kill * d_mid) * d_mid
        drift = pull - p.growth * log_tumour - kill
        log_tumour = log_tumour + drift * growth_span + spread * shock
    return State(log_tumour, c, d, immune, health, alive)


def _span(rate: Values) -> Values:
    """The integral of exp(-rate * t) over one step."""
    return np.asarray(-np.expm1(-STEP * rate) / rate)
