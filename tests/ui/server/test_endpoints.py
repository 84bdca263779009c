import base64
import json
from urllib.parse import quote

import httpx
import pytest
from gradio_client import handle_file
from gradio_client.utils import QueueError
from jsonschema import validate

from engine import Options
from tests.checks import answer, backend_of, held, wait_until
from tests.oracles import IMAGE, SPEECH
from tests.ui.server import callers
from tests.ui.server.callers import ENDLESS, call_tool, connect, over_mcp, upload


@pytest.fixture(scope="module")
def endpoints(app):
    return httpx.get(f"{app.local_url}gradio_api/info").json()["named_endpoints"]


def test_the_api_is_these_endpoints_with_every_option_typed(endpoints):
    assert set(endpoints) == {"/decode", "/stream", "/models", "/beam_search"}
    options = endpoints["/decode"]["parameters"][3]["type"]["anyOf"][0]["properties"]
    assert set(options) == set(Options.model_fields)
    assert "nats" in options["margin"]["description"]


def test_a_stream_grows_its_beams_and_ends_with_the_result(app, omni, endpoints):
    options = {"max_tokens": 300, "min_tokens": 300}
    with connect(app.local_url) as client:
        *notes, result = client.submit([handle_file(IMAGE)], "", "3", options, api_name="/stream")
    expected = answer(omni, IMAGE, widths=3, **options).to_dict()
    assert result | {"timing": None} == expected | {"timing": None}
    searching = [note for note in notes if note["status"] == "searching"]
    assert searching[0]["tokens"] < searching[-1]["tokens"]
    assert len(searching[0]["beams"]) == 3
    assert result["greedy"]["text"].startswith(searching[0]["greedy"]["text"][:-2])
    for update in (searching[0], result):
        validate(update, endpoints["/stream"]["returns"][0]["type"])


def test_models_says_what_is_served(app, omni, endpoints):
    with connect(app.local_url) as client:
        served = client.predict(api_name="/models")
    (model,) = served["models"]
    assert (model["id"], set(model["modalities"])) == (*omni.models, {"audio", "image", "video"})
    assert (served["max_width"], served["limits"]["minutes"]) == (1024, omni.limits.minutes)
    validate(served, endpoints["/models"]["returns"][0]["type"])
    assert call_tool(app.local_url, "models") == served


def test_health_follows_the_engine(app, omni, monkeypatch):
    def health():
        response = httpx.get(f"{app.local_url}health")
        return response.status_code, *response.json()["models"].values()

    omni.load()
    assert health() == (200, "ready")
    backend_of(omni).close()
    assert health() == (503, "down")
    wait_until(lambda: health() == (200, "ready"))


def test_a_full_queue_refuses_and_then_recovers(start, omni):
    url = start(concurrency=1, queue=1).local_url
    omni.load()
    with connect(url) as client:
        first = client.submit(prompt="a", options=ENDLESS, api_name="/stream")
        wait_until(lambda: held(backend_of(omni)))
        second = callers.join(url, [None, "b", "2", {"max_tokens": 2}])
        with pytest.raises(QueueError, match="Queue is full"):
            client.predict(prompt="c", api_name="/decode")
        assert httpx.get(f"{url}health").status_code == 200
        first.cancel()
        assert len(callers.answer(url, second)["beams"]) == 2


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ([None, "a"], "takes 4 values, not 2"),
        ([None, 0, None, None], "prompt cannot be 0"),
        ([{"path": "a", "meta": 1}, "", None, None], "handle_file"),
        ([None, "a", {"a": 1}, None], "Width entry 1"),
    ],
)
def test_a_malformed_call_is_named(app, data, cause):
    assert cause in callers.answer(app.local_url, callers.join(app.local_url, data))


def test_the_tool_takes_data_and_uploads(app, omni):
    url, options = app.local_url, {"max_tokens": 4}
    tools = over_mcp(url, lambda session: session.list_tools()).tools
    assert {tool.name for tool in tools} == {"beam_search", "models"}
    path, content = upload(url, SPEECH), base64.b64encode(SPEECH.read_bytes()).decode()
    expected = [(beam.text, beam.score) for beam in answer(omni, SPEECH, widths=3, **options).beams]
    for file in (f"data:audio/flac;base64,{content}", path, f"{url}gradio_api/file={quote(path)}"):
        result = call_tool(url, files=[file], widths="3", options=options)
        assert [(beam["text"], beam["score"]) for beam in result["beams"]] == expected
    assert "token_ids" not in json.dumps(result)
    assert "must hold base64" in call_tool(url, files=["data:image/png,abc"])
    assert "entry 1 is '0'" in call_tool(url, prompt="a", widths="0")
