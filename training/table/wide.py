"""From a column per variable to a row per event."""

import re

import polars as pl

from model.errors import DataError
from model.spec import fold
from model.units import is_unit
from training.table.cells import trimmed
from training.table.notes import Notes

PATIENT = ("patient_id", "patientid", "subject_id", "subjectid", "usubjid", "subject")
TIME = ("timestamp", "datetime", "date_time", "charttime")
KEYS = ("file", "row", "patient", "episode", "split", "time")
_WITH_UNIT = re.compile(r"(.+?)\s*(?:\((.+)\)|\[(.+)\])")


def _headings(names: list[str]) -> dict[str, tuple[str, str | None]]:
    """Each column's variable and unit: `MAP (mmHg)` has both, but `HR (max)` is a name."""
    split = {}
    for name in names:
        found = _WITH_UNIT.fullmatch(name)
        unit = found and (found[2] or found[3])
        is_statistic = unit and fold(unit) == "min" and found and f"{found[1]} (max)" in names
        split[name] = (
            (found[1], unit)
            if found and unit and is_unit(unit) and not is_statistic
            else (name, None)
        )
    return split


def melt(sheet: pl.DataFrame, notes: Notes) -> pl.DataFrame:
    """A row for each filled cell, with its `variable`, `unit` and `value` as text."""
    keys = [name for name in KEYS if name in sheet.columns]
    parts = [
        sheet.select(
            *keys,
            variable=pl.lit(variable),
            unit=pl.lit(unit, pl.String),
            value=trimmed(sheet[name]),
        ).drop_nulls("value")
        for name, (variable, unit) in _headings(sheet.drop(keys).columns).items()
    ]
    if not any(len(part) for part in parts):
        raise DataError(f"{sheet['file'][0]} has no column of values.")
    events = pl.concat(parts).sort("row", maintain_order=True)
    notes.rows(
        "Rows with no value, left out",
        sheet.join(events, on="row", how="anti", maintain_order="left"),
    )
    return events
