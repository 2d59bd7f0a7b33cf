"""The tables as they are today. A change here needs a migration."""

from datetime import UTC, datetime

from sqlalchemy import (
    BigInteger,
    Column,
    DateTime,
    Dialect,
    ForeignKey,
    ForeignKeyConstraint,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    TypeDecorator,
)


class Digest(TypeDecorator[str]):
    """Stored as bytes, which stay readable whatever damages them."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> bytes | None:
        return None if value is None else bytes.fromhex(value)

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> str | None:
        return None if value is None else value.hex()


class UtcTime(TypeDecorator[datetime]):
    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


metadata = MetaData()

# A row outlives its versions, so that their numbers are never used again.
models = Table(
    "models",
    metadata,
    Column("name", String(64), primary_key=True),
    Column("last_number", Integer, nullable=False),
)

versions = Table(
    "versions",
    metadata,
    Column("model", String(64), ForeignKey("models.name"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("digest", Digest, nullable=False),
    Column("estimator", String(64), nullable=False),
    Column("formula", String(200), nullable=False),
    Column("created", UtcTime, nullable=False),
    Column("manifest", LargeBinary, nullable=False),
    Column("arrays", LargeBinary, nullable=False),
)

aliases = Table(
    "aliases",
    metadata,
    Column("model", String(64), primary_key=True),
    Column("alias", String(64), primary_key=True),
    Column("number", Integer, nullable=False),
    # A second witness, so that damage to `number` cannot quietly serve another version.
    Column("digest", Digest, nullable=False),
    ForeignKeyConstraint(["model", "number"], ["versions.model", "versions.number"]),
)

# The versions that each alias pointed to before: a stack that rollbacks pop.
alias_history = Table(
    "alias_history",
    metadata,
    Column("model", String(64), primary_key=True),
    Column("alias", String(64), primary_key=True),
    Column("depth", Integer, primary_key=True),
    Column("number", Integer, nullable=False),
    ForeignKeyConstraint(["model", "number"], ["versions.model", "versions.number"], ondelete="CASCADE"),
)

# What each request with an id did, so that its retries do nothing more.
receipts = Table(
    "receipts",
    metadata,
    Column("request_id", String(128), primary_key=True),
    Column("fingerprint", Digest, nullable=False),
    Column("model", String(64), nullable=False),
    Column("number", Integer, nullable=False),
    Column("alias", String(64)),  # null for a fit
    Column("previous", Integer),
)

datasets = Table(
    "datasets",
    metadata,
    Column("name", String(64), primary_key=True),
    Column("digest", Digest, nullable=False),
    Column("row_count", BigInteger, nullable=False),
    Column("column_count", Integer, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("created", UtcTime, nullable=False),
)

dataset_chunks = Table(
    "dataset_chunks",
    metadata,
    Column("name", String(64), ForeignKey("datasets.name", ondelete="CASCADE"), primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

# Triggers refuse every change to a row, here and in `evidence`.
audit = Table(
    "audit",
    metadata,
    Column("sequence", Integer, primary_key=True),
    Column("time", UtcTime, nullable=False),
    Column("actor", Text, nullable=False),
    Column("action", String(32), nullable=False),
    Column("model", String(64), nullable=False, index=True),  # empty for a data set
    Column("subject", Text, nullable=False),
    Column("before", Text, nullable=False),
    Column("after", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("request_id", String(128), nullable=False),
    Column("hash", Digest, nullable=False),
)

# One row: the trail's last entry. Writers queue for its lock, so the chain cannot fork.
audit_head = Table(
    "audit_head",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("sequence", Integer, nullable=False),
    Column("hash", Digest, nullable=False),
)

# A gate guards a name, so it may come before the model's first version and outlive its last.
gates = Table(
    "gates",
    metadata,
    Column("model", String(64), primary_key=True),
    Column("dataset", String(64), ForeignKey("datasets.name"), nullable=False),
    Column("definition", Text, nullable=False),
)

# What a gate found. The audit entry of the same sequence says when and of what, and holds the content's digest.
evidence = Table(
    "evidence",
    metadata,
    Column("sequence", Integer, primary_key=True, autoincrement=False),
    Column("content", LargeBinary, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("name", String(64), primary_key=True),
    Column("digest", Digest, nullable=False, unique=True),
    Column("roles", Text, nullable=False),
    Column("models", Text, nullable=False),
    Column("created", UtcTime, nullable=False),
    Column("revoked", UtcTime),
)
