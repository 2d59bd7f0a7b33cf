"""Chains the audit trail and makes it append-only; adds gates, their evidence, and tokens."""

import hashlib
import json

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_TEXTS = ("actor", "action", "model", "subject", "before", "after", "reason", "request_id")
_APPEND_ONLY = {
    "sqlite": [
        f"CREATE TRIGGER {{table}}_no_{change} BEFORE {change} ON {{table}} "
        "BEGIN SELECT RAISE(ABORT, '{table} is append-only'); END"
        for change in ("update", "delete")
    ],
    "postgresql": [
        "CREATE FUNCTION {table}_refuse() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN RAISE EXCEPTION '{table} is append-only'; END $$",
        "CREATE TRIGGER {table}_no_change BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} "
        "EXECUTE FUNCTION {table}_refuse()",
    ],
}


def upgrade() -> None:
    name = sa.String(64)
    op.add_column("audit", sa.Column("hash", sa.LargeBinary))
    head = op.create_table(
        "audit_head",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("sequence", sa.Integer, nullable=False),
        sa.Column("hash", sa.LargeBinary, nullable=False),
    )
    op.bulk_insert(head, [{"id": 1, **_chain_entries()}])
    with op.batch_alter_table("audit") as audit:
        audit.alter_column("hash", nullable=False)
    op.create_table(
        "gates",
        sa.Column("model", name, primary_key=True),
        sa.Column("dataset", name, sa.ForeignKey("datasets.name"), nullable=False),
        sa.Column("definition", sa.Text, nullable=False),
    )
    op.create_table(
        "evidence",
        sa.Column("sequence", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "tokens",
        sa.Column("name", name, primary_key=True),
        sa.Column("digest", sa.LargeBinary, nullable=False, unique=True),
        sa.Column("roles", sa.Text, nullable=False),
        sa.Column("models", sa.Text, nullable=False),
        sa.Column("created", sa.DateTime, nullable=False),
        sa.Column("revoked", sa.DateTime),
    )
    for table in ("audit", "evidence"):
        for statement in _APPEND_ONLY[op.get_bind().dialect.name]:
            op.execute(statement.format(table=table))


def _chain_entries() -> dict[str, object]:
    """Returns the head. The hash is spelled out here, because a migration must not change with the code."""
    connection, sequence, previous = op.get_bind(), 0, bytes(32)
    audit = sa.Table("audit", sa.MetaData(), autoload_with=connection)
    for row in connection.execute(audit.select().order_by(audit.c.sequence)).mappings().all():
        sequence, time = row["sequence"], row["time"].isoformat(timespec="microseconds") + "+00:00"
        fields = [previous.hex(), sequence, time, *(row[name] for name in _TEXTS)]
        previous = hashlib.sha256(json.dumps(fields, separators=(",", ":")).encode()).digest()
        connection.execute(audit.update().where(audit.c.sequence == sequence).values(hash=previous))
    return {"sequence": sequence, "hash": previous}
