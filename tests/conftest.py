"""Every test gets an empty folder and no settings.

Flows and tasks run as plain functions. A test that asks for `prefect` runs them on a real server.
"""

import gc
import os
import secrets
import shutil
import tempfile
import uuid
from contextlib import ExitStack, chdir, contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest
from hypothesis import HealthCheck, settings

from quorabust.core.errors import QuorabustError
from quorabust.core.settings import EmbeddingSettings
from quorabust.neural.pretrained import fetch

import provision
import services
from helpers import cli, pairs, release, save

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# With so many libraries loaded, collecting as often as usual takes a tenth of the tests' time.
gc.set_threshold(50_000, 20, 100)


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        return
    for name in list(os.environ):
        if name.startswith(("QUORABUST_", "PREFECT_", "AWS_")):
            del os.environ[name]
    stack = ExitStack()
    config.add_cleanup(stack.close)
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
    options = {
        "PREFECT_SERVER_UI_ENABLED": "false",
        # One at a time, recording the tasks would take a third of the tests' processor time.
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "200",
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_READ_BATCH_SIZE": "200",
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "2",
        "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "500",
        "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
    }
    server = services.prefect_server(folder, services.free_port(), options, wait=False)
    os.environ.update(
        services.QUIET,
        PREFECT_API_URL=stack.enter_context(server),
        PREFECT_HOME=str(folder / "client"),
        PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL",
        AWS_EC2_METADATA_DISABLED="true",
        # Two test processes share the cores, and OpenMP's busy waiting would starve the other.
        OMP_WAIT_POLICY="passive",
    )


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


class PlainWorkers:
    def map(self, task, jobs, ahead=0):
        return map(task, jobs)


@pytest.fixture(scope="session", autouse=True)
def engine():
    """`engine.is_on` says whether Prefect has a part in running flows and tasks."""
    from prefect import Flow, Task

    from quorabust.tasks import fan_out, lifecycle

    engine = SimpleNamespace(is_on=False)

    def either(plain, real):
        return lambda *a, **k: (real if engine.is_on else plain)(*a, **k)

    with pytest.MonkeyPatch.context() as patch:
        for owner, name, plain in (
            (Flow, "__call__", lambda self, *a, **k: self.fn(*a, **k)),
            (Task, "__call__", lambda self, *a, **k: self.fn(*a, **k)),
            (fan_out, "workers", lambda settings: nullcontext(PlainWorkers())),
            (lifecycle, "create_markdown_artifact", lambda *a, **k: None),
        ):
            patch.setattr(owner, name, either(plain, getattr(owner, name)))
        yield engine


@pytest.fixture(scope="session")
def prefect_server():
    services.wait_until(
        lambda: services.answers(f"{os.environ['PREFECT_API_URL']}/health"), "Prefect"
    )


@pytest.fixture
def prefect(prefect_server, engine, monkeypatch):
    monkeypatch.setattr(engine, "is_on", True)


@pytest.fixture(scope="session")
def templates(tmp_path_factory):
    """Workspaces that are built once and then copied, since training takes a second or two."""
    first, second = tmp_path_factory.mktemp("first"), tmp_path_factory.mktemp("second")
    with chdir(first):
        cli("run", save(pairs()))
    shutil.copytree(first, second, dirs_exist_ok=True)
    with chdir(second):
        release(1)
        cli("run", "pairs.csv", "--candidate", "lexical", "--seed", 1)
    return first, second


@pytest.fixture
def trained(templates, folder):
    """Version 1 awaits approval."""
    shutil.copytree(templates[0], folder, dirs_exist_ok=True)


@pytest.fixture
def live(trained):
    """Version 1 is live."""
    release(1)


@pytest.fixture
def challenger(templates, folder):
    """Version 1 is live, and version 2, another scorer, awaits approval."""
    shutil.copytree(templates[1], folder, dirs_exist_ok=True)


@pytest.fixture
def no_waiting(prefect):
    """Retries follow each other at once."""
    from quorabust.tasks.stages import RETRY_SECONDS

    before = list(RETRY_SECONDS)
    RETRY_SECONDS[:] = [0.01] * len(before)
    yield
    RETRY_SECONDS[:] = before


@contextmanager
def service_folder(*programs):
    for program in programs:
        if not services.find_program(program):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)  # under root, PostgreSQL runs as another user
        yield Path(name)


@pytest.fixture
def stack_folder():
    with service_folder("initdb", "minio") as folder:
        yield folder


@pytest.fixture(scope="session")
def postgres_server():
    with (
        service_folder("initdb") as folder,
        services.postgres(folder, services.free_port(), secrets.token_hex()) as url,
    ):
        with psycopg.connect(url, autocommit=True) as admin:  # nothing here outlives the tests
            admin.execute("ALTER SYSTEM SET fsync = off")
            admin.execute("SELECT pg_reload_conf()")
        yield url


@pytest.fixture
def new_database(postgres_server):
    def create():
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(postgres_server, autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {name}")
        return f"{postgres_server.rpartition('/')[0]}/{name}"

    return create


@pytest.fixture(scope="session")
def minio_server():
    with (
        service_folder("minio") as folder,
        services.minio(folder, services.free_port(), secrets.token_hex(16)) as environment,
    ):
        provision.provision_bucket(environment)
        yield environment


@pytest.fixture
def s3(minio_server, monkeypatch):
    """A prefix of this test's own."""
    for name, value in minio_server.items():
        monkeypatch.setenv(name, value)
    return f"s3://{provision.BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture(params=["sqlite+folder", "postgres+s3"])
def backend(request, monkeypatch):
    if request.param == "postgres+s3":
        monkeypatch.setenv("QUORABUST_REGISTRY_URL", request.getfixturevalue("new_database")())
        monkeypatch.setenv("QUORABUST_STORE_URL", request.getfixturevalue("s3"))
    return request.param


@pytest.fixture(scope="session")
def encoder_model():
    """The default sentence encoder, from the hub or its cache."""
    try:
        return fetch(EmbeddingSettings().model)
    except QuorabustError as error:
        return (pytest.fail if os.environ.get("CI") else pytest.skip)(error.message)
