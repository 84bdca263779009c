"""A stand-in for the Hugging Face Hub, on loopback, which serves one folder as `MODEL`."""

import hashlib
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

MODEL, COMMIT = "some/model", "c" * 40


class Hub(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, folder, home):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files = {file.name: file.read_bytes() for file in Path(folder).iterdir()}
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.cache = home / "hub"
        self.environment = {"HF_ENDPOINT": self.url, "HF_HUB_CACHE": str(self.cache)}
        self.requests = []
        self.silent = False  # takes requests and never answers, as behind a firewall
        self.error = None  # a status and the Hub's code for it
        self.pause = 0  # seconds, in the middle of the weights
        self.closed = threading.Event()

    def close(self):
        """Connections are refused from here on."""
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.requests.append(path)
        name = path.rpartition("/")[2]
        if hub.silent:
            hub.closed.wait()
        elif hub.error:
            self.answer(b"", *hub.error)
        elif "/tree/" in path:
            files = [
                {"type": "file", "path": name, "size": len(data), "oid": _digest(data)}
                for name, data in hub.files.items()
            ]
            self.answer(json.dumps(files).encode())
        elif path.startswith("/api/"):
            self.answer(json.dumps({"id": MODEL, "sha": COMMIT}).encode())
        elif name in hub.files:
            self.answer(hub.files[name], pause=hub.pause * name.endswith(".safetensors"))
        else:
            self.answer(b"", 404, "EntryNotFound")

    do_HEAD = do_GET  # noqa: N815

    def answer(self, body, status=200, code="", pause=0):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", _digest(body))
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("X-Error-Code", code)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2])
            time.sleep(pause)
            self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *arguments):
        pass


def _digest(data):
    return hashlib.sha1(data).hexdigest()


@contextmanager
def serving(folder, home, monkeypatch):
    """This process, and those that it starts, use the stand-in and an empty cache."""
    from huggingface_hub import constants, hf_api

    hub = Hub(folder, home)
    threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
    for name, value in hub.environment.items():
        monkeypatch.setenv(name, value)
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(hub.cache))
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 2**14)
    monkeypatch.setattr(hf_api.api, "endpoint", hub.url)
    try:
        yield hub
    finally:
        hub.close()
