"""LightGBM on the first 24 hours of an ICU stay, forecasting the vitals of the next 24."""

import numpy as np
import polars as pl
from jaxtyping import Float

from benchmarks.peers import boosting, history

ORIGIN = 24.0
END = 48.0
RANGES = {"HR": (20.0, 250.0), "MAP": (20.0, 200.0), "Temp": (30.0, 43.0)}

_SCALES = (1.0, 3.0, 8.0, 24.0)
_LEAD_BREAKS = np.array([1, 2, 4, 6, 9, 12, 16, 20])


def forecast(
    events: pl.DataFrame,
    train: set[str],
    validation: set[str],
    test: set[str],
    levels: Float[np.ndarray, " levels"],
    *,
    num_threads: int = 1,
) -> pl.DataFrame:
    """One row for each test target: patient, time, variable, value, mean and quantiles."""
    events = history.numeric(events.select("patient", "time", "variable", "value"))
    low, high = (
        pl.col("variable").replace_strict({n: r[side] for n, r in RANGES.items()}, default=default)
        for side, default in enumerate((-np.inf, np.inf))
    )
    events = events.filter(pl.col("value").is_between(low, high))
    features = _features(events, train)
    targets = events.filter(pl.col("time").is_between(ORIGIN, END, closed="right"))
    parts = []
    for variable in RANGES:
        splits = [
            targets.filter(pl.col("patient").is_in(patients), variable=variable)
            for patients in (train, validation, test)
        ]
        parts.append(_forecast_variable(variable, features, *splits, levels, num_threads))
    return pl.concat(parts).sort("patient", "time", "variable", "value")


def _features(events: pl.DataFrame, train: set[str]) -> pl.DataFrame:
    value = pl.col("value")
    readings = events.filter(pl.col("time") <= ORIGIN)
    # One slip of the keyboard would otherwise swamp a patient's averages.
    limits = (
        readings.filter(pl.col("patient").is_in(train))
        .group_by("variable")
        .agg(low=value.quantile(0.001), high=value.quantile(0.999))
    )
    readings = readings.join(limits, on="variable").with_columns(value.clip("low", "high"))
    covariates = events.filter(pl.col("time").is_null()).sort("variable")
    return (
        events.select(pl.col("patient").unique())
        .join(covariates.pivot("variable", index="patient", values="value"), "patient", "left")
        .join(history.summarise(readings, origin=ORIGIN, scales=_SCALES), "patient", "left")
        .with_columns(pl.exclude("patient").cast(pl.Float32))
    )


def _forecast_variable(
    variable: str,
    features: pl.DataFrame,
    train: pl.DataFrame,
    validation: pl.DataFrame,
    test: pl.DataFrame,
    levels: Float[np.ndarray, " levels"],
    num_threads: int,
) -> pl.DataFrame:
    """Model the mean, then its absolute error, and take the shape from validation residuals."""
    # Trees learn a departure from the patient's own level more easily than the level itself.
    level = pl.col(f"average2_{variable}").fill_null(train["value"].mean())
    features = features.with_columns(level=level)
    train, validation, test = (
        rows.join(features.select("patient", "level"), "patient", maintain_order="left")
        for rows in (train, validation, test)
    )

    def regress(target: pl.Expr, name: str) -> list[pl.DataFrame]:
        booster = boosting.fit(
            _pooled(train, target, features),
            _pooled(validation, target, features),
            leaves=(15,),
            feature_fraction=0.3,
            num_threads=num_threads,
        )
        return [
            rows.with_columns(
                pl.Series(name, booster.predict(_matrix(rows, features), num_threads=num_threads))
            )
            for rows in (train, validation, test)
        ]

    departure = pl.col("value") - pl.col("level")
    train, validation, test = regress(departure, "departure")
    residual = departure - pl.col("departure")
    train, validation, test = regress(residual.abs(), "error")

    scale = pl.col("error").clip(lower_bound=0.2 * train["error"].mean())
    shape = np.quantile(validation.select(residual / scale).to_numpy(), levels)
    test = test.with_columns(mean=pl.col("level") + pl.col("departure"))
    quantiles = test.select("mean").to_numpy() + test.select(scale).to_numpy() * shape
    return test.select("patient", "time", "variable", "value", "mean").with_columns(
        pl.Series("quantiles", quantiles.clip(*RANGES[variable]))
    )


def _pooled(rows: pl.DataFrame, target: pl.Expr, features: pl.DataFrame) -> boosting.Rows:
    """Merge a patient's neighbouring targets into one weighted row.

    They differ in no feature but time, so the squared loss barely changes and the fit is faster.
    """
    pooled = (
        rows.with_columns(block=np.searchsorted(ORIGIN + _LEAD_BREAKS, rows["time"].to_numpy()))
        .group_by("patient", "block")
        .agg(pl.col("time").mean(), target=target.mean(), weight=pl.len())
        .sort("patient", "block")
    )
    return boosting.Rows(
        _matrix(pooled, features), pooled["target"].to_numpy(), pooled["weight"].to_numpy()
    )


def _matrix(rows: pl.DataFrame, features: pl.DataFrame) -> Float[np.ndarray, "rows features"]:
    keys = rows.select("patient", pl.col("time").cast(pl.Float32))
    return keys.join(features, "patient", maintain_order="left").drop("patient").to_numpy()
