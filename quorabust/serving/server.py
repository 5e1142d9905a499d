"""Listen, and serve until interrupted."""

import logging
import signal
import socket
from contextlib import suppress
from pathlib import Path

import uvicorn

from quorabust.api.inputs import look_up_kind
from quorabust.core.errors import InputError, QuorabustError
from quorabust.core.settings import Settings
from quorabust.kinds.lookup import get_kind
from quorabust.registry.workspace import Workspace
from quorabust.serving.api import create_app
from quorabust.serving.gatekeeper import is_loopback
from quorabust.serving.watcher import Watcher
from quorabust.store.decision_log import DecisionLog
from quorabust.versions.bundle import Bundle
from quorabust.versions.loading import from_bundle

# For requests under way. A caller that never finishes its own must not keep the server up.
_SHUTDOWN_SECONDS = 5


def serve(settings: Settings, bundle: Path | None, host: str, port: int) -> str:
    """The address that it served at."""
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
            config = uvicorn.Config(
                app,
                log_level="warning",
                access_log=False,
                ws="none",
                timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            )
            uvicorn.Server(config).run([listener])
    return url
