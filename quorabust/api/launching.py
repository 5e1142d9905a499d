"""Start a real Prefect flow, with a caller's own settings and frames."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from quorabust.api.prefect_server import prefect_api
from quorabust.core.errors import Refused
from quorabust.core.settings import Settings

if TYPE_CHECKING:
    from quorabust.api.inputs import Inputs
    from quorabust.results.outcome import Outcome

FlowName = Literal["retrain", "check", "recalibrate", "evaluate"]


def launch(
    flow: FlowName, settings: Settings, inputs: "Inputs | None", **parameters: Any
) -> "Outcome":
    def prepare() -> Callable[..., "Outcome"]:
        if inputs:
            _look_at(flow, settings, inputs)
        from quorabust.flows import refit, release, retrain

        flows: dict[FlowName, Callable[..., Outcome]] = {
            "retrain": retrain.retrain,
            "check": refit.check,
            "recalibrate": refit.recalibrate,
            "evaluate": release.evaluate,
        }
        return flows[flow]

    caller = None
    try:
        with prefect_api(meanwhile=prepare) as (start, on_end):
            from quorabust.tasks.lifecycle import Caller, called_by

            with called_by(caller := Caller(settings, inputs.frames if inputs else {}, on_end)):
                return start(name=settings.name, **parameters)
    except Exception as error:
        if not (caller and caller.has_begun):
            from quorabust.pipeline.run import alerting

            with alerting(flow, settings):  # under cron, nobody would read the error
                raise
        if not (caller.run and caller.run.outcome) or isinstance(error, Refused):
            raise
        logging.getLogger("quorabust").info("Prefect stopped answering; the run is recorded.")
        return caller.run.outcome


def _look_at(flow: FlowName, settings: Settings, inputs: "Inputs") -> None:
    from quorabust.api.inputs import look_up_kind

    kind = look_up_kind(settings, retraining=flow == "retrain")
    for candidate in settings.candidates:
        kind.candidate(candidate)
    inputs.look_at(kind.traffic_columns if flow == "check" else kind.labelled_columns, settings)
