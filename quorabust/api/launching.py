"""Start a real Prefect flow, with a caller's own settings and frames."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from quorabust.api.prefect_server import prefect_api
from quorabust.core.settings import Settings

if TYPE_CHECKING:
    from quorabust.api.inputs import Inputs
    from quorabust.results.outcome import Outcome

FlowName = Literal["retrain", "check", "recalibrate", "evaluate"]


def launch(
    flow: FlowName, settings: Settings, inputs: "Inputs | None", **parameters: Any
) -> "Outcome":
    flows = dict[str, Callable[..., "Outcome"]]()

    def prepare() -> None:
        if inputs:
            _look_at(flow, settings, inputs)
        from quorabust.flows import refit, release, retrain

        flows.update(
            retrain=retrain.retrain,
            check=refit.check,
            recalibrate=refit.recalibrate,
            evaluate=release.evaluate,
        )

    with prefect_api(meanwhile=prepare):
        from quorabust.tasks.lifecycle import CALLER

        token = CALLER.set((settings, inputs.frames if inputs else {}))
        try:
            return flows[flow](name=settings.name, **parameters)
        finally:
            CALLER.reset(token)


def _look_at(flow: FlowName, settings: Settings, inputs: "Inputs") -> None:
    from quorabust.api.inputs import look_up_kind

    kind = look_up_kind(settings, retraining=flow == "retrain")
    for candidate in settings.candidates:
        kind.candidate(candidate)
    inputs.look_at(kind.traffic_columns if flow == "check" else kind.labelled_columns, settings)
