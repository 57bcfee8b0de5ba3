"""Reading and writing the event table."""

from pathlib import Path

import polars as pl

from model.errors import DataError

REQUIRED = ("patient", "time", "variable", "value")


def read_events(path: Path) -> pl.DataFrame:
    """The table as it stands in the file, with `row`, each event's line."""
    try:
        if path.suffix == ".parquet":
            frame = pl.read_parquet(path).with_row_index("row", offset=1)
        else:
            frame = pl.read_csv(path, infer_schema=False).with_row_index("row", offset=2)
    except pl.exceptions.PolarsError:
        raise DataError(f"{path} cannot be read as a CSV or Parquet table.") from None
    if missing := [name for name in REQUIRED if name not in frame.columns]:
        raise DataError(f"{path} lacks the columns: {', '.join(missing)}.")
    return frame


def write_events(frame: pl.DataFrame, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        frame.write_parquet(path)
    else:
        frame.write_csv(path)
