"""What every HTTP request passes first: the open addresses, the login and the size of a body."""

import asyncio
import base64
import gc
import re
import secrets
from pathlib import Path
from typing import Any, NoReturn
from weakref import WeakSet

from gradio import route_utils
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mmbeam_ui.server.uploads import NO_ROOM, has_room

MAX_CALL_MEGABYTES = 64
MAX_HELD_MEGABYTES = 512  # of all calls together, while they arrive, wait and run
MAX_STALL_SECONDS = 60  # or a dead connection would hold its part of a limit for ever
_SMALL_CALL_BYTES = 10**6  # the queue's length bounds these, so large ones never shut them out
_LOGIN_PAGE = Path(__file__).with_name("login.html")

# Gradio has many more. Among them, `file=` would hand out uploads and relay any public URL.
_PUBLIC = re.compile(
    r"/(health|login/?|page/static/.*|static/fonts/\w+/[\w-]+\.woff2|gradio_api/startup-events)"
)
_FOR_USERS = re.compile(
    r"/(|logout|config/?|page/.*|gradio_api/(info/?|openapi\.json|upload|cancel|reset/?"
    r"|queue/(join|data)|call/.*|heartbeat/.*|mcp(/.*)?))"
)
_BOUNDED_ELSEWHERE = re.compile(r"/(page/.*|gradio_api/upload)")


class Gate:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._tokens: dict[str, str] = {}
        self._bodies: WeakSet[_Body] = WeakSet()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # Starlette's mounts expect the prefix in the path, whether or not a proxy has cut it off.
        root = scope.get("root_path", "")
        if not f"{scope['path']}/".startswith(f"{root}/"):
            scope["path"] = root + scope["path"]
        path = scope["path"].removeprefix(root)
        if answer := await self._objection(Request(scope), path):
            return await answer(scope, receive, send)
        receive = _unless_stalled(receive)
        if not _BOUNDED_ELSEWHERE.fullmatch(path):
            # Gradio's queue keeps the request, so this lives just as long as what it counts.
            scope["mmbeam.body"] = receive = _Body(receive, self._bodies)
        return await self._app(scope, receive, send)

    async def _objection(self, request: Request, path: str) -> Response | None:
        if not path:  # the page's addresses are relative
            return RedirectResponse(f"{request.scope['path']}/")
        if request.app.auth:
            self._accept_basic(request.app, MutableHeaders(scope=request.scope))
        if _PUBLIC.fullmatch(path):
            return None
        if not _FOR_USERS.fullmatch(path):
            return _error(404, "Not Found")
        if not await request.app.is_authenticated(Request(request.scope)):
            if path == "/":
                return FileResponse(_LOGIN_PAGE, headers={"Cache-Control": "no-store"})
            return _error(401, "Log in first.")
        if path == "/gradio_api/upload":
            if not (size := request.headers.get("content-length", "")).isdigit():
                size = "0"
            if not has_room(Path(request.app.uploaded_file_dir).parent, int(size)):
                return _error(507, NO_ROOM)
        return None

    def _accept_basic(self, server: Any, headers: MutableHeaders) -> None:
        """Gradio knows only its cookie, and an MCP client can send only a fixed header."""
        given = headers.get("authorization", "").encode()
        for name, password in server.auth.items():
            expected = b"Basic " + base64.b64encode(f"{name}:{password}".encode())
            if secrets.compare_digest(given, expected):
                token = self._tokens.setdefault(name, secrets.token_urlsafe())
                server.tokens[token] = name
                headers["cookie"] = f"access-token-{server.cookie_id}={token}"


class _UploadParser(route_utils.GradioMultiPartParser):
    """Gradio's own limits each file, but keeps any other part in memory, whatever its size."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs | {"max_fields": 0})

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        # An upload need not declare its size, and others may arrive beside it.
        if not has_room(self.upload_dir, end - start):
            raise MultiPartException(NO_ROOM)
        super().on_part_data(data, start, end)


route_utils.GradioMultiPartParser = _UploadParser


class _Body:
    """Counts a call's bytes as they are received, since Gradio reads all of them into memory."""

    def __init__(self, receive: Receive, held: "WeakSet[_Body]") -> None:
        self._receive, self._held, self.size = receive, held, 0

    async def __call__(self) -> Message:
        message = await self._receive()
        if not (chunk := message.get("body")):
            return message
        self.size += len(chunk)
        if self.size > MAX_CALL_MEGABYTES * 10**6:
            self._refuse(413, f"The call is over the limit of {MAX_CALL_MEGABYTES} MB.")
        if self.size > _SMALL_CALL_BYTES:
            self._held.add(self)
            if self._too_much_is_held():
                gc.collect()  # a call that has ended stays in a cycle
            if self._too_much_is_held():
                self._refuse(503, "The server is busy with other large calls; try again later.")
        return message

    def _too_much_is_held(self) -> bool:
        return sum(body.size for body in self._held) > MAX_HELD_MEGABYTES * 10**6

    def _refuse(self, status: int, message: str) -> NoReturn:
        self._held.discard(self)
        raise HTTPException(status, message)


def _unless_stalled(receive: Receive) -> Receive:
    arriving = True  # after the body, a stream waits here for as long as its client stays

    async def next_message() -> Message:
        nonlocal arriving
        try:
            async with asyncio.timeout(MAX_STALL_SECONDS if arriving else None):
                message = await receive()
        except TimeoutError as error:
            raise HTTPException(408, f"Nothing arrived for {MAX_STALL_SECONDS} s.") from error
        arriving = message.get("more_body", False)
        return message

    return next_message


def _error(status: int, message: str) -> Response:
    return JSONResponse({"detail": message}, status)
