"""Irregular histories as fixed-width features, for peers that need a table."""

from collections.abc import Sequence

import polars as pl


def numeric(events: pl.DataFrame) -> pl.DataFrame:
    """The events whose value is a number, with that value as a float."""
    value = pl.col("value").cast(pl.Float64, strict=False)
    return events.with_columns(value).drop_nulls("value")


def summarise(readings: pl.DataFrame, *, origin: float, scales: Sequence[float]) -> pl.DataFrame:
    """One row for each patient with a reading by `origin`, and columns named `statistic_variable`.

    The statistics are `last`, its `age`, `spread`, `count`, and an exponentially weighted
    `average0`, `average1`, ... for each time scale.
    """
    value, time = pl.col("value"), pl.col("time")
    weights = [((time - time.max()) / scale).exp() for scale in scales]
    statistics = {
        "last": value.sort_by(time, maintain_order=True).last(),
        "age": origin - time.max(),
        "spread": value.std(),
        "count": pl.len(),
        **{f"average{i}": (value * w).sum() / w.sum() for i, w in enumerate(weights)},
    }
    return (
        readings.filter(time <= origin)
        .group_by("patient", "variable")
        .agg(**statistics)
        .sort("variable", "patient")
        .pivot("variable", index="patient", values=list(statistics))
    )
