"""The team stack without Docker: PostgreSQL, MinIO, a Prefect server and a worker, on loopback.

    python infra/stack.py FOLDER        runs until it is interrupted
    python infra/stack.py --secrets     writes infra/.env, for the Compose file

FOLDER keeps the data, the logs, generated passwords, and a ROLE.env to source for each role.
"""

import argparse
import secrets
import shlex
import signal
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import provision
import services

SECRETS = (
    *("POSTGRES_PASSWORD", "MINIO_PASSWORD", "PREFECT_PASSWORD", "PREFECT_DB_PASSWORD"),
    *(f"{login.upper()}_DB_PASSWORD" for login in provision.LOGINS),
)


def write_private(path: Path, values: Mapping[str, str], prefix: str = "") -> None:
    path.touch(0o600)
    path.write_text("".join(f"{prefix}{k}={shlex.quote(v)}\n" for k, v in values.items()))


def load_secrets(path: Path) -> dict[str, str]:
    """There are no default passwords: they are drawn once, and kept."""
    if not path.exists():
        write_private(path, {name: secrets.token_hex(20) for name in SECRETS})
    return dict(line.split("=", 1) for line in path.read_text().split())


@contextmanager
def stack(folder: Path, ports: tuple[int, int, int]) -> Iterator[dict[str, dict[str, str]]]:
    """Yields the environment of each login. `ports` are PostgreSQL's, MinIO's and Prefect's."""
    folder.mkdir(parents=True, exist_ok=True)
    secret = load_secrets(folder / "secrets.env")
    passwords = provision.passwords_from(secret)
    with ExitStack() as started:
        admin = started.enter_context(
            services.postgres(folder, ports[0], secret["POSTGRES_PASSWORD"])
        )
        s3 = started.enter_context(services.minio(folder, ports[1], secret["MINIO_PASSWORD"]))
        provision.provision_database(admin, passwords)
        provision.provision_bucket(s3)
        database = provision.login_url(admin, "prefect", passwords["prefect"], "prefect")
        key = f"quorabust:{secret['PREFECT_PASSWORD']}"
        server = {
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": database.replace("://", "+asyncpg://", 1),
            "PREFECT_SERVER_API_AUTH_STRING": key,
        }
        api = started.enter_context(services.prefect_server(folder, ports[2], server))
        shared = {
            **services.QUIET,
            **s3,
            "PREFECT_API_URL": api,
            "PREFECT_API_AUTH_STRING": key,
            "QUORABUST_STORE_URL": f"s3://{provision.BUCKET}/store",
        }
        logins = {}
        for login in provision.LOGINS:
            url = provision.login_url(admin, login, passwords[login], "quorabust")
            logins[login] = {**shared, "QUORABUST_REGISTRY_URL": url}
            write_private(folder / f"{login}.env", logins[login], prefix="export ")
        started.enter_context(services.prefect_worker(folder, logins["worker"]))
        yield logins


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("folder", nargs="?", type=Path)
    action.add_argument("--secrets", action="store_true")
    parser.add_argument("--ports", nargs=3, type=int, default=(5433, 9000, 4200), metavar="PORT")
    arguments = parser.parse_args()
    if arguments.secrets:
        load_secrets(path := Path(__file__).with_name(".env"))
        print(f"The passwords are in {path}")
        return
    folder = arguments.folder.resolve()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), stack(folder, tuple(arguments.ports)):
        print(f"Up. In your project's folder: . {folder / 'worker.env'} && prefect deploy --all")
        print(f"To approve: . {folder / 'approver.env'}\nStop with Ctrl-C.", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
