"""Keys, model versions, live records and the audit record."""

from alembic import op
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    ForeignKeyConstraint,
    LargeBinary,
    PrimaryKeyConstraint,
    Text,
    UniqueConstraint,
    Uuid,
    text,
)

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "keys",
        Column("sha256", Text),
        Column("caller", Text, nullable=False),
        Column("created_at", DateTime, nullable=False),
        Column("revoked_at", DateTime),
        PrimaryKeyConstraint("sha256", name="pk_keys"),
    )
    op.create_table(
        "versions",
        Column("digest", Text),
        Column("name", Text, nullable=False),
        Column("folder", Text, nullable=False),
        Column("live_at", DateTime, nullable=False),
        Column("withdrawn", Boolean, nullable=False),
        PrimaryKeyConstraint("digest", name="pk_versions"),
    )
    op.create_table(
        "version_files",
        Column("digest", Text),
        Column("manifest", LargeBinary, nullable=False),
        Column("weights", LargeBinary, nullable=False),
        PrimaryKeyConstraint("digest", name="pk_version_files"),
        ForeignKeyConstraint(["digest"], ["versions.digest"], "fk_version_files_digest"),
    )
    op.create_table(
        "patients",
        Column("key", Uuid),
        Column("caller", Text, nullable=False),
        Column("id", Text, nullable=False),
        Column("updated_at", DateTime, nullable=False),
        Column("facts", LargeBinary, nullable=False),
        PrimaryKeyConstraint("key", name="pk_patients"),
        UniqueConstraint("caller", "id", name="uq_patients_caller_id"),
    )
    op.create_table(
        "events",
        Column("patient", Uuid),
        Column("id", Text),
        Column("revision", BigInteger, nullable=False),
        Column("kind", Text),
        Column("name", Text),
        Column("time", DateTime),
        Column("body", LargeBinary),
        PrimaryKeyConstraint("patient", "id", name="pk_events"),
        ForeignKeyConstraint(
            ["patient"], ["patients.key"], "fk_events_patient", ondelete="CASCADE"
        ),
    )
    op.create_index("ix_events_series", "events", ["patient", "kind", "name", "time"])
    op.create_table(
        "forecasts",
        Column("caller", Text),
        Column("id", Uuid),
        Column("created_at", DateTime, nullable=False),
        Column("kind", Text, nullable=False),
        Column("model", Text, nullable=False),
        Column("digest", Text, nullable=False),
        Column("software", Text, nullable=False),
        Column("seed", BigInteger, nullable=False),
        Column("patient", Uuid),
        Column("request", LargeBinary, nullable=False),
        Column("excerpt", LargeBinary),
        Column("result", LargeBinary, nullable=False),
        PrimaryKeyConstraint("caller", "id", name="pk_forecasts"),
        ForeignKeyConstraint(["digest"], ["version_files.digest"], "fk_forecasts_digest"),
        ForeignKeyConstraint(
            ["patient"], ["patients.key"], "fk_forecasts_patient", ondelete="CASCADE"
        ),
    )
    live = text("patient IS NOT NULL")
    op.create_index(
        "ix_forecasts_patient",
        "forecasts",
        ["patient", "id"],
        sqlite_where=live,
        postgresql_where=live,
    )
    if op.get_bind().dialect.name == "postgresql":
        # Compressing these would take longer than the commit. Excerpts are worth it: a live record
        # that is forecast each minute is copied each minute.
        for column in ("request", "result"):
            op.execute(f"ALTER TABLE forecasts ALTER {column} SET STORAGE EXTERNAL")
