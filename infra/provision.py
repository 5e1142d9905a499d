"""Prepare a new PostgreSQL server and S3 store for Quorabust. Running it again is harmless.

Both the Compose stack and the local one call this, with their secrets in the environment.
"""

import os
from collections.abc import Mapping
from pathlib import Path

import boto3
import psycopg
import sqlalchemy as sa
from psycopg import sql

from quorabust.registry.database import Registry

BUCKET = "quorabust"
LOGINS = {
    "worker": "quorabust_trainer",
    "approver": "quorabust_approver",
    "reader": "quorabust_reader",
}


def login_url(admin_url: str, login: str, password: str, database: str) -> str:
    url = sa.make_url(admin_url).set(username=login, password=password, database=database)
    return url.render_as_string(hide_password=False)


def provision_database(
    admin_url: str, passwords: Mapping[str, str], name: str = "quorabust"
) -> None:
    """`passwords` has one for each of LOGINS, and one for "prefect", which owns its database."""
    with psycopg.connect(admin_url, autocommit=True) as admin:
        for login, password in passwords.items():
            known = admin.execute("SELECT 1 FROM pg_roles WHERE rolname = %s", [login]).fetchone()
            statement = sql.SQL(("ALTER" if known else "CREATE") + " ROLE {} LOGIN PASSWORD {}")
            admin.execute(statement.format(sql.Identifier(login), password))
        for database, owner in ((name, admin.info.user), ("prefect", "prefect")):
            if not admin.execute(
                "SELECT 1 FROM pg_database WHERE datname = %s", [database]
            ).fetchone():
                names = map(sql.Identifier, (database, owner))
                admin.execute(sql.SQL("CREATE DATABASE {} OWNER {}").format(*names))
    registry_url = sa.make_url(admin_url).set(database=name).render_as_string(hide_password=False)
    Registry(registry_url).migrate()
    with psycopg.connect(registry_url) as admin:
        admin.execute(Path(__file__).with_name("roles.sql").read_bytes())
        for login, role in LOGINS.items():
            admin.execute(sql.SQL("GRANT {} TO {}").format(*map(sql.Identifier, (role, login))))


def provision_bucket(environment: Mapping[str, str]) -> None:
    s3 = boto3.Session().client(
        "s3",
        endpoint_url=environment["AWS_ENDPOINT_URL"],
        aws_access_key_id=environment["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=environment["AWS_SECRET_ACCESS_KEY"],
        region_name=environment["AWS_DEFAULT_REGION"],
    )
    if BUCKET not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]:
        s3.create_bucket(Bucket=BUCKET)


def passwords_from(environment: Mapping[str, str]) -> dict[str, str]:
    return {login: environment[f"{login.upper()}_DB_PASSWORD"] for login in (*LOGINS, "prefect")}


if __name__ == "__main__":
    provision_database(os.environ["ADMIN_DB_URL"], passwords_from(os.environ))
    provision_bucket(os.environ)
