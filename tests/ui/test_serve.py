"""`python app.py`, as its own process, on vLLM with no further settings."""

import subprocess
import sys
from pathlib import Path

import psutil
from gradio_client import Client, handle_file

from tests.checks import wait_until
from tests.engines import needs_vllm
from tests.oracles import SPEECH, WHISPER


def is_running(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@needs_vllm
def test_the_app_survives_its_vllm_engine_and_takes_it_down_on_exit():
    command = [sys.executable, "-u", "app.py", "--backend", "vllm", "--model", WHISPER]
    server = subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE)

    def engine_after_a_request():
        result = client.predict([handle_file(SPEECH)], widths="4,8,16", api_name="/decode")
        assert (result["backend"], len(result["beams"])) == ("vllm", 16)
        (engine,) = (p for p in psutil.Process(server.pid).children() if "EngineCore" in p.name())
        return engine

    try:
        url = next(line for line in server.stdout if b"http://" in line).split()[-1].decode()
        client = Client(url, verbose=False, analytics_enabled=False)
        first = engine_after_a_request()
        first.kill()
        wait_until(lambda: not first.is_running())
        second = engine_after_a_request()
        client.close()
    finally:
        server.terminate()
        server.wait(60)
    wait_until(lambda: not is_running(second))
