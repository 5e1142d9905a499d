"""Turn a request away before its body is parsed: no key, a foreign host, or too much to read."""

import asyncio
import ipaddress
import json
import re
import secrets
from collections.abc import Callable, Mapping

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from quorabust.data.columns import MAX_COLUMNS

MAX_BODY_BYTES = 16 << 20
_OPEN_PATHS = ("/health", "/ready", "/openapi.json", "/docs")
_TOO_LARGE = f"The body is over {MAX_BODY_BYTES >> 20} MiB; send fewer rows at a time."
BODY_SECONDS = 60
# Parsing and checking cost far more for each list, object or key than for each byte. A sound
# request has a key and a list for each column, and nothing else.
_MAX_STRUCTURE = 2 * MAX_COLUMNS + 100
_TOO_SLOW = f"The body didn't arrive within {BODY_SECONDS} seconds."
_TOO_INTRICATE = (
    f"The body has over {_MAX_STRUCTURE:,} keys, lists and objects. Send one flat list for each "
    "column."
)
# Texts are passed over, and the search ends at the first mark too many.
_TOO_MANY_MARKS = re.compile(
    rb'(?:(?:"(?:[^"\\]++|\\.)*+"|[^":\[{]++)*+[:\[{]){%d}' % (_MAX_STRUCTURE + 1), re.DOTALL
)


def refusal(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps({"detail": detail}), status, headers, "application/json")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def _is_too_intricate(body: bytearray) -> bool:
    """Marks inside of texts don't count, but it is rarely necessary to find out which they are."""
    if len(body) <= _MAX_STRUCTURE or sum(map(body.count, b":[{")) <= _MAX_STRUCTURE:
        return False
    # In UTF-16, which Python would parse too, a character may look like a quote.
    return b"\0" in body or _TOO_MANY_MARKS.match(body) is not None


class Gatekeeper:
    def __init__(self, app: ASGIApp, api_key: str | None, on_status: Callable[[int], None]) -> None:
        self.app, self.key, self.on_status = app, api_key and api_key.encode(), on_status

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        received, deadline = bytearray(), asyncio.get_running_loop().time() + BODY_SECONDS

        async def receive_within_limit() -> Message:
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, _TOO_SLOW, {"Connection": "close"}) from None
            received.extend(message.get("body", b""))
            if len(received) > MAX_BODY_BYTES:  # a chunked body declares no length
                raise HTTPException(413, _TOO_LARGE)
            if not message.get("more_body") and _is_too_intricate(received):
                raise HTTPException(422, _TOO_INTRICATE)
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
