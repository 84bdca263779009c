"""What a caller cannot do. Every file and server here is the test's own."""

import asyncio
import base64
import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from gradio_client import handle_file

from mmbeam_ui.server import gate
from mmbeam_ui.server.uploads import Uploads
from tests.checks import wait_until
from tests.oracles import IMAGE
from tests.ui.server import callers
from tests.ui.server.callers import as_file, call_tool, connect, decode_raw, upload


@pytest.fixture
def private(tmp_path):
    """A file of the server's that would decode."""
    return Path(shutil.copy(IMAGE, tmp_path / "private.png"))


def test_it_listens_on_loopback(app):
    assert {s.getsockname()[0] for s in app.server.servers[0].sockets} == {"127.0.0.1"}


def test_only_an_offered_model_runs(app, tiny):
    assert "is not served here" in decode_raw(app.local_url, prompt="a", model=tiny("mistral"))
    assert "no option" in decode_raw(app.local_url, prompt="a", trust_remote_code=True)


def test_no_file_of_the_servers_is_read(app, private):
    url, folder = app.local_url, Path(upload(app.local_url, IMAGE)).parent
    for path in (private, folder / os.path.relpath(private, folder), private.with_name("none")):
        assert "was not uploaded here" in decode_raw(url, [path])
        assert "was not uploaded here" in call_tool(url, files=[str(path)])
        assert httpx.get(f"{url}gradio_api/file={path}").status_code == 404
    schema = {"const": as_file(private)}
    assert "Give each file in files" in call_tool(url, prompt="a", options={"json_schema": schema})
    assert "beams" not in call_tool(url, "decode", media=[as_file(private)])
    assert list(app.uploads.folder.rglob(private.name)) == []


def test_a_file_in_a_result_stays_text(app, private):
    schema = {"type": "boolean", "default": as_file(private)}
    result = decode_raw(app.local_url, prompt="a", json_schema=json.dumps(schema))
    assert result["options"]["json_schema"] == schema


