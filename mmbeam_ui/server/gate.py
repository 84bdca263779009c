"""What every HTTP request passes first: the open addresses, the login and the size of a body."""

import base64
import re
import secrets
import shutil
from pathlib import Path
from typing import Any

from gradio import route_utils
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_CALL_MEGABYTES = 64
_SPARE_DISK_BYTES = 10**9
_NO_ROOM = "The server has no room for this upload; try again later."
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
        unbounded = _BOUNDED_ELSEWHERE.fullmatch(path)
        return await self._app(scope, receive if unbounded else _bounded(receive), send)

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
            folder = Path(request.app.uploaded_file_dir).parent
            if shutil.disk_usage(folder).free < int(size) + _SPARE_DISK_BYTES:
                return _error(507, _NO_ROOM)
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
        if shutil.disk_usage(self.upload_dir).free < _SPARE_DISK_BYTES:
            raise MultiPartException(_NO_ROOM)
        super().on_part_data(data, start, end)


route_utils.GradioMultiPartParser = _UploadParser


def _bounded(receive: Receive) -> Receive:
    """Gradio reads a call's whole body into memory."""
    size = 0

    async def counted() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > MAX_CALL_MEGABYTES * 10**6:
            raise HTTPException(413, f"The call is over the limit of {MAX_CALL_MEGABYTES} MB.")
        return message

    return counted


def _error(status: int, message: str) -> Response:
    return JSONResponse({"detail": message}, status)
