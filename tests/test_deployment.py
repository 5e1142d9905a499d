import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import httpx
import pytest
import yaml

import services
import stack
from helpers import ROOT, cli, pairs, save, write


def shell(*command, env=None):
    done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_a_deployed_run_is_approved_promoted_and_used(stack_folder, folder, monkeypatch):
    shutil.copy(ROOT / "prefect.yaml", folder)
    Path("data/labelled").mkdir(parents=True)
    save(pairs(), "data/labelled/pairs.csv")
    monkeypatch.setenv("PREFECT_WORKER_QUERY_SECONDS", "1")
    with stack.stack(stack_folder, tuple(services.free_port() for _ in range(3))) as logins:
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
        for name in ("nightly", "every-six-hours"):
            api.post(f"/deployments/{deployments[name]['id']}/pause_deployment")

        def trigger(name, **parameters):
            address = f"/deployments/{deployments[name]['id']}/create_flow_run"
            run = api.post(address, json={"parameters": parameters}).raise_for_status().json()

            def state():
                return api.get(f"/flow_runs/{run['id']}").json()["state_type"]

            services.wait_until(lambda: state() in ("COMPLETED", "FAILED", "CRASHED"), name)
            assert state() == "COMPLETED", (stack_folder / "worker.log").read_text()

        trigger("nightly")
        for name, value in logins["approver"].items():
            monkeypatch.setenv(name, value)
        assert cli("approve", 1)["state"] == "approved"
        trigger("promote", version=1)
        assert cli("status")["live"] == 1
        trigger("batch-score", sources=["data/labelled/pairs.csv"], out="s3://quorabust/out.csv")
        assert cli("audit", "s3://quorabust/out.csv")["rows"] == 4000
        assert cli("show", 1)["run"]["db_login"] == "worker"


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
