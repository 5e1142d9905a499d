"""The team stack without Docker: PostgreSQL, MinIO, Prefect, a worker and a watchdog.

    python infra/stack.py FOLDER        runs on loopback until it is interrupted
    python infra/stack.py --secrets     writes infra/.env, for the Compose file

FOLDER keeps the data, the logs, generated passwords, and a ROLE.env to source for each role.
"""

import argparse
import secrets
import shlex
import signal
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NoReturn, TextIO

from quorabust.core.settings import load_settings
from quorabust.upkeep.webhook import send_unrecorded

import provision
import services

SECRETS = (
    *("POSTGRES_PASSWORD", "MINIO_PASSWORD", "PREFECT_PASSWORD", "PREFECT_DB_PASSWORD"),
    *(f"{login.upper()}_DB_PASSWORD" for login in provision.LOGINS),
    *(f"{login.upper()}_S3_KEY" for login in provision.LOGINS),
)
# A service that dies more often than this is not started again, and the stack ends.
MOST_RESTARTS, WITHIN_SECONDS, PAUSE_SECONDS = 5, 600, 2

Logins = dict[str, dict[str, str]]


def private(path: Path, mode: Literal["a", "w"]) -> TextIO:
    path.touch(0o600)
    return path.open(mode)


def load_secrets(path: Path) -> dict[str, str]:
    """There are no default passwords: they are drawn once, and kept."""
    kept = dict(line.split("=", 1) for line in path.read_text().split()) if path.exists() else {}
    if missing := [name for name in SECRETS if name not in kept]:
        with private(path, "a") as file:
            file.write("\n" if kept else "")
            kept |= {name: secrets.token_hex(20) for name in missing}
            file.writelines(f"{name}={kept[name]}\n" for name in missing)
    return kept


@contextmanager
def storage(folder: Path, ports: Sequence[int]) -> Iterator[Logins]:
    """PostgreSQL and MinIO. Yields each login's environment, which is in its file too."""
    folder.mkdir(parents=True, exist_ok=True)
    secret = load_secrets(folder / "secrets.env")
    passwords, keys = provision.passwords_from(secret), provision.keys_from(secret)
    with (
        services.postgres(folder, ports[0], secret["POSTGRES_PASSWORD"]) as server,
        services.minio(folder, ports[1], secret["MINIO_PASSWORD"]) as root,
    ):
        admin = provision.provision_database(server, passwords)
        provision.provision_bucket(root)
        provision.provision_keys(root, keys)
        logins = {"admin": _environment(admin, root)}
        for login in provision.LOGINS:
            url = provision.login_url(admin, login, passwords[login], "quorabust")
            key = {"AWS_ACCESS_KEY_ID": login, "AWS_SECRET_ACCESS_KEY": keys[login]}
            logins[login] = _environment(url, root | key)
        # Whoever has Prefect's password can run any code as the worker, so nobody else gets it.
        logins["worker"] |= {
            "PREFECT_API_URL": f"http://127.0.0.1:{ports[2]}/api",
            "PREFECT_API_AUTH_STRING": f"quorabust:{secret['PREFECT_PASSWORD']}",
        }
        for login, environment in logins.items():
            with private(folder / f"{login}.env", "w") as file:
                file.writelines(f"export {k}={shlex.quote(v)}\n" for k, v in environment.items())
        yield logins


def _environment(database: str, s3: Mapping[str, str]) -> dict[str, str]:
    return {
        **services.QUIET,
        **s3,
        "QUORABUST_REGISTRY_URL": database,
        "QUORABUST_DECISION_LOG_URL": database,
        "QUORABUST_STORE_URL": f"s3://{provision.BUCKET}/store",
    }


@contextmanager
def stack(folder: Path, ports: Sequence[int], worker_user: str | None = None) -> Iterator[Logins]:
    """`ports` are PostgreSQL's, MinIO's and Prefect's."""
    with storage(folder, ports) as logins:
        worker, password = (
            logins["worker"],
            load_secrets(folder / "secrets.env")["PREFECT_DB_PASSWORD"],
        )
        database = provision.login_url(
            worker["QUORABUST_REGISTRY_URL"], "prefect", password, "prefect"
        )
        server = {
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": database.replace("://", "+asyncpg://", 1),
            "PREFECT_SERVER_API_AUTH_STRING": worker["PREFECT_API_AUTH_STRING"],
        }
        watch = [sys.executable, "-P", "-m", "quorabust", "watch"]
        with (
            services.prefect_server(folder, ports[2], server),
            services.prefect_worker(folder, worker, worker_user),
            services.running(watch, folder / "watchdog.log", worker),
        ):
            yield logins


def supervise(watched: Sequence[services.Service]) -> NoReturn:
    restarts = {service.name: list[float]() for service in watched}
    while True:
        time.sleep(0.5)
        if (service := next((each for each in watched if not each.is_alive), None)) is None:
            continue
        recent = [at for at in restarts[service.name] if at > time.monotonic() - WITHIN_SECONDS]
        death = f"{service.name} ended with status {service.process.returncode}; see {service.log}."
        if len(recent) >= MOST_RESTARTS:
            send_unrecorded(
                load_settings(),
                "stack_stopped",
                f"{service.name} keeps dying, so the stack has stopped",
            )
            raise SystemExit(f"{death} It keeps dying, so the whole stack stops.")
        print(f"{death} Starting it again.", file=sys.stderr, flush=True)
        restarts[service.name] = [*recent, time.monotonic()]
        service.stop()  # whatever children it has left
        time.sleep(len(recent) * PAUSE_SECONDS)
        try:
            service.start()
        except (RuntimeError, TimeoutError):
            service.stop()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("folder", nargs="?", type=Path)
    action.add_argument("--secrets", action="store_true")
    parser.add_argument("--ports", nargs=3, type=int, default=(5433, 9000, 4200), metavar="PORT")
    parser.add_argument(
        "--worker-user", metavar="NAME", help="run flows as this user, who can't read FOLDER/*.env"
    )
    arguments = parser.parse_args()
    if arguments.secrets:
        load_secrets(path := Path(__file__).with_name(".env"))
        print(f"The passwords are in {path}")
        return
    folder = arguments.folder.resolve()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), stack(folder, arguments.ports, arguments.worker_user):
        print(f"Up. In your project's folder: . {folder / 'worker.env'} && prefect deploy --all")
        print(f"To approve: . {folder / 'approver.env'}\nStop with Ctrl-C.", flush=True)
        if not arguments.worker_user:
            print(
                "Flows run as you, so whoever has worker.env can read the other roles' files. "
                "For a team, use --worker-user, or Docker.",
                flush=True,
            )
        supervise(services.RUNNING)


if __name__ == "__main__":
    main()
