"""A real two-worker cluster on loopback, which shares nothing with the flow but MinIO."""

import os
import signal
import threading

import polars as pl
import pytest

from quorabust import Model
from quorabust.core.settings import load_settings
from quorabust.registry.workspace import Workspace

import services
from helpers import cli, pairs, save, word_vectors


def test_nothing_that_is_sent_to_a_worker_holds_a_password_or_a_row(prefect, monkeypatch):
    import cloudpickle
    from prefect.context import serialize_context

    from quorabust.tasks.workers import Workers

    sent, submit = [], Workers.map

    def spy(self, task, jobs, ahead=0):
        sent.append(cloudpickle.dumps((task, jobs, serialize_context())))
        return submit(self, task, jobs, ahead)

    monkeypatch.setattr(Workers, "map", spy)
    secrets = {
        "api_key": "hunter2",
        "sql": {"w": {"url": "sqlite:///hunter2", "query": "SELECT 1"}},
    }
    assert Model(**secrets).run(rows := pairs(2000)).version == 1
    assert sent and b"hunter2" not in b"".join(sent)
    assert rows["question1"][0].encode() not in b"".join(sent)


@pytest.mark.slow
def test_a_cluster_gives_one_processs_results_also_when_a_worker_is_killed(
    prefect, s3, monkeypatch
):
    from distributed import Client, LocalCluster

    from quorabust.flows.release import batch_score
    from quorabust.pipeline import shards

    monkeypatch.setenv("QUORABUST_EMBEDDING__MODEL", word_vectors())
    alone = cli("run", save(pairs(3000)), "--candidate", "embedding")
    cli("run", "pairs.csv", "--candidate", "lexical")
    cli("predict", save(pairs(41_000, seed=1), "many.csv"), "--out", "alone.csv", "--version", 2)

    monkeypatch.setenv("QUORABUST_HOME", "spread")
    monkeypatch.setenv("QUORABUST_STORE_URL", s3)
    monkeypatch.setattr(shards, "SHARD_TEXTS", 1000)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        monkeypatch.setenv("QUORABUST_DASK", cluster.scheduler_address)
        pids, killed = client.run(os.getpid), []

        def kill_a_busy_worker():
            def busy():
                return [address for address, tasks in client.processing().items() if tasks]

            services.wait_until(busy, "a task on a worker")
            os.kill(pids[address := busy()[0]], signal.SIGKILL)
            killed.append(address)

        (killer := threading.Thread(target=kill_a_busy_worker)).start()
        spread = cli("run", "pairs.csv", "--candidate", "embedding")
        killer.join()
        assert killed and killed[0] not in client.nthreads()
        assert spread["hash"] == alone["hash"] and cli("verify")["ok"]
        cli("run", "pairs.csv", "--candidate", "lexical")
        assert batch_score(["many.csv"], "spread.csv", version=2).rows == 41_000

    assert pl.read_csv("spread.csv").equals(pl.read_csv("alone.csv"))
    assert not list(Workspace(load_settings()).store.objects("scratch/"))


@pytest.mark.slow
def test_one_setting_starts_a_local_cluster(trained, prefect, monkeypatch):
    monkeypatch.setenv("QUORABUST_DASK", "local")
    assert cli("run", "pairs.csv", "--home", "other")["hash"] == cli("show", 1)["hash"]


def test_a_cluster_that_is_not_there_is_an_error_and_not_a_wait(prefect, no_waiting, monkeypatch):
    import dask

    monkeypatch.setenv("QUORABUST_DASK", f"tcp://127.0.0.1:{services.free_port()}")
    with dask.config.set({"distributed.comm.timeouts.connect": "0.1s"}):
        assert "Dask cluster didn't answer" in cli("run", save(pairs()), status=1).stderr
