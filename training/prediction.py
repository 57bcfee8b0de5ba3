"""Forecasts for a whole cohort, written as they are made."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from model.ensemble import Ensemble
from model.events import Verdict
from model.forecast import PATHS, forecast
from model.paths import OutcomePaths, mean_and_error, quantiles
from model.record import Floats, Window
from model.spec import SECONDS, Outcome, Spec, fold
from training.cohort import TableIntake
from training.table import time_format
from training.table.notes import Notes
from training.table.sheet import is_parquet

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_ROWS_HELD = 50_000


@dataclass(frozen=True)
class Question:
    leads: Floats
    """How long after each origin."""
    quantiles: Floats
    seed: int


def origins(spec: Spec, table: TableIntake, origin: float | None, notes: Notes) -> dict[int, float]:
    """When to forecast each record from, by its index. By default, its last reading or dose."""
    intake, size = table.intake, len(table.cohort.records)
    timed = (intake.name >= 0) & (intake.name < len(spec.names) - len(spec.covariates))
    timed &= intake.verdict != Verdict.EMPTY
    at = np.full(size, -np.inf if origin is None else origin)
    if origin is None:
        np.maximum.at(at, table.episode[timed], table.time[timed])
        at[np.isinf(at)] = 0
    names = [name for name in table.frame["variable"].unique() if fold(name) == "end"]
    ends = table.frame["variable"].is_in(names).to_numpy()
    ended, blind = np.zeros((2, size), dtype=np.bool_)
    ended[table.episode[ends][table.time[ends] <= at[table.episode[ends]]]] = origin is not None
    blind[table.episode[intake.verdict == Verdict.AFTER_UNKNOWN_RATE]] = True
    notes.say("Records that ended by the origin, not forecast", int(ended.sum()))
    notes.say("Records with an unreadable pump rate, not forecast", int((blind & ~ended).sum()))
    kept = np.flatnonzero(~ended & ~blind)
    return dict(zip(kept.tolist(), at[kept].tolist(), strict=True))


def _summary(outcome: Outcome, paths: OutcomePaths, levels: Floats) -> dict[str, Floats]:
    columns = {}
    chances = paths.probabilities("reading") if outcome.levels else None
    if outcome.family != "categorical":
        draws = paths.draws("reading")
        exact = (
            draws if chances is None else np.arange(chances.shape[1], dtype=np.float32) @ chances
        )
        found = quantiles(draws, levels, whole=outcome.family in ("ordinal", "poisson"))
        columns["mean"] = mean_and_error(exact)[0]
        columns |= {f"q{level}": row for level, row in zip(levels.tolist(), found, strict=True)}
    if chances is not None:
        shares = chances.mean(axis=-1, dtype=np.float64).T
        columns |= {
            f"p_{level}": row for level, row in zip(outcome.levels or (), shares, strict=True)
        }
    return columns


def forecasts(
    ensemble: Ensemble, table: TableIntake, starts: Iterable[tuple[int, float]], question: Question
) -> Iterator[pl.DataFrame]:
    """For each record, a row for each outcome and time."""
    spec, cohort, leads = ensemble.spec, table.cohort, question.leads
    # The smoother needs several paths for each dimension of each member's state.
    paths = 1 << (max(PATHS, 4 * ensemble.noise_size * len(ensemble.members)) - 1).bit_length()
    dated = table.zeros.dtype == pl.Datetime
    zeros, unit = table.zeros.to_physical(), 1e6 * SECONDS[spec.time_unit]

    def written(index: int, times: Floats) -> pl.Series:
        if not dated:
            return pl.Series(zeros[index] + times).round_sig_figs(14)
        return pl.Series(zeros[index] + np.rint(times * unit).astype(np.int64)).cast(
            table.zeros.dtype
        )

    for index, origin in starts:
        window = Window(cohort.records[index], origin)
        (simulated,) = forecast(ensemble, window, origin + leads, seed=question.seed, paths=paths)
        parts = [
            _summary(each, simulated[name], question.quantiles)
            for name, each in spec.outcomes.items()
        ]
        repeats, nothing = len(spec.outcomes), np.full(len(leads), np.nan)
        numbers = {
            column: pl.Series(
                np.concatenate([part.get(column, nothing) for part in parts]), nan_to_null=True
            ).cast(pl.Float32)
            for column in sorted(dict.fromkeys(itertools.chain(*parts)), key=lambda c: c[0] == "p")
        }
        units = [each.unit for each in spec.outcomes.values() for _ in leads]
        yield pl.DataFrame(
            {
                "patient": cohort.patients[index],
                "episode": pl.Series([cohort.episodes[index]] * len(units), dtype=pl.String),
                "origin": written(index, np.full(len(units), origin)),
                "time": written(index, np.tile(origin + leads, repeats)),
                "lead": np.tile(leads, repeats),
                "outcome": [name for name in spec.outcomes for _ in leads],
                "unit": pl.Series(units, dtype=pl.String),
                **numbers,
            }
        )


def write_forecasts(frames: Iterator[pl.DataFrame], out: Path) -> None:
    """Parts go to disk as they fill, and `out` appears only when it is whole."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out.parent, prefix=f".{out.name}.") as folder:
        parts: list[Path] = []
        for first in frames:
            rest = itertools.islice(frames, min(_ROWS_HELD // len(first), 500))
            parts.append(Path(folder, f"{len(parts)}.parquet"))
            pl.concat([first, *rest], rechunk=True).write_parquet(parts[-1])
        every, whole = pl.scan_parquet(parts, glob=False), Path(folder, "whole")
        if is_parquet(out):
            every.sink_parquet(whole)
        else:
            # A spreadsheet would run a cell that begins like a formula.
            text = pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'$1")
            times = time_format(every.collect_schema()["time"])
            every.with_columns(text).sink_csv(whole, datetime_format=times)
        whole.replace(out)
