"""Make the database itself refuse to change or remove a row."""

from alembic import op

_MESSAGE = "'the Quorabust registry is append-only'"


def protect(*tables: str) -> None:
    if op.get_bind().dialect.name == "sqlite":
        for table in tables:
            for event in ("update", "delete"):
                op.execute(
                    f"CREATE TRIGGER {table}_no_{event} BEFORE {event} ON {table} "
                    f"BEGIN SELECT RAISE(ABORT, {_MESSAGE}); END"
                )
        return
    op.execute(
        "CREATE OR REPLACE FUNCTION quorabust_append_only() RETURNS trigger LANGUAGE plpgsql "
        f"AS $$ BEGIN RAISE EXCEPTION {_MESSAGE}; END $$"
    )
    for table in tables:
        op.execute(
            f"CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} "
            "FOR EACH STATEMENT EXECUTE FUNCTION quorabust_append_only()"
        )
