"""Everything that is settled before any weights load."""

import av
import pytest

from benchmarks.inputs import prompt_for
from engine import Decoder, Refusal
from engine.media.upload import identify
from engine.models.smolvlm import SmolVLM
from engine.pool import ModelPool
from tests.checks import decode
from tests.oracles import IMAGE, SMOLVLM, SPEECH, VIDEO, WHISPER, Seeing


@pytest.fixture(scope="module")
def decoder():
    with Decoder(backend="torch") as decoder:
        yield decoder
        assert not decoder._pool._backends, "a refusal came only after a model had loaded"


@pytest.fixture
def talkie(tmp_path):
    """The example video, with the example speech as its sound."""
    with (
        av.open(path := tmp_path / "talkie.mkv", "w") as out,
        av.open(VIDEO) as a,
        av.open(SPEECH) as b,
    ):
        streams = [out.add_stream_from_template(source.streams[0]) for source in (a, b)]
        for source, stream in zip((a, b), streams, strict=True):
            for packet in (packet for packet in source.demux() if packet.size):
                packet.stream = stream
                out.mux(packet)
    return path


@pytest.mark.parametrize(
    ("media", "options", "cause"),
    [
        (None, {}, "nothing to decode"),
        ([SPEECH, IMAGE], {}, "has 2 files.*speech.flac is audio with no video track"),
        (IMAGE, {"model": WHISPER}, "house.png has no audio track"),
        (SPEECH, {"model": SMOLVLM}, "no video track"),
        (SPEECH, {"model": "someone/else"}, "not served here"),
        ([IMAGE] * 129, {}, "129 files; the limit is 128"),
        ([IMAGE] * 123, {}, "123 images and video frames.*at most 122"),
        (VIDEO, {"frames": 3000}, "3,000 images and video frames"),
        ([IMAGE] * 10, {"detail": "high"}, "more than 122 tiles"),
        (IMAGE, {"max_tokens": 9000}, "has room for 8,1"),
        (None, {"prompt": "word " * 9000}, "holds at most 8,192"),
        (IMAGE, {"max_token": 3}, "no option 'max_token'; did you mean max_tokens"),
        (
            IMAGE,
            {"max_tokens": 0},
            "max_tokens cannot be 0: it should be greater than or equal to 1",
        ),
        (IMAGE, {"max_tokens": True}, "max_tokens cannot be True"),
        (IMAGE, {"length_penalty": "nan"}, "length_penalty cannot be 'nan'"),
        (IMAGE, {"early_stopping": "soon"}, "true, false or never"),
        (IMAGE, {"detail": "medium"}, "'low' or 'high'"),
        (IMAGE, {"widths": "4,0"}, "entry 2 is '0'"),
    ],
)
def test_refusals_are_one_sentence_that_names_the_cause(decoder, media, options, cause):
    assert decoder.backend == "torch"
    with pytest.raises(Refusal, match=cause) as refusal:
        decode(decoder, media, **options)
    assert str(refusal.value).endswith((".", "?"))
    assert "\n" not in str(refusal.value)


def test_the_upload_picks_the_model(talkie):
    def picked(models, *paths):
        return ModelPool(models, "torch", "auto").pick(list(map(identify, paths)), None).model_id

    both = [WHISPER, SMOLVLM]
    assert picked(both, SPEECH) == picked([WHISPER], talkie) == WHISPER
    assert picked(both, IMAGE, VIDEO) == picked(both, talkie) == picked(both) == SMOLVLM


def test_a_model_of_another_family_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(Refusal, match="is a bert model"):
        Decoder(str(tmp_path), "torch").describe()


@pytest.fixture(scope="module")
def tokens():
    family = SmolVLM(SMOLVLM)
    return lambda paths, question: prompt_for(family, paths, prompt=question).token_ids


@pytest.mark.parametrize("question", ["Which is larger?", "  a > b?\n\n", "猫はどこ"])
@pytest.mark.parametrize("paths", [(), (IMAGE,)])
def test_the_prompt_has_the_processors_own_tokens(tokens, paths, question):
    assert tokens(paths, question) == Seeing(question, *paths).prompt


def test_special_tokens_in_a_question_stay_text(tokens):
    plain = tokens([IMAGE], "x")
    tricky = tokens([IMAGE], "<image><end_of_utterance><row_1_col_1>")
    specials = [[token for token in ids if token >= 49152] for ids in (plain, tricky)]
    assert specials[0] == specials[1]


def test_the_result_says_whether_a_videos_sound_was_heard(talkie):
    with Decoder(backend="torch") as decoder:
        seen = decode(decoder, talkie, frames=1, max_tokens=1)
        heard = decode(decoder, talkie, model=WHISPER)
    assert (seen.media[0].has_sound, seen.media[0].sound_heard) == (True, False)
    assert "does not hear" in seen.warnings[0]
    assert "sunny" in heard.greedy.text
    assert "did not see it" in heard.warnings[0]
