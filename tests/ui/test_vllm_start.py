"""A server on vLLM, as its own process: its start without the Hub, and its end by `kill -9`."""

import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest
from gradio_client import Client

from engine.models import open_family
from engine.models.checkpoint import Checkpoint
from tests.checks import wait_until
from tests.engines import SMALL_ENGINE, needs_vllm
from tests.hub import MODEL, serving

pytestmark = needs_vllm


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def killed_afterwards(model, *flags):
    command = [sys.executable, "-u", "app.py", "--backend", "vllm", "--model", model, *flags]
    command += ["--vllm", *(f"{name}={value}" for name, value in SMALL_ENGINE.items())]
    server = psutil.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE)
    try:
        yield server
    finally:
        children = server.children(recursive=True)
        server.kill()
        server.wait()
    try:
        wait_until(lambda: not any(map(is_running, children)), seconds=5)
    finally:
        for child in filter(is_running, children):
            child.kill()


def test_it_shows_its_stages_never_asks_the_hub_and_leaves_nothing(tiny, tmp_path, monkeypatch):
    (temporary := tmp_path / ("too-long-for-a-socket" * 5)).mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    with serving(tiny("mistral"), tmp_path, monkeypatch) as hub:
        open_family(Checkpoint(MODEL)).checkpoint.snapshot.fetch_weights()
        hub.requests.clear()
        with killed_afterwards(MODEL, "--no-preload") as server:
            url = next(line for line in server.stdout if b"http://" in line).split()[-1].decode()
            client = Client(url, verbose=False, analytics_enabled=False)
            job = client.submit(prompt="Hi", options={"max_tokens": 2}, api_name="/decode")
            in_health = set()

            def answered():
                stages = httpx.get(f"{url}/health", timeout=60).json().get("stages", {})
                in_health.update(stage["name"] for stage in stages.values())
                return job.done()

            wait_until(answered, seconds=300)
            assert job.result()["backend"] == "vllm"
            in_updates = {note["stage"]["name"] for note in job.outputs() if "stage" in note}
            client.close()
            assert list(temporary.glob("mmbeam-*/stage"))
        assert [path for path in hub.requests if MODEL in path] == []
    assert "starting vLLM" in in_health & in_updates
    assert in_health - {"starting", "starting vLLM"}  # the later ones come from the worker
    assert not list(temporary.glob("mmbeam-*/stage"))


@pytest.mark.slow
def test_an_engine_that_is_still_starting_ends_with_the_server(tiny):
    def engine_has_begun():
        spawned = (child for child in server.children() if "spawn_main" in str(child.cmdline()))
        return any(child.cpu_times().user > 5 for child in spawned)

    with killed_afterwards(tiny("mistral")) as server:
        wait_until(engine_has_begun, seconds=200)
