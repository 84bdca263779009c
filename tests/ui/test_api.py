import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError

from tests.checks import answer, wait_until
from tests.oracles import IMAGE, SPEECH, VIDEO

ENDLESS = {"max_tokens": 4000, "early_stopping": "never", "length_penalty": 5}


@pytest.fixture
def client(url):
    client = Client(url, verbose=False, analytics_enabled=False)
    yield client
    client.close()


@pytest.mark.parametrize(("path", "kind"), [(SPEECH, "audio"), (IMAGE, "image"), (VIDEO, "video")])
def test_each_modality_gives_what_python_gives(client, decoder, path, kind):
    options = {"max_tokens": 6, "frames": 2}
    result = client.predict(
        media=[handle_file(path)], prompt="", widths="4,8", options=options, api_name="/decode"
    )
    expected = answer(decoder, path, widths="4,8", **options).to_dict()
    assert result | {"timing": None} == expected | {"timing": None}
    assert (result["schema"], result["backend"], result["widths"]) == (1, "torch", [4, 8])
    assert (len(result["beams"]), result["media"][0]["modality"]) == (8, kind)
    fields = {"text", "token_ids", "token_logprobs", "logprob", "score", "finish_reason"}
    assert fields <= set(result["greedy"]) == set(result["beams"][0]) - {"rank", "share"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"widths": "4,,8"}, "entry 2 is empty"),
        ({"options": {"colour": 1}}, "no option 'colour'"),
        ({"options": {"self": 1}}, "no option 'self'"),
        ({"options": "fast"}, "options must be a dictionary"),
        ({"widths": "2", "options": {"widths": "3"}}, "given twice"),
        ({"widths": "2", "options": {"num_beams": 3}}, "given twice.*num_beams"),
        ({"media": [str(SPEECH)]}, "handle_file"),
        ({"media": [{"path": str(SPEECH)}]}, "handle_file"),
        ({"media": [handle_file(__file__)]}, "test_api.py is not an audio"),
    ],
)
def test_bad_input_is_named_and_the_next_request_works(client, arguments, cause):
    good = {"media": [handle_file(SPEECH)], "options": {"max_tokens": 1}, "api_name": "/decode"}
    with pytest.raises(AppError, match=cause):
        client.predict(**good | arguments)
    assert len(client.predict(**good)["beams"]) == 8


@pytest.mark.parametrize("widths", [None, "", "2 3"])
def test_the_widths_can_go_by_another_engines_name(client, widths):
    options = {"beam_width_array": [2, 3], "choices": ["a", "b"]}
    result = client.predict([handle_file(SPEECH)], "", widths, options, api_name="/decode")
    assert (result["widths"], len(result["beams"])) == ([2, 3], 2)


def test_requests_run_at_once_and_a_cancel_frees_the_engine(client, searches_held):
    jobs = [client.submit(prompt=f"Story {n}", options=ENDLESS, api_name="/decode") for n in "12"]
    wait_until(lambda: searches_held() == 2, seconds=90)
    for job in jobs:
        job.cancel()
    wait_until(lambda: searches_held() == 0, seconds=10)
