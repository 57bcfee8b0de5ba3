"""The store's tables. A change here needs a file in `migrations/versions`."""

from datetime import UTC, datetime

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    ForeignKey,
    Index,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    Uuid,
    text,
)


class Moment(TypeDecorator[datetime]):
    """A time in UTC. SQLite keeps no offset, so both databases store it without one."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
    }
)

keys = Table(
    "keys",
    metadata,
    Column("sha256", Text, primary_key=True),
    Column("caller", Text, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("revoked_at", Moment),
)

versions = Table(
    "versions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("folder", Text, nullable=False),
    Column("live_at", Moment, nullable=False),
    Column("withdrawn", Boolean, nullable=False),
)

# Apart from `versions`, which every worker reads each second.
version_files = Table(
    "version_files",
    metadata,
    Column("digest", Text, ForeignKey("versions.digest"), primary_key=True),
    Column("manifest", LargeBinary, nullable=False),
    Column("weights", LargeBinary, nullable=False),
)

patients = Table(
    "patients",
    metadata,
    # Never used twice, so a forecast in flight cannot attach itself to an erased record's heir.
    Column("key", Uuid, primary_key=True),
    Column("caller", Text, nullable=False),
    Column("id", Text, nullable=False),
    Column("updated_at", Moment, nullable=False),
    Column("facts", LargeBinary, nullable=False),
    UniqueConstraint("caller", "id"),
)

events = Table(
    "events",
    metadata,
    Column("patient", Uuid, ForeignKey("patients.key", ondelete="CASCADE"), primary_key=True),
    Column("id", Text, primary_key=True),
    Column("revision", BigInteger, nullable=False),
    # A retracted event keeps only the columns above, so that a resent copy cannot revive it.
    Column("kind", Text),
    Column("name", Text),
    Column("time", Moment),
    Column("body", LargeBinary),
    Index("ix_events_series", "patient", "kind", "name", "time"),
)

forecasts = Table(
    "forecasts",
    metadata,
    # Ids sort by time, so this one index serves fetching, listing and retention.
    Column("caller", Text, primary_key=True),
    Column("id", Uuid, primary_key=True),
    Column("created_at", Moment, nullable=False),
    Column("kind", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("digest", Text, ForeignKey("version_files.digest"), nullable=False),
    Column("software", Text, nullable=False),
    Column("seed", BigInteger, nullable=False),
    Column("patient", Uuid, ForeignKey("patients.key", ondelete="CASCADE")),
    Column("request", LargeBinary, nullable=False),
    Column("excerpt", LargeBinary),
    Column("result", LargeBinary, nullable=False),
    Index(
        "ix_forecasts_patient",
        "patient",
        "id",
        sqlite_where=text("patient IS NOT NULL"),
        postgresql_where=text("patient IS NOT NULL"),
    ),
)
