"""An event table as records, with whose they are and which side of a split they fall on."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from model.errors import DataError
from model.events import Events, Labels, explain
from model.intake import Intake, take_in
from model.record import Floats, Record
from model.spec import Spec


@dataclass(frozen=True)
class Cohort:
    """One entry for each episode, in order of patient and episode whatever the file's order."""

    records: list[Record]
    patients: list[str]
    episodes: list[str | None]
    splits: list[str | None]
    """As the file marks them: "train", "validation", "test" or nothing."""

    def only(self, patients: Collection[str]) -> Self:
        kept = [index for index, patient in enumerate(self.patients) if patient in patients]
        return type(self)(*([column[index] for index in kept] for column in vars(self).values()))

    def marked(self, split: str | None) -> set[str]:
        pairs = zip(self.patients, self.splits, strict=True)
        return {patient for patient, mark in pairs if mark == split}

    def split(self, validation: float) -> tuple[Self, Self]:
        """Training and validation patients. Those marked "test" are in neither."""
        held = self.marked("validation")
        free = self.marked(None) | self.marked("train")
        if not held:
            shuffled = sorted(free, key=lambda patient: hashlib.sha256(patient.encode()).digest())
            held = set(shuffled[: max(round(validation * len(free)), 1)])
        return self.only(free - held), self.only(held)


def _labels(frame: pl.DataFrame, name: str) -> Labels:
    if name not in frame.columns:
        return Labels(np.zeros(len(frame), dtype=np.uint8), [""])
    column = frame[name].cast(pl.String).fill_null("")
    names = column.unique().sort()
    return Labels(column.cast(pl.Enum(names)).to_physical().to_numpy(), names.to_list())


def _numbers(frame: pl.DataFrame, name: str) -> Floats:
    if name not in frame.columns:
        return np.broadcast_to(np.nan, len(frame))
    return frame[name].cast(pl.Float64, strict=False).to_numpy()


def take_in_table(spec: Spec, frame: pl.DataFrame, source: str) -> tuple[Cohort, Intake]:
    absent = [name for name in ("episode", "split", "censor") if name not in frame.columns]
    frame = frame.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
    frame = frame.with_columns(pl.col("patient").cast(pl.String), pl.col("episode").cast(pl.String))
    keys = ["patient", "episode"]
    episodes = frame.group_by(keys).agg(pl.col("split").first()).sort(keys).with_row_index("index")
    index = frame.select(keys).join(
        episodes, on=keys, how="left", nulls_equal=True, maintain_order="left"
    )
    number = pl.col("value").cast(pl.Float64, strict=False)
    text = frame.select(text=pl.when(number.is_null()).then(pl.col("value").cast(pl.String)))
    censor = frame["censor"].replace_strict({"below": -1, "above": 1}, default=0)
    events = Events(
        episodes=len(episodes),
        episode=index["index"].to_numpy().astype(np.int64),
        time=_numbers(frame, "time"),
        variable=_labels(frame, "variable"),
        number=_numbers(frame, "value"),
        text=_labels(text, "text"),
        unit=_labels(frame, "unit"),
        duration=_numbers(frame, "duration"),
        censor=censor.to_numpy().astype(np.int8),
        limit=_numbers(frame, "limit"),
        available_at=_numbers(frame, "available_at"),
        after_dose=np.zeros(len(frame), dtype=np.bool_),
        id=_labels(frame, "id"),
    )
    intake = take_in(spec, events)
    columns = (episodes[name].to_list() for name in (*keys, "split"))
    return Cohort(intake.records, *columns), intake


def load_cohort(spec: Spec, frame: pl.DataFrame, source: str = "events") -> Cohort:
    """The table's records. The first row that the user must mend is an error."""
    cohort, intake = take_in_table(spec, frame, source)
    if fault := intake.first_fault():
        row, verdict = fault
        line = frame["row"][row] if "row" in frame.columns else row + 1
        raise DataError(
            f"{source}, row {line}: {explain(verdict, spec, spec.names[intake.name[row]])}"
        )
    return cohort
