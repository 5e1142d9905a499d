"""Turn a request away before its body is read: no key, a foreign host, or too many bytes."""

import ipaddress
import json
import secrets
from collections.abc import Callable, Mapping

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 16 << 20
_OPEN_PATHS = ("/health", "/ready", "/openapi.json", "/docs")
_TOO_LARGE = f"The body is over {MAX_BODY_BYTES >> 20} MiB; send fewer rows at a time."


def refusal(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps({"detail": detail}), status, headers, "application/json")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


class Gatekeeper:
    def __init__(self, app: ASGIApp, api_key: str | None, on_status: Callable[[int], None]) -> None:
        self.app, self.key, self.on_status = app, api_key and api_key.encode(), on_status

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY_BYTES:  # a chunked body declares no length
                raise HTTPException(413, _TOO_LARGE)
            return message

        async def send_and_count(message: Message) -> None:
            if message["type"] == "http.response.start":
                self.on_status(message["status"])
            await send(message)

        await (self._objection(scope) or self.app)(scope, receive_within_limit, send_and_count)

    def _objection(self, scope: Scope) -> Response | None:
        headers = dict(scope["headers"])
        offered = headers.get(b"x-api-key") or headers.get(b"authorization", b"").partition(b" ")[2]
        scope["has_key"] = not self.key or secrets.compare_digest(offered, self.key)
        if not scope["has_key"] and scope["path"] not in _OPEN_PATHS:
            return refusal(401, "Send the API key as X-API-Key.", {"WWW-Authenticate": "Bearer"})
        host = headers.get(b"host", b"localhost").decode("latin-1")
        # With no key, a web page could reach us by pointing its own name at 127.0.0.1.
        if not (self.key or is_loopback(host) or is_loopback(host.rpartition(":")[0])):
            return refusal(400, "Without an API key, only requests to localhost are answered.")
        if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
            return refusal(413, _TOO_LARGE)
        return None
