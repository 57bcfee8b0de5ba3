"""`itocast predict`."""

import math
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from training.commands.reading import EventsFile, reads_tables
from training.layout import PLAIN, Layout

commands = typer.Typer()


@commands.command()
@reads_tables()
def predict(
    model: Annotated[str, Argument(help="A checkpoint folder, or a bundled model's name.")],
    events: EventsFile,
    out: Annotated[Path, Option(dir_okay=False, help="The table to write, .parquet or .csv.")],
    origin: Annotated[
        float | None,
        Option(help="When to forecast from, counted from each start. By default, the last event."),
    ] = None,
    lead: Annotated[
        list[float] | None,
        Option(min=0, help="A time after the origin. By default, every step to the horizon."),
    ] = None,
    quantile: Annotated[
        list[float] | None,
        Option(min=1e-6, max=1 - 1e-6, help="By default 0.05, 0.25, 0.5, 0.75 and 0.95."),
    ] = None,
    seed: Annotated[int, Option(min=0, max=2**32 - 1)] = 0,
    layout: Layout = PLAIN,
) -> None:
    """Forecast every patient in an event table."""
    import numpy as np
    import torch

    from model import checkpoint
    from model.errors import DataError
    from training import display, prediction
    from training.checking import check_file
    from training.checking.report import in_short
    from training.cohort import refuse_faults
    from training.table.notes import Notes

    torch.set_num_threads(1)
    ensemble = checkpoint.load(checkpoint.locate(model)).ensemble
    spec = ensemble.spec
    leads = np.unique(lead or np.arange(1, spec.steps + 1) * spec.horizon / spec.steps)
    if lead and not leads[-1] <= spec.horizon:
        message = f"This model's horizon is {spec.horizon:g} {spec.time_unit}."
        raise typer.BadParameter(message, param_hint="--lead")
    if not all(map(math.isfinite, [origin or 0, *(quantile or ())])):
        raise typer.BadParameter("--origin and --quantile take finite numbers.")
    if out.resolve() == events.resolve():
        raise typer.BadParameter("This would replace the events.", param_hint="--out")
    table, found = check_file(spec, events, layout, origin=origin, to_train=False)
    refuse_faults(spec, table)
    notes = Notes()
    origins = prediction.origins(spec, table, origin, notes)
    typer.echo("\n  ".join([in_short(found), *map(str, notes)]), err=True)
    if not origins:
        raise DataError(f"No record in {events} is left to forecast. Check --origin.")
    question = prediction.Question(leads, np.unique(quantile or prediction.QUANTILES), seed)
    with display.progress() as report:

        def counted(done: int, start: tuple[int, float]) -> tuple[int, float]:
            report("Forecasting", done, len(origins))
            return start

        starts = map(counted, range(len(origins)), origins.items())
        prediction.write_forecasts(prediction.forecasts(ensemble, table, starts, question), out)
    typer.echo(f"Wrote forecasts for {len(origins)} records to {out}")
