"""The ways in which users call a server."""

import asyncio
import json
import socket
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
from gradio_client import Client
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client

ROOT = Path(__file__).parents[3]
ENDLESS = {"max_tokens": 3000, "min_tokens": 3000}


def free_port():
    """Two test lanes would race for 7860."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def connect(url, **more):
    return closing(Client(url, verbose=False, analytics_enabled=False, **more))


def upload(url, path, http=httpx):
    with Path(path).open("rb") as file:
        response = http.post(f"{url}gradio_api/upload", files={"files": file})
    return response.raise_for_status().json()[0]


def as_file(path):
    return {"path": str(path), "meta": {"_type": "gradio.FileData"}}


def join(url, data, index=0, http=httpx):
    """Queues a call, by default to `/decode`, with none of a client's own checks."""
    session = uuid.uuid4().hex
    call = {"data": data, "fn_index": index, "session_hash": session}
    response = http.post(f"{url}gradio_api/queue/join", json=call).raise_for_status()
    return {"session_hash": session, "fn_index": index, **response.json()}


def messages(url, call, http=httpx):
    """Closing this hangs up."""
    address = f"{url}gradio_api/queue/data?session_hash={call['session_hash']}"
    with http.stream("GET", address, timeout=240) as response:
        lines = (line for line in response.iter_lines() if line.startswith("data:"))
        yield from (json.loads(line[5:]) for line in lines)


def answer(url, call, http=httpx):
    """The result, or the error's sentence."""
    (last,) = (m for m in messages(url, call, http) if m["msg"] == "process_completed")
    return last["output"]["data"][0] if last["success"] else last["output"]["error"]


def decode_raw(url, paths=(), prompt="", **options):
    return answer(url, join(url, [list(map(as_file, paths)), prompt, None, options]))


def over_mcp(url, use, auth=None):
    async def run():
        async with (
            httpx.AsyncClient(auth=auth, timeout=60) as http,
            streamable_http_client(f"{url}gradio_api/mcp/", http_client=http) as (read, write, _),
            ClientSession(read, write) as session,
        ):
            await session.initialize()
            return await use(session)

    with ThreadPoolExecutor(1) as thread:  # Playwright keeps a loop running in this one
        return thread.submit(asyncio.run, run()).result()


def call_tool(url, name="beam_search", auth=None, **arguments):
    """The result, or the error's sentence."""
    reply = over_mcp(url, lambda session: session.call_tool(name, arguments), auth)
    return reply.content[0].text if reply.isError else json.loads(reply.content[0].text)


@contextmanager
def running(command, cwd=ROOT, **more):
    """A server's process and its address."""
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, text=True, **more) as server:
        try:
            url = next(line for line in server.stdout if "http://" in line).split()[-1]
            yield server, f"{url}/"
        finally:
            server.terminate()
