import json
import os
import shutil
import subprocess
import sys
import zipfile
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import httpx
import psutil
import psycopg
import pytest
import yaml
from stand_ins import webhook

import services
import stack
from helpers import ROOT, cli, pairs, save, write


def shell(*command, env=None):
    done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_a_deployed_run_is_approved_promoted_and_used(stack_folder, folder, monkeypatch):
    # The same gaps, half a gap from now, so that no scheduled run falls into the test.
    hour, text = datetime.now(UTC).hour, (ROOT / "prefect.yaml").read_text()
    text = text.replace('"0 2 ', f'"0 {(hour + 12) % 24} ').replace("*/6", f"{(hour + 3) % 6}-23/6")
    write("prefect.yaml", text)
    Path("data/labelled").mkdir(parents=True)
    save(pairs(), "data/labelled/pairs.csv")
    monkeypatch.setenv("PREFECT_WORKER_QUERY_SECONDS", "1")
    with ExitStack() as started:
        monkeypatch.setenv("QUORABUST_WEBHOOK_URL", (hook := started.enter_context(webhook())).url)
        ports = [services.free_port() for _ in range(3)]
        logins = started.enter_context(stack.stack(stack_folder, ports))
        worker = {**os.environ, **logins["worker"], "PWD": str(folder)}
        shell(*services.PREFECT, "--no-prompt", "deploy", "--all", env=worker)
        assert httpx.post(f"{worker['PREFECT_API_URL']}/deployments/filter").status_code == 401
        login = tuple(worker["PREFECT_API_AUTH_STRING"].split(":"))
        api = httpx.Client(base_url=worker["PREFECT_API_URL"], auth=login)
        deployments = {found["name"]: found for found in api.post("/deployments/filter").json()}
        assert {name for name, d in deployments.items() if d["schedules"]} == {
            "nightly",
            "every-six-hours",
        }
        assert len(deployments) == 5

        def start(name, variables=None, **parameters):
            address = f"/deployments/{deployments[name]['id']}/create_flow_run"
            body = {"parameters": parameters, "job_variables": {"env": variables or {}}}
            return api.post(address, json=body).raise_for_status().json()["id"]

        def state(run):
            return api.get(f"/flow_runs/{run}").json()["state"]

        def ended(run):
            over = ("COMPLETED", "FAILED", "CRASHED")
            services.wait_until(lambda: state(run)["type"] in over, "a flow run")
            return f"{state(run)['type']}: {state(run)['message']}"

        for login in ("reader", "approver"):
            text = (stack_folder / f"{login}.env").read_text()
            secrets = stack.load_secrets(stack_folder / "secrets.env")
            assert {name for name, secret in secrets.items() if secret in text} == {
                *(f"{login.upper()}_DB_PASSWORD", f"{login.upper()}_S3_KEY")
            }
        for name, value in logins["approver"].items():
            monkeypatch.setenv(name, value)

        assert "COMPLETED" in ended(start("nightly", {"QUORABUST_APPROVALS__REQUIRED": "0"}))
        assert cli("status")["live"] is None and cli("approve", 1)["state"] == "approved"
        assert "COMPLETED" in ended(start("promote", version=1))
        assert cli("status")["live"] == 1 and cli("show", 1)["run"]["db_login"] == "worker"
        out = "s3://quorabust/scores/out.csv"
        assert "COMPLETED" in ended(start("batch-score", sources=["data/labelled/*"], out=out))
        assert cli("audit", out, "--column", "is_duplicate=input_is_duplicate")["rows"] == 4000
        with psycopg.connect(logins["reader"]["QUORABUST_REGISTRY_URL"]) as db:
            known = set(db.execute("SELECT flow, hours FROM schedules"))
        assert known == {("retrain", 24), ("check", 6)}

        # The worker dies together with its run, so neither can tell Prefect.
        run = start("nightly", seed=1)
        services.wait_until(lambda: cli("status")["last_run"]["state"] == "running", "a run")
        (victim,) = (each for each in services.RUNNING if each.name == "worker")
        family = psutil.Process(victim.process.pid)
        for process in (family, *family.children(recursive=True)):
            process.kill()
        services.wait_until(lambda: cli("status")["last_run"]["state"] == "crashed", "a crash")
        assert "lease" in ended(run)
        told = [message["state"] for message in hook.received]
        assert told == ["awaiting_approval", "promoted", "crashed"]


def test_the_compose_file_binds_to_loopback_and_has_no_default_password():
    text = (ROOT / "infra/compose.yaml").read_text()
    for service in yaml.safe_load(text)["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
    assert all(f"${{{name}:?" in text and f"${{{name}:-" not in text for name in stack.SECRETS)


def test_compose_accepts_the_file_only_with_its_secrets():
    if not (program := shutil.which("docker-compose")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("docker-compose is not installed")
    command = [program, "--file", ROOT / "infra/compose.yaml", "--env-file"]
    environment = {**os.environ, "PROJECT_DIR": str(Path.cwd())}
    stack.load_secrets(Path("secrets.env"))
    assert "worker" in shell(*command, "secrets.env", "config", "--services", env=environment)
    without = subprocess.run(
        [*command, write("none.env", ""), "config"], env=environment, capture_output=True
    )
    assert without.returncode and b"required variable" in without.stderr


@pytest.mark.slow
def test_the_wheel_runs_the_main_job_elsewhere_on_a_temporary_server(folder):
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, "source", symlinks=True, ignore=ignored)
    shell(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", source)
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        wheel.extractall("site")
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    expected = {
        f"{prefix}{path.relative_to(ROOT)}"
        for prefix, top in (("", "quorabust"), ("quorabust/", "flows"), ("quorabust/", "tasks"))
        for path in (ROOT / top).rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }
    assert shipped == expected
    environment = {
        **os.environ,
        "PYTHONPATH": str(folder / "site"),
        "PREFECT_HOME": str(folder / "prefect"),
    }
    del environment["PREFECT_API_URL"]
    where = "import quorabust.flows.retrain as module; print(module.__file__)"
    assert shell(sys.executable, "-c", where, env=environment).startswith(str(folder / "site"))
    output = shell(
        sys.executable, "-m", "quorabust", "run", save(pairs()), "--json", env=environment
    )
    assert json.loads(output)["state"] == "awaiting_approval"
