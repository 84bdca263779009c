from html.parser import HTMLParser

from engine import Beam, Loading, Output, Result
from engine.received import ImageInfo
from engine.result import Timing
from mmbeam_ui import views
from mmbeam_ui.text import result_text

HOSTILE = "<script>alert(1)</script> & \x1b[2J\nnext"


def result(text, greedy_text):
    numbers = {"token_ids": [1], "token_logprobs": [-1], "logprob": -1, "score": -1}
    return Result(
        model=text,
        backend="torch",
        device="cpu",
        dtype="float32",
        widths=[1],
        beams=[Beam(rank=1, text=text, finish_reason="length", **numbers)],
        greedy=Output(text=greedy_text, finish_reason="stop", **numbers),
        greedy_rank=None,
        greedy_wins=True,
        media=[ImageInfo(name=text, width=1, height=1, tiles=1, tile_size=512)],
        warnings=[text],
        timing=Timing(load=0, prepare=0, search=0, total=0),
    )


def parse(html):
    tags, text, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.handle_data = text.append
    parser.feed(html)
    return tags, "".join(text)


def test_text_stays_text_in_the_page():
    tags, text = parse(views.result(result(HOSTILE, HOSTILE + "!")))
    assert "script" not in tags
    assert text.count(HOSTILE) == 5
    assert "Greedy beats every beam." in text
    assert parse(views.preview(['"><script>.png']))[0] == ["div", "img"]


def test_text_stays_text_in_a_terminal():
    printed = result_text(result(HOSTILE, HOSTILE))
    assert "\x1b" not in printed
    assert printed.count(r"\x1b[2J\nnext") == 5
    assert "[cut off]" in printed


def test_differences_from_greedy_are_marked():
    assert "a<mark> red</mark> ball" in views.result(result("a red ball", "a blue ball"))


def test_loading_is_shown_with_progress():
    tags, text = parse(views.progress(Loading("some/model", "vllm", done=False), 12))
    assert "progress" in tags
    assert "Loading some/model on the vllm backend" in text
