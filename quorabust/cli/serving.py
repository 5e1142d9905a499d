"""Commands that serve a version, and explain what it decided."""

import logging
import signal
import socket
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from quorabust.cli.app import Reply
from quorabust.cli.inputs import look_up_kind
from quorabust.cli.reading import lineage_rows
from quorabust.cli.startup import importing
from quorabust.core.errors import InputError, QuorabustError
from quorabust.core.settings import load_settings
from quorabust.presentation import paragraphs, table
from quorabust.registry import views
from quorabust.registry.versions import find_version
from quorabust.registry.workspace import Workspace


def serve(
    bundle: Annotated[Path | None, Option(help="Serve a bundle, with no registry.")] = None,
    host: Annotated[str, Option(help="Any but loopback needs QUORABUST_API_KEY.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
) -> Reply:
    """Serve the live version over HTTP, and follow promotions and rollbacks."""
    with importing():
        import uvicorn

        from quorabust.kinds.lookup import get_kind
        from quorabust.serving.api import create_app
        from quorabust.serving.gatekeeper import is_loopback
        from quorabust.serving.watcher import Watcher
        from quorabust.store.decision_log import DecisionLog
        from quorabust.versions.bundle import Bundle
        from quorabust.versions.loading import from_bundle

    settings = load_settings()
    key = settings.api_key.get_secret_value() if settings.api_key else None
    if not (key or is_loopback(host)):
        raise InputError(f"Serving on {host} reaches other machines; set QUORABUST_API_KEY first.")
    watcher = Watcher(None, from_bundle(bundle)) if bundle else Watcher(Workspace(settings))
    kind = get_kind(settings.kind or "pairs")
    with suppress(QuorabustError):  # it starts without its registry too, and waits for it
        held = watcher.current.predictor
        kind = held.kind if held else look_up_kind(settings, retraining=False)
    model = Bundle(bundle).description.model if bundle else settings.name
    log = DecisionLog(settings, model) if settings.serving.decision_log else None
    app = create_app(watcher, log, key, kind)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family, backlog=2048) as listener:
        # Uvicorn sets this only on sockets that it opens; without it, small replies wait 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        logging.getLogger("quorabust").info(f"Listening on {url}; the API is described at /docs.")
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none")
            uvicorn.Server(config).run([listener])
    return Reply({"url": url}, "Stopped.")


def explain(request_id: Annotated[str, Argument(help="From a response of `serve`.")]) -> Reply:
    """Trace a served decision to its version, calibration, roles and approver."""
    from quorabust.store.decision_log import DecisionLog

    decision = DecisionLog(load_settings()).find(request_id)
    workspace, lineage = Workspace(load_settings(name=decision["model"])), None
    if workspace.registry.exists:
        with workspace.reading() as model:
            if version := find_version(model, decision["version_hash"]):
                lineage = views.details(model, version)
    cut, probs = decision["decision_threshold"], decision["probs"]
    ((name, said),) = decision.pop("decided").items()
    decision |= {"at": decision["at"].isoformat(), name: said}
    facts = [
        ["request", f"{request_id}, at {decision['at']}"],
        [
            "served by",
            f"version {decision['version']}{', stale then' if decision['stale'] else ''}",
        ],
        ["threshold", f"{cut:.4f}, from the {decision['decision_threshold_source']}"],
    ]
    rows = ([k, p, said[k]] for k, p in enumerate(probs[:20]))
    traced = f"No registry here has version {decision['version_hash']}; see its bundle.json."
    if lineage:
        roles = [[f"{name} role", role["hash"]] for name, role in lineage["data"]["roles"].items()]
        traced = table([], [*lineage_rows(lineage), *roles])
    more = f"{len(probs) - 20:,} more rows are in --json." if len(probs) > 20 else None
    text = paragraphs(table([], facts), table(["row", "probability", name], rows), more, traced)
    return Reply({**decision, "lineage": lineage}, text)
