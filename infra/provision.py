"""Prepare a new PostgreSQL server and S3 store for Quorabust. Running it again is harmless.

Both the Compose stack and the local one call this, with their secrets in the environment.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

import boto3
import psycopg
import sqlalchemy as sa
from minio import MinioAdmin
from minio.credentials import StaticProvider
from psycopg import sql

from quorabust import Model
from quorabust.core.settings import Settings

BUCKET = "quorabust"
LOGINS = {
    "worker": "quorabust_trainer",
    "approver": "quorabust_approver",
    "reader": "quorabust_reader",
}
# In S3, an approver only reads.
S3_POLICIES = {"worker": "trainer", "approver": "reader", "reader": "reader"}
_HERE = Path(__file__).parent


def login_url(admin_url: str, login: str, password: str, database: str) -> str:
    url = sa.make_url(admin_url).set(username=login, password=password, database=database)
    return url.render_as_string(hide_password=False)


def provision_database(
    admin_url: str, passwords: Mapping[str, str], name: str = "quorabust"
) -> str:
    """Returns the administrator's URL of the registry.

    `passwords` has one for each of LOGINS, and one for "prefect", which owns its database.
    """
    registry_url = sa.make_url(admin_url).set(database=name).render_as_string(hide_password=False)
    with psycopg.connect(admin_url, autocommit=True) as admin:
        _login(admin, "prefect", passwords["prefect"])
        for database, owner in ((name, admin.info.user), ("prefect", "prefect")):
            if not admin.execute(
                "SELECT 1 FROM pg_database WHERE datname = %s", [database]
            ).fetchone():
                names = map(sql.Identifier, (database, owner))
                admin.execute(sql.SQL("CREATE DATABASE {} OWNER {}").format(*names))
    settings = Settings(registry_url=registry_url, decision_log_url=registry_url)
    Model.from_settings(settings).migrate()
    with psycopg.connect(registry_url) as admin:
        admin.execute((_HERE / "roles.sql").read_bytes())
        for login, role in LOGINS.items():
            _login(admin, login, passwords[login], role)
    return registry_url


def _login(admin: psycopg.Connection, login: str, password: str, role: str | None = None) -> None:
    """One that exists gets only its password, so that an administrator's changes to it stay."""
    name = sql.Identifier(login)
    if not admin.execute("SELECT 1 FROM pg_roles WHERE rolname = %s", [login]).fetchone():
        admin.execute(sql.SQL("CREATE ROLE {} LOGIN").format(name))
        if role:
            admin.execute(sql.SQL("GRANT {} TO {}").format(sql.Identifier(role), name))
    admin.execute(sql.SQL("ALTER ROLE {} PASSWORD {}").format(name, password))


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


def provision_keys(root: Mapping[str, str], keys: Mapping[str, str]) -> None:
    """A MinIO user for each login. What an administrator has changed since stays so."""
    endpoint = urlsplit(root["AWS_ENDPOINT_URL"])
    admin = MinioAdmin(
        endpoint=endpoint.netloc,
        secure=endpoint.scheme == "https",
        credentials=StaticProvider(root["AWS_ACCESS_KEY_ID"], root["AWS_SECRET_ACCESS_KEY"]),
    )
    policies, users = json.loads(admin.policy_list()), json.loads(admin.user_list())
    for name in set(S3_POLICIES.values()):
        if f"quorabust-{name}" not in policies:
            admin.policy_add(f"quorabust-{name}", _HERE / "s3" / f"{name}.json")
    for login, name in S3_POLICIES.items():
        if users.get(login, {}).get("status") != "disabled":
            admin.user_add(login, keys[login])
        if not users.get(login, {}).get("policyName"):
            admin.policy_set(f"quorabust-{name}", user=login)


def passwords_from(environment: Mapping[str, str]) -> dict[str, str]:
    return {login: environment[f"{login.upper()}_DB_PASSWORD"] for login in (*LOGINS, "prefect")}


def keys_from(environment: Mapping[str, str]) -> dict[str, str]:
    return {login: environment[f"{login.upper()}_S3_KEY"] for login in LOGINS}


if __name__ == "__main__":
    provision_database(os.environ["ADMIN_DB_URL"], passwords_from(os.environ))
    provision_bucket(os.environ)
    provision_keys(os.environ, keys_from(os.environ))
