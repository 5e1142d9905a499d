"""Start a real Prefect flow, with a caller's own settings and frames."""

import logging
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, cast

from quorabust.api.prefect_server import prefect_api
from quorabust.core.errors import Refused
from quorabust.core.settings import Settings

if TYPE_CHECKING:
    from quorabust.api.inputs import Inputs
    from quorabust.results.outcome import Outcome

FlowName = Literal["retrain", "check", "recalibrate", "evaluate"]
_MODULES = {
    "retrain": "quorabust.flows.retrain",
    "check": "quorabust.flows.refit",
    "recalibrate": "quorabust.flows.refit",
    "evaluate": "quorabust.flows.release",
}


def launch(
    flow: FlowName, settings: Settings, inputs: "Inputs | None", **parameters: Any
) -> "Outcome":
    def prepare() -> Callable[..., "Outcome"]:
        if inputs:
            _look_at(flow, settings, inputs)
        return cast(Callable[..., "Outcome"], getattr(import_module(_MODULES[flow]), flow))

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
