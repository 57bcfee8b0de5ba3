"""Chronos-2, zero-shot, on each stay's three vitals as one hourly series."""

import numpy as np
import polars as pl
import torch
from scipy.interpolate import make_interp_spline

from benchmarks.peers.icu_lightgbm import END, ORIGIN, RANGES, cleaned


def forecast(events, train, validation, test, levels) -> pl.DataFrame:
    """As `icu_lightgbm.forecast`. A vital with no history gets the training stays' distribution."""
    from chronos import Chronos2Pipeline

    names, patients, hours = list(RANGES), sorted(test), int(ORIGIN)
    vitals = cleaned(events).filter(pl.col("variable").is_in(names), pl.col("time") <= END)
    own = vitals.filter(pl.col("patient").is_in(test)).with_columns(
        row=pl.col("patient").cast(pl.Enum(patients)).to_physical(),
        column=pl.col("variable").cast(pl.Enum(names)).to_physical(),
        hour=(pl.col("time").ceil().cast(pl.Int64) - 1).clip(lower_bound=0),
    )
    hourly = own.group_by("row", "column", "hour").agg(pl.col("value").mean())
    series = np.full((len(patients), len(names), int(END)), np.nan, dtype=np.float32)
    series[*hourly.drop("value").to_numpy().T] = hourly["value"]
    past = series[..., :hours]

    pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")
    with torch.inference_mode():
        found = pipeline.predict(torch.tensor(past), prediction_length=int(END) - hours)
    found = np.sort(torch.stack(found).mT.numpy(), axis=-1)
    for column, name in enumerate(names):
        usual = vitals.filter(
            pl.col("patient").is_in(train), pl.col("time") > ORIGIN, variable=name
        )
        unread = np.isnan(past[:, column]).all(-1)
        found[unread, column] = np.quantile(usual["value"].to_numpy(), pipeline.quantiles)

    targets = own.filter(pl.col("time") > ORIGIN)
    at = targets.select("row", "column", pl.col("hour") - hours).to_numpy().T
    quantiles = make_interp_spline(pipeline.quantiles, found[*at], k=1, axis=1)(levels)
    quantiles = quantiles.clip(*np.array(list(RANGES.values()))[at[1]].T[..., None])
    return targets.select("patient", "time", "variable", "value").with_columns(
        mean=quantiles.mean(axis=1), quantiles=quantiles
    )