def test_no_url_is_fetched(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, target = app.local_url, f"http://127.0.0.1:{listener.getsockname()[1]}/a.png"
        assert "URLs are not fetched" in decode_raw(url, [target])
        assert "URLs are not fetched" in call_tool(url, files=[target])
        for route in ("file=", "file/", "proxy="):
            assert httpx.get(f"{url}gradio_api/{route}{target}").status_code == 404
        schema = json.dumps({"type": "boolean", "default": as_file(target)})
        assert "beams" in decode_raw(url, prompt="a", json_schema=schema)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_one_user_sees_nothing_of_anothers(app):
    url, path = app.local_url, upload(app.local_url, IMAGE)
    call = callers.join(url, [[as_file(path)], "my secret", "1", {"max_tokens": 1}])
    assert next(callers.messages(url, {"session_hash": "another"}))["session_not_found"]
    assert callers.answer(url, call)["options"]["prompt"] == "my secret"
    for address in (f"file={path}", f"deep_link?session_hash={call['session_hash']}", "runs"):
        assert httpx.get(f"{url}gradio_api/{address}").status_code == 404
    kept = [state.config_values for state in app.state_holder.session_data.values()]
    assert "my secret" not in str(kept) + httpx.get(f"{url}config").text
    assert app.uploads.folder.stat().st_mode & 0o077 == 0


def test_uploads_expire_and_go_with_the_server(start):
    app = start(upload_hours=1 / 3600)
    path = upload(app.local_url, IMAGE)
    assert Path(path).is_relative_to(app.uploads.folder)
    wait_until(lambda: not any(app.uploads.folder.iterdir()))
    assert "has expired; upload it again" in decode_raw(app.local_url, [path])
    app.close()
    assert not app.uploads.folder.exists()


def test_use_renews_an_upload_and_a_killed_servers_folder_goes(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    uploads, killed, alive = Uploads(60), Uploads(60), Uploads(60)
    used, unused = (uploads.save("data:image/png;base64,AAAA") for _ in range(2))
    for path in (used, unused, killed.folder, uploads.folder):
        os.utime(path, (0, 0))
    uploads.find(used)
    uploads.delete_expired()
    left = [Path(path).exists() for path in (used, unused, killed.folder, alive.folder)]
    assert left == [True, False, False, True]


def test_an_oversized_call_or_a_full_disk_is_refused(app, monkeypatch):
    monkeypatch.setattr(gate, "MAX_CALL_MEGABYTES", 0.01)
    with pytest.raises(httpx.HTTPStatusError, match="413"):
        decode_raw(app.local_url, prompt="a" * 20_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    with pytest.raises(httpx.HTTPStatusError, match="507"):
        upload(app.local_url, IMAGE)
    assert "no room" in call_tool(app.local_url, files=["data:image/png;base64,AAAA"])


def test_large_calls_share_one_limit_while_they_wait(start, monkeypatch):
    monkeypatch.setattr(gate, "MAX_HELD_MEGABYTES", 11)
    url = start(concurrency=1).local_url

    def join(prompt, **options):
        return callers.join(url, [[], prompt, "1", options])

    running = join("a", **callers.ENDLESS)
    waiting = [join("a" * 2 * 10**6) for _ in range(5)]
    with pytest.raises(httpx.HTTPStatusError, match="503") as refused:
        join("a" * 2 * 10**6)
    assert "other large calls" in refused.value.response.text
    small = join("a", max_tokens=1)
    httpx.post(f"{url}gradio_api/cancel", json=running)
    assert all("at most 200000 characters" in callers.answer(url, call) for call in waiting)
    assert "beams" in callers.answer(url, small)
    for _ in range(12):  # of the calls that have ended, Gradio's queue keeps the last two
        assert "at most 200000 characters" in callers.answer(url, join("a" * 2 * 10**6))


@pytest.mark.parametrize("address", ["gradio_api/queue/join", "gradio_api/upload", "page/open"])
def test_a_body_that_stops_arriving_is_given_up(app, monkeypatch, address):
    monkeypatch.setattr(gate, "MAX_STALL_SECONDS", 0.3)
    kind = "multipart/form-data; boundary=x" if "upload" in address else "application/json"
    with closing(HTTPConnection("127.0.0.1", app.server_port, timeout=10)) as connection:
        connection.request(
            "POST", f"/{address}", "--x", {"Content-Length": 9, "Content-Type": kind}
        )
        assert connection.getresponse().status == 408


def test_a_stream_may_outlast_the_wait_for_a_body(monkeypatch):
    monkeypatch.setattr(gate, "MAX_STALL_SECONDS", 0.01)

    async def run():
        messages = asyncio.Queue()
        receive = gate._unless_stalled(messages.get)
        messages.put_nowait({"type": "http.request", "body": b""})
        await receive()
        asyncio.get_running_loop().call_later(0.1, messages.put_nowait, {"type": "http.disconnect"})
        return await receive()

    assert asyncio.run(run()) == {"type": "http.disconnect"}


def test_the_tool_takes_a_file_up_to_the_limit_on_calls(app, monkeypatch):
    padded = base64.b64encode(IMAGE.read_bytes() + bytes(6 * 10**6)).decode()
    arguments = {"files": [f"data:image/png;base64,{padded}"], "options": {"max_tokens": 1}}
    assert "beams" in call_tool(app.local_url, **arguments)
    monkeypatch.setattr(gate, "MAX_CALL_MEGABYTES", 1)
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"arguments": arguments}}
    accept = {"Accept": "application/json, text/event-stream"}
    refused = httpx.post(f"{app.local_url}gradio_api/mcp/", json=call, headers=accept)
    assert (refused.status_code, "limit of 1 MB" in refused.text) == (413, True)


def test_a_login_guards_everything_but_health(start):
    ann = ("ann", "pass:wörd")
    url = start(login=":".join(ann)).local_url
    addresses = ["config", "page/examples/house.png", "page/open", "gradio_api/upload"]
    for address in (*addresses, "gradio_api/queue/join", "gradio_api/cancel", "gradio_api/mcp/"):
        for auth in (None, ("ann", "wrong")):
            assert httpx.post(url + address, auth=auth).status_code == 401
    assert "Log in" in httpx.get(url).text and "omni" not in httpx.get(url).text
    assert httpx.get(f"{url}health").json() == {"status": "ok"}
    assert "models" in httpx.get(f"{url}health", auth=ann).json()
    options = {"max_tokens": 1}
    with connect(url, auth=ann) as client:
        assert client.predict([handle_file(IMAGE)], options=options, api_name="/decode")["beams"]
    assert call_tool(url, auth=ann, prompt="a", options=options)["beams"]


def test_no_library_sends_telemetry(app):
    assert app.analytics_enabled is False
    script = (
        "from mmbeam_ui.cli import main; main([]); import os, engine.backends.vllm;"
        "from huggingface_hub import constants;"
        "print(constants.HF_HUB_DISABLE_TELEMETRY, os.environ['VLLM_NO_USAGE_STATS'])"
    )
    run = subprocess.run([sys.executable, "-c", script], cwd=callers.ROOT, env={}, stdout=-1)
    assert run.stdout.split() == [b"True", b"1"]
