"""Models that come from the Hub, and a Hub that does not answer."""

import asyncio
import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest

from engine import Decoder, Loading, Refusal
from engine.models import open_family, snapshot
from engine.models.checkpoint import Checkpoint
from tests.checks import assert_same, decode
from tests.hub import MODEL, serving

REQUEST = {"prompt": "Hello", "max_tokens": 4}
UNREACHABLE = "it is not downloaded, and the Hugging Face Hub cannot be reached"


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "_SHORT_HUB_SECONDS", 0.5)
    with serving(tiny("mistral"), tmp_path, monkeypatch) as hub:
        yield hub


def answer(*models):
    with Decoder(models, "torch") as decoder:
        return decode(decoder, **REQUEST)


def command_line():
    command = [sys.executable, "-c", "import sys, mmbeam_ui.cli as c; sys.exit(c.main())"]
    command += ["decode", "--prompt", "Hi", "--max-tokens", "2", "--model", MODEL]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_a_start_reports_its_download_and_then_its_stages(hub):
    async def events():
        return [event async for event in decoder.stream(**REQUEST) if isinstance(event, Loading)]

    hub.pause = 1
    with Decoder(MODEL, "torch") as decoder:
        *during, last = asyncio.run(events())
        assert decoder.stages() == {}
    assert (last.done, last.stage, any(event.done for event in during)) == (True, None, False)
    downloads = [e.stage for e in during if e.stage.name == "downloading the weights"]
    size = len(hub.files["model.safetensors"])
    assert {stage.bytes_total for stage in downloads} == {size}
    assert any(0.4 * size < stage.bytes_done < 0.6 * size for stage in downloads)


def test_a_log_shows_a_downloads_bytes(hub):
    hub.pause = 1
    run = command_line()
    assert run.returncode == 0, run.stderr
    assert f"Loading {MODEL}: downloading the weights, 0 of " in run.stderr


def test_xets_two_counts_of_the_same_bytes_are_not_added():
    from huggingface_hub.utils._xet_progress_reporting import XetDownloadProgressReporter

    counts = []
    bar = snapshot._counting(counts.append)
    with XetDownloadProgressReporter(
        reconstruction_desc="", total=100, log_level=0, tqdm_class=bar
    ) as reporter:
        for written, arrived in ((0, 40), (100, 90)):
            report = SimpleNamespace(
                total_bytes=100,
                total_bytes_completed=written,
                total_transfer_bytes_completed=arrived,
                total_bytes_completion_rate=None,
                total_transfer_bytes_completion_rate=None,
            )
            reporter.update_progress(report, {})
    assert (counts[0], counts[-1]) == (40, 100)


def test_a_downloaded_model_never_asks_the_hub(hub, tiny):
    first = answer(MODEL)
    assert_same(first, answer(tiny("mistral")))
    hub.requests.clear()
    assert_same(answer(MODEL), first)
    assert hub.requests == []


@pytest.mark.parametrize("fault", ["silent", "closed", "failing"])
def test_a_model_that_transformers_downloaded_starts_without_the_hub(hub, tiny, fault):
    for name in hub.files:
        huggingface_hub.hf_hub_download(MODEL, name)
    for listing in hub.cache.glob("*/trees"):
        shutil.rmtree(listing)
    hub.requests.clear()
    hub.silent, hub.error = fault == "silent", (503, "")
    if fault == "closed":
        hub.close()
    assert_same(answer(MODEL), answer(tiny("mistral")))
    assert len(hub.requests) <= 1


@pytest.mark.parametrize("lost", ["config.json", "generation_config.json", "model.safetensors"])
def test_a_partial_download_is_refused_without_the_hub_and_completed_with_it(
    hub, monkeypatch, lost
):
    first = answer(MODEL)
    Path(huggingface_hub.try_to_load_from_cache(MODEL, lost)).unlink()
    with monkeypatch.context() as patch:
        patch.setattr(hub, "silent", True)
        patch.setattr(snapshot, "_HUB_SECONDS", 0.5)
        with pytest.raises(Refusal, match=UNREACHABLE):
            answer(MODEL)
    assert_same(answer(MODEL), first)


def test_a_model_that_is_not_needed_need_not_be_downloaded(hub, tiny):
    hub.close()
    assert answer(tiny("mistral"), MODEL).model == tiny("mistral")


def test_only_one_form_of_the_weights_is_downloaded(hub):
    shards = {"a": "model-1.safetensors", "b": "model-2.safetensors"}
    hub.files["model.safetensors.index.json"] = json.dumps({"weight_map": shards}).encode()
    del hub.files["model.safetensors"]
    others = ["consolidated.safetensors", "pytorch_model.bin", "model.onnx"]
    hub.files |= {name: name.encode() for name in (*shards.values(), *others)}
    checkpoint = open_family(Checkpoint(MODEL)).checkpoint
    assert checkpoint.snapshot.weights_bytes() == sum(map(len, shards.values()))
    checkpoint.snapshot.fetch_weights()
    assert set(hub.files) - {file.name for file in Path(checkpoint.folder).iterdir()} == set(others)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ((404, "RepoNotFound"), "no such folder, and no such model on the Hub"),
        ((403, "GatedRepo"), "it is gated"),
        ((403, ""), "its download failed"),
    ],
)
def test_the_hubs_refusal_is_named(hub, error, cause):
    hub.error = error
    with pytest.raises(Refusal, match=cause):
        answer(MODEL)


def test_a_missing_model_without_the_hub_is_one_sentence(hub):
    hub.close()
    run = command_line()
    assert run.returncode == 2
    assert run.stderr == f"mmbeam: The model {MODEL!r} cannot be loaded: {UNREACHABLE}.\n"
