"""Choosing the windows that training and validation look at."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from model.errors import TrainingError
from model.record import Record, Window
from model.spec import Spec
from model.timeline import Pooled
from training.defaults import gaps, outcome_times


class Origins:
    """Draws origins near readings, so that each record counts by how much it has to forecast.

    An origin is a reading's time or a random wait after one. The wait is not bounded by the next
    reading, so the choice tells the model nothing of what follows.
    """

    def __init__(self, spec: Spec, records: Sequence[Record]) -> None:
        self.spec, self.records = spec, records
        anchors = []
        for record in records:
            times = outcome_times(spec, record)
            # The first anchor has no history: time zero, or a moment before anything happened.
            opening = record.first - 1e-5 * spec.horizon
            if spec.time_zero and record.first > 0:
                opening = 0.0
            every = np.concatenate([[opening], times])[:-1]
            anchors.append(every[times - every <= spec.horizon])
        self.record = np.repeat(np.arange(len(records)), [len(each) for each in anchors])
        if not len(self.record):
            raise TrainingError(
                "No outcome is read within one horizon of anything before it, so there is nothing "
                "to forecast. Check the spec's `horizon` and `time_unit` against the file's times."
            )
        self.anchor = np.concatenate(anchors)
        between = gaps(spec, records)
        self.wait = min(float(np.median(between)) if len(between) else np.inf, spec.horizon / 2)

    def draw(self, count: int, random: np.random.Generator) -> list[Window]:
        chosen, kind = random.integers(len(self.anchor), size=count), random.random(count)
        wait = np.where(kind < 0.5, 0.0, random.exponential(self.wait / 2, count))
        pairs = zip(
            self.record[chosen].tolist(), (self.anchor[chosen] + wait).tolist(), strict=True
        )
        return [Window(self.records[record], origin) for record, origin in pairs]


def hide_covariates(windows: Sequence[Window], random: np.random.Generator) -> list[Window]:
    """Some callers send no covariates, and some only a few."""
    shape = len(windows), len(windows[0].record.covariates)
    hidden = (random.random((shape[0], 1)) < 0.1) | (random.random(shape) < 0.05)
    return [
        Window(replace(w.record, covariates=np.where(row, np.nan, w.record.covariates)), w.origin)
        if row.any()
        else w
        for w, row in zip(windows, hidden, strict=True)
    ]


def hide_history(spec: Spec, history: Pooled, random: np.random.Generator) -> Pooled:
    """Leave out parts of the history, as callers will: inputs, older readings, the latest ones."""
    count, outcomes = history.windows, len(spec.outcomes)
    hidden = random.random((count, len(spec.measured))) < 0.03
    hidden[:, outcomes:] |= random.random((count, 1)) < 0.15
    oldest = np.where(random.random(count) < 0.2, np.exp(random.uniform(-4, 0, count)), np.inf)
    newest = np.where(random.random(count) < 0.04, random.random(count), 0.0)
    window, age = history.window, -history.time
    kept = (age <= oldest[window]) & (age >= newest[window])
    return history[kept & ~hidden[window, history.readings.variable]]
