"""Commands that start a Prefect flow."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from quorabust.cli.app import By, ColumnFlags, Reply, VersionNumber, column_mapping
from quorabust.cli.inputs import (
    ExternalFlag,
    KindFlag,
    OptionalSources,
    PinFlags,
    look_up_kind,
    pinned,
)
from quorabust.cli.prefect_server import prefect_api
from quorabust.cli.startup import importing
from quorabust.core.errors import InputError
from quorabust.core.settings import Objective, Settings, load_settings
from quorabust.presentation import outcome_text
from quorabust.registry.workspace import Workspace

if TYPE_CHECKING:
    from quorabust.tasks.stage import Outcome

ObjectiveFlag = Annotated[Objective | None, Option(help="What the threshold is chosen for.")]
PolicyFlag = Annotated[
    str | None, Option(metavar="POLICY", help="The label policy that the rows were judged under.")
]


def run(
    sources: OptionalSources = None,
    kind: KindFlag = None,
    candidate: Annotated[
        list[str] | None,
        Option(help="Let only these compete, such as lexical, embedding or cross-encoder."),
    ] = None,
    label_policy: PolicyFlag = None,
    seed: Annotated[int | None, Option(help="For new rows' roles, and for training.")] = None,
    strict: Annotated[bool, Option("--strict", help="Stop at any unusable row.")] = False,
    objective: ObjectiveFlag = None,
    column: ColumnFlags = None,
    by: By = None,
    pin: PinFlags = None,
    external_version: ExternalFlag = None,
) -> Reply:
    """Ingest, audit, freeze, train, calibrate and evaluate; leave a version awaiting approval."""
    columns, (names, pins) = column_mapping(column), pinned(sources, pin)
    settings = load_settings(
        kind=kind,
        candidates=candidate,
        seed=seed,
        input={"columns": columns, "pins": pins},
        external={"version": external_version},
    )
    with flows("retrain", settings, names):
        from quorabust.flows.retrain import retrain

        outcome = retrain(
            *(names, None, candidate, label_policy, seed, strict or None, columns, by, objective),
            kind=kind,
            pins=settings.input.pins,
            external_version=external_version,
        )
        return _reply(outcome)


def recalibrate(
    version: Annotated[int | None, Option(help="By default, the live version.")] = None,
    labels: Annotated[list[str] | None, Option(metavar="SOURCE", help="Newly judged rows.")] = None,
    label_policy: PolicyFlag = None,
    objective: ObjectiveFlag = None,
    column: ColumnFlags = None,
    by: By = None,
) -> Reply:
    """Refit the map and the threshold for today's mix and policy. The scorer stays."""
    if label_policy and not labels:
        raise InputError(
            "--label-policy marks the rows of --labels. To change the policy itself:",
            "quorabust label-policy set POLICY",
        )
    columns = column_mapping(column)
    with flows("refit", _with_version(version, columns), labels or ()):
        from quorabust.flows import refit

        return _reply(
            refit.recalibrate(None, version, labels, label_policy, columns, by, objective)
        )


def check(
    traffic: Annotated[list[str], Argument(metavar="TRAFFIC...", help="Labels are optional.")],
    column: ColumnFlags = None,
    by: By = None,
    label_policy: PolicyFlag = None,
) -> Reply:
    """Hold the calibration against traffic, and against any labels on it. Refit if need be."""
    columns = column_mapping(column)
    with flows("refit", _with_version(None, columns), traffic, labelled=False):
        from quorabust.flows import refit

        return _reply(refit.check(traffic, None, columns, by, label_policy))


def evaluate(version: VersionNumber, by: By = None) -> Reply:
    """Evaluate a version anew, beside what is live now. Approvals start over."""
    with flows("release", _with_version(version, None)):
        from quorabust.flows import release

        return _reply(release.evaluate(version, None, by))


def _with_version(number: int | None, columns: dict[str, str] | None) -> Settings:
    settings = load_settings(input={"columns": columns})
    with Workspace(settings).reading() as model:
        model.version(number)
    return settings


@contextmanager
def flows(
    module: str, settings: Settings, sources: Sequence[str] = (), labelled: bool = True
) -> Iterator[None]:
    def prepare() -> None:
        with importing():
            _look_at(sources, settings, labelled, module == "retrain")
            import_module(f"quorabust.flows.{module}")

    with prefect_api(meanwhile=prepare):
        yield


def _look_at(names: Sequence[str], settings: Settings, labelled: bool, retraining: bool) -> None:
    """A mistyped name or a wrong header shouldn't have to wait for Prefect to start."""
    from quorabust.data.reader import read_batches
    from quorabust.data.sources import check_names, is_plain_file, open_sources

    kind = look_up_kind(settings, retraining)
    for candidate in settings.candidates:
        kind.candidate(candidate)
    check_names(names)
    columns = kind.labelled_columns if labelled else kind.traffic_columns
    for name in filter(is_plain_file, names):
        with open_sources([name], settings) as sources:
            if sources[0].format in ("delimited", "parquet"):
                with closing(read_batches(sources[0], columns, settings.input, 10)) as batches:
                    next(batches)


def _reply(outcome: "Outcome") -> Reply:
    return Reply(outcome.as_json(), outcome_text(outcome.as_json()), outcome.exit_status)
