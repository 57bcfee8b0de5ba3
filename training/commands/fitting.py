"""`itocast train` and `itocast evaluate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from training.commands.reading import EventsFile, reads_tables
from training.layout import PLAIN, Layout

commands = typer.Typer()

SpecFile = Annotated[Path, Argument(exists=True, dir_okay=False, help="The spec, a TOML file.")]
Model = Annotated[str, Argument(help="A checkpoint folder, or a bundled model's name.")]
Threads = Annotated[int, Option(min=1, help="Processor threads. Small networks gain little.")]


@commands.command()
@reads_tables()
def train(
    spec: SpecFile,
    events: EventsFile,
    out: Annotated[Path, Option(file_okay=False, help="The checkpoint folder to write.")],
    seed: Annotated[int, Option(min=0, help="The same seed gives the same weights.")] = 0,
    resume: Annotated[bool, Option("--resume", help="Go on from an interrupted run.")] = False,
    device: Annotated[str, Option(help="cpu, cuda or cuda:N.")] = "cpu",
    threads: Threads = 1,
    layout: Layout = PLAIN,
) -> None:
    """Fit a model to an event table, and score it on patients held out from the fit."""
    import torch

    from model.spec import read_spec
    from training import display
    from training.checking.report import read_cohort
    from training.train import train as run

    torch.set_num_threads(threads)
    parsed = read_spec(spec)
    cohort = read_cohort(parsed, events, layout)
    try:
        with display.progress() as report:
            manifest = run(
                parsed, cohort, out, seed=seed, resume=resume, device=device, report=report
            )
    except KeyboardInterrupt:
        typer.echo("Interrupted. Repeat the command with --resume to go on.", err=True)
        raise typer.Exit(130) from None
    display.show_evaluation(manifest.spec, manifest.evaluation)
    display.show_effects(manifest)
    typer.echo(f"\nWrote {manifest.spec.name} to {out}")


@commands.command()
@reads_tables()
def evaluate(
    model: Model,
    events: EventsFile,
    origin: Annotated[float, Option(help="When to forecast from, counted from each start.")],
    split: Annotated[
        Literal["test", "all"] | None,
        Option(help='Whom to score. By default those marked "test", if any are.'),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the scores as JSON.")] = False,
    threads: Threads = 1,
    layout: Layout = PLAIN,
) -> None:
    """Score forecasts per outcome and horizon, beside the last value."""
    import torch
    from rich.progress import track

    from model import checkpoint
    from model.errors import DataError
    from model.record import Window
    from training import display
    from training.checking.report import read_cohort
    from training.evaluation import evaluation, score_readings

    torch.set_num_threads(threads)
    ensemble = checkpoint.load(checkpoint.locate(model)).ensemble
    cohort = read_cohort(ensemble.spec, events, layout, to_train=False)
    errors = display.console(stderr=True)
    if split == "test" or (split is None and cohort.marked("test")):
        cohort = cohort.only(cohort.marked("test"))
        errors.print('Scoring the patients marked "test". --split all scores everyone.')
    windows = [Window(record, origin) for record in cohort.records if record.end > origin]
    shown = track(
        windows, "Scoring", console=errors, transient=True, disable=not errors.is_terminal
    )
    scored = score_readings(ensemble, shown)
    if scored.is_empty():
        raise DataError(
            f"{events} has no reading of an outcome within {ensemble.spec.horizon:g} "
            f"{ensemble.spec.time_unit} after the origin. Check --origin and --split."
        )
    patients = {p for p, r in zip(cohort.patients, cohort.records, strict=True) if r.end > origin}
    result = evaluation(ensemble, windows, scored, len(patients))
    if as_json:
        typer.echo(result.model_dump_json(indent=1))
    else:
        display.show_evaluation(ensemble.spec, result)
