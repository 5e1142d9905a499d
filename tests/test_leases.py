"""Runs of one model take turns, whatever happens to their connections."""

import os
import signal
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa
from conftest import service_folder

from quorabust.core.errors import TurnLost
from quorabust.core.settings import load_settings
from quorabust.flows import retrain
from quorabust.kinds.trees import Trees
from quorabust.registry.leases import Lease, runs_of
from quorabust.registry.workspace import Workspace

import services
from helpers import cli, filled, pairs, rare_duplicates, release, save, sheet, sleeping_run, traffic


def rival():
    """A thread that ends once it has had the model's turn."""
    lease = Lease(Workspace(load_settings()).registry, runs_of("default"), 60)

    def take_a_turn():
        lease.acquire()
        with lease.kept():
            pass

    (thread := threading.Thread(target=take_a_turn, daemon=True)).start()
    return thread


def expiry():
    with Workspace(load_settings()).reading() as model:
        return model.db.scalar(sa.text("SELECT expires_at FROM leases"))


@pytest.fixture
def pooled(new_database):
    """PgBouncer in transaction mode, which hands each transaction to another session."""
    url, port = sa.make_url(new_database()), services.free_port()
    with service_folder("pgbouncer") as folder:
        (folder / "users").write_text(f'"{url.username}" "{url.password}"')
        (folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={url.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {folder}/users\n"
            "pool_mode = transaction\nserver_round_robin = 1\nmin_pool_size = 3\n"
        )
        log = Path("pgbouncer.log")
        with services.running(
            [services.find_program("pgbouncer"), str(folder / "ini")],
            log,
            {},
            lambda: "process up" in log.read_text(),
            user="postgres" if os.geteuid() == 0 else None,
        ):
            yield url.set(port=port).render_as_string(hide_password=False)


@pytest.mark.slow
@pytest.mark.parametrize("mishap", ["restart", "idle timeout", "pooler"])
def test_a_run_keeps_its_turn_and_then_gives_it_up(mishap, request, monkeypatch):
    with ExitStack() as stack:
        if mishap == "restart":
            folder = stack.enter_context(service_folder("initdb"))
            url = stack.enter_context(services.postgres(folder, services.free_port(), "secret"))
            server = services.RUNNING[-1]
        elif mishap == "pooler":
            url = request.getfixturevalue("pooled")
        else:
            url = request.getfixturevalue("new_database")()
            with psycopg.connect(url) as admin:
                admin.execute(f"ALTER DATABASE {admin.info.dbname} SET idle_session_timeout = 500")
        monkeypatch.setenv("QUORABUST_REGISTRY_URL", url)
        calibrate, waiting = retrain.calibrate, []

        def meanwhile(*arguments):
            if mishap == "restart":
                server.stop()
                server.start()
            time.sleep(0.7 * (mishap == "idle timeout"))
            waiting.append(rival())
            waiting[0].join(0.5)
            assert waiting[0].is_alive()
            return calibrate(*arguments)

        monkeypatch.setattr(retrain, "calibrate", meanwhile)
        assert cli("run", save(pairs()))["version"] == 1
        waiting[0].join(20)
        assert not waiting[0].is_alive()
        release(1)


@pytest.mark.slow
def test_a_run_that_slept_through_its_lease_records_nothing_more(backend, monkeypatch):
    monkeypatch.setenv("QUORABUST_MONITORING__LEASE_SECONDS", "3")
    cli("migrate")
    with sleeping_run() as process:
        waiting = rival()
        waiting.join(3.5)
        assert waiting.is_alive(), "a holder that lives renews its lease"
        # Just after a renewal, so that it doesn't freeze with the writers' lock.
        before = expiry()
        services.wait_until(lambda: expiry() != before, "a renewal")
        process.send_signal(signal.SIGSTOP)
        waiting.join(20)
        assert not waiting.is_alive() and cli("status")["last_run"]["state"] == "crashed"
        process.send_signal(signal.SIGCONT)
        assert TurnLost.__name__ in process.communicate(b"\n")[1].decode()
    assert cli("status")["last_run"]["state"] == "crashed"


def test_no_transaction_is_open_while_rows_are_scored(new_database, monkeypatch):
    monkeypatch.setenv("QUORABUST_REGISTRY_URL", url := new_database())
    monkeypatch.setenv("QUORABUST_MONITORING__LEASE_SECONDS", "3600")  # so that none is a renewal
    score, seen = Trees.score, []
    in_transaction = (
        "SELECT count(*) FROM pg_stat_activity "
        "WHERE datname = current_database() AND state LIKE 'idle in transaction%'"
    )
    with psycopg.connect(url, autocommit=True) as observer:

        def observed(*arguments):
            seen.extend(observer.execute(in_transaction).fetchone())
            return score(*arguments)

        monkeypatch.setattr(Trees, "score", observed)
        cli("run", save(pairs()))
        release(1)
        cli("run", save(pairs(4500)), "--candidate", "lexical", status=None)
        cli("check", traffic(rare_duplicates()), status=3)
        cli("recalibrate", "--labels", save(filled(sheet(), rare_duplicates())), status=None)
        cli("evaluate", 3, status=None)
        cli("report", 3)
        cli("diff", 1, 3)
        cli("verify")
    assert len(seen) > 20 and not any(seen)
