"""The bounds on bodies that the gate does not count. No server or model runs here."""

import asyncio
import shutil
from types import SimpleNamespace

import httpx
import pytest
from gradio.route_utils import upload_fn
from starlette.applications import Starlette
from starlette.formparsers import MultiPartException
from starlette.requests import Request

from mmbeam_ui.page import routes
from mmbeam_ui.server import gate  # noqa: F401  (puts our parser in place)
from tests.ui.page.user import VERSION_1


def upload(folder, **parts):
    sent = httpx.Request("POST", "http://server", **parts)
    headers = [(b"content-type", sent.headers["content-type"].encode())]  # and no length

    async def receive():
        return {"type": "http.request", "body": sent.read()}

    request = Request({"type": "http", "headers": headers}, receive)
    return asyncio.run(upload_fn(request, str(folder), 10**6, None))[0]


def test_an_upload_holds_only_files_and_stops_when_the_disk_is_full(tmp_path, monkeypatch):
    files = {"files": ("a.wav", b"sound")}
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)
    disk = SimpleNamespace(free=10**6)
    with pytest.raises(MultiPartException, match="no room"):
        upload(tmp_path, files=files)
    assert list(tmp_path.iterdir()) == []
    disk.free = 10**10
    with pytest.raises(MultiPartException, match="Too many fields"):
        upload(tmp_path, files=files, data={"note": "text"})
    assert len(upload(tmp_path, files=files)) == 1


def test_saved_searches_share_one_limit_while_they_are_read(monkeypatch):
    saved = VERSION_1.read_bytes()
    monkeypatch.setattr(routes, "MAX_SAVED_MEGABYTES", 1.5 * len(saved) / 10**6)
    transport = httpx.ASGITransport(Starlette(routes=routes.page_routes(None, {})))
    client = httpx.AsyncClient(transport=transport, base_url="http://server/page/")

    async def ask(address, content):
        return (await client.post(address, content=content)).json()

    async def interrupted():
        yield saved
        assert "try again in a moment" in (await ask("export/csv", saved))["error"]
        assert await ask("schedule", b"4,8") == {"widths": [4, 8]}

    async def run():
        assert "parts" in await ask("open", interrupted())
        assert "over the limit" in (await ask("open", saved * 2))["error"]
        assert "text" in await ask("export/csv", saved)

    asyncio.run(run())
