"""What is streamed while a search runs."""

import asyncio
import math

from pytest import approx  # noqa: PT013

from mmbeam_ui.page.live import LiveSearch
from tests.oracles import SPEECH
from tests.sounds import two_speakers


def messages(decoder, stop_after=math.inf, **options):
    async def run():
        live, found = LiveSearch(decoder, [str(SPEECH)], options), []
        async for message in live.messages():
            found.append(message)
            if len(levels(found)) >= stop_after:
                live.stop.set()
        return found

    return asyncio.run(run())


def levels(messages):
    return [level for message in messages for level in message["levels"].get(0, [])]


def test_each_step_is_sent_once_and_every_beam_is_a_path_of_the_tree(decoder):
    sent = messages(decoder, widths="2,6,6,3", prefix="鬱蒼 🙂", max_tokens=40, plain=True)
    paths, ends = [[]], {}
    for step, level in enumerate(levels(sent)):
        grown = [[*paths[twig.parent], twig] for twig in level["beams"] + level["finished"]]
        assert all(len(path) == step + 1 for path in grown)
        ends |= {tuple(twig.token_id for twig in path): path for path in grown}
        paths = grown[: len(level["beams"])]
    result = sent[-1]["view"]["saved"]
    assert result["page"]["trees"] == {} and len(result["beams"]) == 3
    for beam in result["beams"]:
        path = ends[tuple(beam["token_ids"])]
        assert [twig.text for twig in path] == beam["token_texts"]
        assert [twig.logprob for twig in path] == approx(beam["token_logprobs"], abs=1e-5)


def test_a_stopped_search_has_the_beams_that_max_tokens_would_give(decoder):
    options = {"widths": "3,20", "min_tokens": 400, "language": "en"}
    stopped = messages(decoder, stop_after=3, **options)[-1]["view"]["saved"]["stopped"]["0"]
    steps = len(stopped["greedy"]["token_ids"])
    assert 3 <= steps < 400
    options |= {"min_tokens": steps, "max_tokens": steps}
    cut = messages(decoder, **options)[-1]["view"]["saved"]
    assert [beam["token_ids"] for beam in stopped["beams"]] == [
        b["token_ids"] for b in cut["beams"]
    ]
    assert stopped["greedy"]["text"] == cut["greedy"]["text"]


def test_a_stopped_recording_shows_each_stretch_once_and_in_order(decoder, tmp_path):
    live = LiveSearch(decoder, [str(two_speakers(tmp_path))], {"language": "en"})

    async def run():
        return [event async for event in live._events()][-1]

    searches = [segment.search for segment in asyncio.run(run()).segments]
    assert len(live._latest) > len(searches) > 1
    assert [part.ranking.search for part in live._saved(None).parts()] == searches
