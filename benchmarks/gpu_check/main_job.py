"""The main job: a recording, a photo and a video at 20,40,60, through the server and its client.

The server has its default settings. Once it has gone, transformers rescores some of its beams.
"""

import json
import math
import os
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import httpx
from gradio_client import Client, handle_file
from huggingface_hub import try_to_load_from_cache

from benchmarks import inputs
from benchmarks.gpu_check.journal import ROOT
from benchmarks.gpu_check.steps import Task
from benchmarks.harness import isolated
from benchmarks.peers import Transformers
from benchmarks.shapes import make_checkpoint
from benchmarks.works import video_frames
from engine.settings import CPU_MODELS, GPU_MODELS

WIDTHS = (20, 40, 60)
# For a token's log-probability, plainst transformers in float32.
_TOLERANCE = {"float32": 0.01, "float16": 0.5, "bfloat16": 0.5}
_RESCORED_STRIDE = 29  # the best beam, a middling one and a poor one

Found = tuple[str, dict[str, Any]]  # a result in words, and its data


class Request(NamedTuple):
    name: str
    model: str
    file: Path
    options: dict[str, Any]


class MainJob:
    def __init__(self, task: Task) -> None:
        self._task, self._journal = task, task.journal
        self._peer = cache(partial(Transformers, dtype="float32"))

    def run(self) -> None:
        requests = self._requests()
        names = [*(f"{r.name}{then}" for r in requests for then in ("", ", plain")), "health"]
        if set(names) - self._journal.results("server").keys():
            with _server([request.model for request in requests]) as url:
                with closing(Client(url, verbose=False, analytics_enabled=False)) as client:
                    for request in requests:
                        self._ask_twice(client, request)
                self._check("health", partial(_health, url))
        for request in requests:
            if (plain := self._journal.results("server")[f"{request.name}, plain"]).data:
                self._check(
                    f"{request.name}, rescored", partial(self._rescore, request, plain.data)
                )

    def _requests(self) -> list[Request]:
        task = self._task
        task.scratch.mkdir(exist_ok=True)
        shapes = ("whisper-turbo", "qwen-2b") if task.gpu else ("whisper-toy", "qwen-toy")
        with ThreadPoolExecutor() as threads:
            models = task.models or threads.map(self._model, shapes, GPU_MODELS, CPU_MODELS)
            photo = inputs.photo(task.scratch / "photo.jpg", (4032, 3024))
            video = inputs.video(task.scratch / "video.mp4", (512, 512), 10)
        speech, vision = models
        limit = {"max_tokens": 64 if task.gpu else 6}  # random weights never stop
        return [
            Request("recording", speech, inputs.SPEECH, limit),
            Request("photo", vision, photo, limit),
            Request("video", vision, video, limit | {"frames": video_frames(task.gpu)}),
        ]

    def _model(self, shape: str, *defaults: str) -> str:
        """Real weights if a default model has been downloaded, since their words can be read."""
        for model in defaults if self._task.gpu else ():
            if isinstance(try_to_load_from_cache(model, "model.safetensors"), str):
                return model
        return isolated(make_checkpoint, shape, self._task.scratch / "served", True)

    def _ask_twice(self, client: Client, request: Request) -> None:
        """As a user would, which may start an engine. Then with a prompt that can be rebuilt."""
        self._check(request.name, partial(self._ask, client, request))
        plain = request._replace(options=_plain(request.options))
        self._check(f"{request.name}, plain", partial(self._ask, client, plain))

    def _check(self, name: str, check: Callable[[], Found]) -> None:
        if name in self._journal.results("server"):
            return
        try:
            note, data = check()
        except Exception:
            self._journal.add("server", name, "failed", traceback.format_exc())
        else:
            self._journal.add("server", name, "passed", note, **data)

    def _ask(self, client: Client, request: Request) -> Found:
        started = time.perf_counter()
        result = client.predict(
            media=[handle_file(request.file)],
            widths=list(WIDTHS),
            options=request.options,
            api_name="/decode",
        )
        seconds = time.perf_counter() - started
        # The default search drops the loops that random weights write.
        fewest = WIDTHS[-1] if request.options.get("plain") else 1
        check_result(result, "cuda" if self._task.gpu else "cpu", fewest)
        timing, text = result["timing"], result["consensus"]["text"]
        note = (
            f"{Path(result['model']).name}, {result['dtype']}, {result['prompt']['tokens']:,} "
            f"prompt tokens: {seconds:.2f} s, of which loading {timing['load']:.2f} and "
            f"searching {timing['search']:.2f}. {text!r:.80}"
        )
        outputs = [result["greedy"], *result["beams"][::_RESCORED_STRIDE]]
        return note, {
            **{key: result[key] for key in ("model", "dtype", "timing", "warnings")},
            "seconds": seconds,
            "text": text,
            "outputs": [[each["token_ids"], each["token_logprobs"]] for each in outputs],
        }

    def _rescore(self, request: Request, answer: dict[str, Any]) -> Found:
        family, peer = inputs.family_of(request.model), self._peer(request.model)
        prompt = inputs.prompt_for(family, [request.file], **_plain(request.options))
        error = max(
            abs(ours - theirs)
            for tokens, logprobs in answer["outputs"]
            for ours, theirs in zip(logprobs, peer.rescore(prompt, tokens), strict=True)
        )
        note = f"Log-probabilities differ from transformers' by at most {error:.2g}."
        if not error <= _TOLERANCE[answer["dtype"]]:
            raise ValueError(note)
        return note, {"error": error}


def _plain(options: dict[str, Any]) -> dict[str, Any]:
    return options | {"language": "en", "plain": True}


def check_result(result: dict[str, Any], device: str, fewest_beams: int) -> None:
    if (found := (result["backend"], result["device"])) != ("vllm", device):
        raise ValueError(f"It ran on {' and '.join(found)}, not on vllm and {device}.")
    beams = result["beams"]
    if (count := len({tuple(beam["token_ids"]) for beam in beams})) < fewest_beams:
        raise ValueError(f"It gave {count} different beams, not {fewest_beams}.")
    if not all(-math.inf < beam["logprob"] <= 0 for beam in beams):
        raise ValueError("A beam's log-probability is not that of a probability.")


def _health(url: str) -> Found:
    response = httpx.get(f"{url}/health", trust_env=False)
    if response.is_error:
        raise ValueError(f"{response.status_code}: {response.text}")
    return json.dumps(response.json()), {"health": response.json()}


@contextmanager
def _server(models: list[str]) -> Iterator[str]:
    """Its address. Its engines log how they start, which is what a first failure needs."""
    command = [sys.executable, "app.py", "--backend", "vllm", "--model", *dict.fromkeys(models)]
    environment = {"VLLM_LOGGING_LEVEL": "INFO"} | os.environ
    server = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)
    assert server.stdout is not None
    try:
        if (line := next((line for line in server.stdout if "local URL" in line), None)) is None:
            raise SystemExit("The server did not start.")
        threading.Thread(target=sys.stdout.writelines, args=[server.stdout], daemon=True).start()
        yield line.split()[-1]
    finally:
        server.terminate()
        server.wait()
