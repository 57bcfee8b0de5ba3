"""`itocast import`: other formats to the event table."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

commands = typer.Typer(help="Turn another format into the event table.", no_args_is_help=True)

Out = Annotated[Path, Option(dir_okay=False, help="The event table to write, .csv or .parquet.")]


@commands.command()
def physionet2012(
    sources: Annotated[list[Path], Argument(exists=True, help="Archives or folders of stays.")],
    out: Out,
) -> None:
    """The PhysioNet/Computing in Cardiology Challenge 2012."""
    from training.readers.physionet import read_physionet2012
    from training.table import write_events

    events = read_physionet2012(sources)
    write_events(events, out)
    typer.echo(f"Wrote {len(events)} events of {events['patient'].n_unique()} patients to {out}")
