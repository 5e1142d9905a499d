"""The HTTP API."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import Annotated, Any, Literal

import prometheus_client as prometheus
from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel
from pydantic_core import to_json
from starlette.exceptions import HTTPException

from quorabust.core import __version__
from quorabust.core.errors import InputError
from quorabust.kinds.kind import Kind
from quorabust.serving.batcher import Batcher
from quorabust.serving.gatekeeper import Gatekeeper, refusal
from quorabust.serving.requests import Body, body_class
from quorabust.serving.run_metrics import RunMetrics
from quorabust.serving.watcher import Watcher
from quorabust.store.decision_log import DecisionLog


class Refusal(BaseModel):
    detail: str


class Readiness(BaseModel):
    """Degraded means that it still answers, with the last version that it could load.

    `basis` says whether labels from the traffic bear its calibration out. A bundle can't know.
    """

    status: Literal["ready", "degraded", "nothing_live"]
    version: int | None
    stale: bool | None
    basis: Literal["verified", "assumed"] | None = None
    verified_labels: int | None = None
    verified_at: str | None = None
    last_check: str | None = None
    problems: list[str]


class Service:
    def __init__(self, watcher: Watcher, log: DecisionLog | None, kind: Kind) -> None:
        self.watcher, self.log, self.kind, self.batcher = watcher, log, kind, Batcher()
        self.registry = registry = prometheus.CollectorRegistry()
        self.responses = prometheus.Counter(
            "quorabust_responses", "Responses, by status.", ["status"], registry=registry
        )
        self.rows = prometheus.Counter(
            "quorabust_rows", "Rows scored, by version.", ["version"], registry=registry
        )
        self.seconds = prometheus.Histogram(
            "quorabust_scoring_seconds", "From a valid request to its answer.", registry=registry
        )
        gauges = {
            "version": ("The version in service, or 0.", lambda: self.readiness().version or 0),
            "stale": ("1 if its calibration is stale.", lambda: bool(self.readiness().stale)),
            "degraded": ("1 if /ready lists a problem.", lambda: bool(self.readiness().problems)),
            "unlogged_requests": ("Lost from the decision log.", lambda: log.dropped if log else 0),
        }
        for name, (meaning, read) in gauges.items():
            prometheus.Gauge(f"quorabust_{name}", meaning, registry=registry).set_function(read)
        registry.register(RunMetrics(watcher))

    def readiness(self) -> Readiness:
        state = self.watcher.current
        problems = [
            problem for problem in (self.watcher.problem, self.log and self.log.problem) if problem
        ]
        held = state.predictor
        return Readiness(
            status="nothing_live" if held is None else "degraded" if problems else "ready",
            version=held.version if held else None,
            stale=held.stale if held else None,
            problems=problems,
            **(state.basis.as_json() if state.basis else {}),
        )

    async def predict(self, body: Body, threshold: float | None, explain: bool) -> Response:
        started, predictor = time.perf_counter(), self.watcher.current.predictor
        if predictor is None:
            return refusal(503, "No version is live, or it can't be loaded; see /ready.")
        if predictor.kind.name != self.kind.name:
            return refusal(
                503, f"The live version is of {predictor.kind.name}; restart the server."
            )
        query = body.as_query(self.kind, threshold, explain)
        prediction = await self.batcher.predict(predictor, query)
        if self.log:
            share, kind = self.log.settings.traffic_sample, predictor.kind
            kept = query.sampled(kind, share, prediction.request_id) if share else ()
            self.log.record(prediction, kind.outcomes.decision, kept)
        self.rows.labels(prediction.version).inc(len(prediction.probs))
        self.seconds.observe(time.perf_counter() - started)
        return Response(to_json(prediction), media_type="application/json")


def create_app(
    watcher: Watcher, log: DecisionLog | None, api_key: str | None, kind: Kind
) -> FastAPI:
    service = Service(watcher, log, kind)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with watcher.following(), log.writing() if log else nullcontext():
            yield

    app = FastAPI(title="Quorabust", version=__version__, lifespan=lifespan, redoc_url=None)
    refusals: dict[int | str, dict[str, Any]] = {
        status: {"model": Refusal} for status in (400, 401, 408, 413, 422, 503)
    }
    keyed: dict[str, Any] = {"security": [{"key": []}]} if api_key else {}

    @app.post(
        "/predict",
        response_model=kind.outcomes.answer_class,
        responses=refusals,
        openapi_extra=keyed,
    )
    async def predict(
        body: body_class(kind),  # type: ignore[valid-type]
        threshold: Annotated[float | None, Query(ge=0, le=1)] = None,
        explain: bool = False,
    ) -> Response:
        """Score rows. One version answers the whole request."""
        return await service.predict(body, threshold, explain)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """The process is up."""
        return {"status": "ok"}

    @app.get("/ready", responses={503: {"model": Readiness}})
    async def ready(request: Request, response: Response) -> Readiness:
        """Whether it can score. Problems name hosts and paths, so their text takes the key."""
        readiness = service.readiness()
        response.status_code = 503 if readiness.status == "nothing_live" else 200
        if not request.scope["has_key"]:
            readiness.problems = ["Send the API key to see it."] * len(readiness.problems)
        return readiness

    @app.get(
        "/metrics",
        response_class=PlainTextResponse,
        responses={401: refusals[401]},
        openapi_extra=keyed,
    )
    async def metrics() -> Response:
        """For Prometheus."""
        text = prometheus.generate_latest(service.registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)

    for error in (InputError, RequestValidationError, HTTPException):
        app.add_exception_handler(error, _refuse)
    app.add_middleware(
        Gatekeeper, api_key=api_key, on_status=lambda status: service.responses.labels(status).inc()
    )
    if api_key:
        scheme = {"key": {"type": "apiKey", "in": "header", "name": "X-API-Key"}}
        app.openapi()["components"]["securitySchemes"] = scheme
    return app


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        # The default reply repeats the input, which may be huge, private or not valid JSON.
        problems = (f"{'.'.join(map(str, e['loc']))[:100]}: {e['msg']}" for e in error.errors()[:5])
        return refusal(422, "; ".join(problems))
    return refusal(422, str(error))
