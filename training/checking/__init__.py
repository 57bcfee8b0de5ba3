"""What a spec makes of an event table: what is used, converted, censored, merged and dropped."""

from dataclasses import dataclass
from pathlib import Path

from model.spec import Spec
from training.checking.concerns import concerns, for_training, shortages, unlisted
from training.checking.tally import Tally, Unlisted, tallies
from training.cohort import TableIntake, take_in_table
from training.layout import PLAIN, Layout
from training.table import read_events
from training.table.notes import Note, Notes


@dataclass(frozen=True)
class Findings:
    patients: int
    episodes: int
    events: int
    time_unit: str
    splits: dict[str, int]
    """Patients for training, validation and testing."""
    faults: int
    """Rows that must be mended before training."""
    variables: dict[str, Tally]
    not_in_spec: dict[str, Unlisted]
    enough_data: bool
    warnings: list[str]
    notes: list[Note]


def findings(spec: Spec, table: TableIntake, notes: Notes, *, to_train: bool = True) -> Findings:
    cohort = table.cohort
    training, validation = cohort.split(spec.training.validation)
    splits = {
        "train": len(set(training.patients)),
        "validation": len(set(validation.patients)),
        "test": len(cohort.marked("test")),
    }
    variables, others = tallies(spec, table), unlisted(spec, table)
    lacking = shortages(spec, variables, splits) if to_train else []
    advice = for_training(spec, variables, splits) if to_train else ()
    reasons = (reason for tally in variables.values() for reason in tally.reasons)
    return Findings(
        patients=len(set(cohort.patients)),
        episodes=len(cohort.records),
        events=len(table.frame),
        time_unit=spec.time_unit,
        splits=splits if to_train else {},
        faults=sum(reason.count for reason in reasons if reason.fault),
        variables=variables,
        not_in_spec=others,
        enough_data=not lacking,
        warnings=[*lacking, *advice, *concerns(spec, table, variables, others)],
        notes=list(notes),
    )


def check_file(
    spec: Spec,
    path: Path,
    layout: Layout = PLAIN,
    *,
    origin: float | None = None,
    to_train: bool = True,
) -> tuple[TableIntake, Findings]:
    notes = Notes()
    frame = read_events(path, layout, notes)
    table = take_in_table(spec, frame, repeats=layout.repeated_doses, origin=origin)
    return table, findings(spec, table, notes, to_train=to_train)
