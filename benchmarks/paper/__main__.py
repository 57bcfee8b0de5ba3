"""`python -m benchmarks.paper table N...`, and `figures`."""

import typer

from benchmarks.paper import figures, tables

app = typer.Typer()
app.command("table")(tables.main)
app.command("figures")(figures.main)
app()
