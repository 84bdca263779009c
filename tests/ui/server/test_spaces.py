"""The repository as a Hugging Face Space. Nothing here reaches Hugging Face's own machines."""

import os
import re
import shlex
import shutil
import subprocess
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from gradio_client import handle_file
from gradio_client.exceptions import AppError
from huggingface_hub import RepoCard
from huggingface_hub.utils import filter_repo_objects
from packaging.specifiers import SpecifierSet

from tests.oracles import SPEECH, WHISPER
from tests.ui.server.callers import ROOT, connect, running

CARD = RepoCard.load(ROOT / "README.md").data
GRADIO = f"gradio[oauth,mcp]=={CARD.sdk_version}"


def uploaded():
    """The files that the documented command sends."""
    (command,) = re.findall(
        r"^hf upload (?:.*\\\n)*.*", (ROOT / "docs/deployment.md").read_text(), re.M
    )
    words = shlex.split(command.replace("\\\n", " "))
    patterns = [words[at + 1] for at, word in enumerate(words) if word == "--include"]
    tracked = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines()
    return list(filter_repo_objects(tracked, allow_patterns=patterns))


def test_the_card_is_in_step_with_the_project():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert CARD.sdk == "gradio" and GRADIO in project["dependencies"]
    assert CARD.python_version in SpecifierSet(project["requires-python"])
    assert len(CARD.short_description) <= 60  # or the Hub refuses the upload
    assert {CARD.app_file, "README.md", "requirements.txt", "engine/decoder.py"} <= set(uploaded())


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    """The uploaded files, and beside them a clean environment from the builder's pip line."""
    folder = tmp_path_factory.mktemp("space")
    for name in uploaded():
        (folder / "app" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / "app" / name)
    uv, venv = ROOT / "scripts" / "uv", folder / "venv"
    subprocess.run([uv, "venv", "-q", "--no-project", "-p", CARD.python_version, venv], check=True)
    added = [GRADIO, "uvicorn", "websockets", "spaces", "torch<=2.13.0"]
    install = ["pip", "install", "-q", "--python", venv, "-r", folder / "app/requirements.txt"]
    subprocess.run([uv, "--no-config", *install, *added], check=True)

    def start(**variables):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        env |= {"SYSTEM": "spaces", "MMBEAM_HOST": "127.0.0.1", "CUDA_VISIBLE_DEVICES": ""}
        return running([venv / "bin/python", "app.py"], folder / "app", env=env | variables)

    yield start
    shutil.rmtree(folder)


@pytest.mark.slow
def test_on_cpu_hardware(space):
    with space() as (_, url), connect(url) as client:
        result = client.predict([handle_file(SPEECH)], "", "4,8", api_name="/decode")
    assert result["model"] == "openai/whisper-small"
    assert (result["backend"], len(result["beams"])) == ("torch", 8)
    assert result["timing"]["load"] < result["timing"]["search"]  # it was loaded at the start


@pytest.mark.slow
def test_on_zero_gpu_as_far_as_the_missing_gpu(space, tmp_path):
    """With the real `spaces` package, and a server of ours in the place of its scheduler."""
    asked = []

    class Scheduler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(urlsplit(self.path).path)
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(b'{"idle":true,"nvidiaIndex":0,"nvidiaUUID":"","allowToken":"a"}')

    with ThreadingHTTPServer(("127.0.0.1", 0), Scheduler) as scheduler:
        threading.Thread(target=scheduler.serve_forever, daemon=True).start()
        variables = {
            "SPACES_ZERO_GPU": "true",
            "SPACES_ZERO_DEVICE_API_URL": f"http://127.0.0.1:{scheduler.server_port}",
            "ZEROGPU_OFFLOAD_DIR": str(tmp_path / "weights"),
            "ZEROGPU_MMAP_AUTOPRUNE_PATTERN": str(tmp_path / "none"),  # spare the Hub's cache
            "MMBEAM_MODEL": WHISPER,
        }
        with (
            space(**variables) as (_, url),
            connect(url) as client,
            pytest.raises(AppError, match="ZeroGPU did not finish the search"),
        ):
            client.predict([handle_file(SPEECH)], api_name="/decode")
        scheduler.shutdown()
    assert asked == ["/startup-report", "/schedule", "/allow", "/release"]
    assert sum(file.stat().st_size for file in (tmp_path / "weights").iterdir()) > 50e6
