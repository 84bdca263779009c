"""Everything that is settled before any weights load."""

import json

import pytest

from benchmarks.inputs import family_of, prompt_for
from engine import Decoder, Options, Refusal
from engine.media.upload import identify
from engine.pool import ModelPool
from engine.settings import Settings
from tests.checks import decode
from tests.oracles import IMAGE, SMOLVLM, SPEECH, VIDEO, WHISPER, Seeing


@pytest.fixture(scope="module")
def decoder():
    with Decoder((WHISPER, SMOLVLM), "torch") as decoder:
        yield decoder
        assert not decoder._pool._backends, "a refusal came only after a model had loaded"


@pytest.mark.parametrize(
    ("media", "options", "cause"),
    [
        (None, {}, "nothing to decode"),
        ([SPEECH, IMAGE], {}, "house.png is an image.*speech.flac is a recording"),
        ([SPEECH, SPEECH], {}, "takes up to 1 recording, but the request has 2 recordings"),
        (IMAGE, {"model": WHISPER}, "house.png is an image"),
        (VIDEO, {"model": WHISPER}, "ball.mp4 is a video with no audio track"),
        (SPEECH, {"model": SMOLVLM}, "takes up to 64 images and up to 10 videos"),
        (SPEECH, {"model": "someone/else"}, "not served here"),
        ([IMAGE] * 91, {}, "91 files; the limit is 90"),
        ([IMAGE] * 65, {}, "up to 64 images.*has 65 images"),
        ([IMAGE] * 12, {"detail": "high"}, "first 10 of 12 files come to 8,.* at most 8,192"),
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


def test_the_request_picks_the_model(talkie, tiny):
    def picked(models, *paths, **options):
        pool = ModelPool(Settings(tuple(models), "torch"))
        return pool.pick(list(map(identify, paths)), Options(**options)).model_id

    both, listener = [WHISPER, SMOLVLM], tiny("qwen2_audio")
    assert picked(both, SPEECH) == picked([WHISPER], talkie) == WHISPER
    assert picked(both, IMAGE, VIDEO) == picked(both, talkie) == picked(both) == SMOLVLM
    assert picked(both, talkie, task="transcribe") == picked(both, SPEECH, prompt="?") == WHISPER
    assert picked([listener, WHISPER], SPEECH) == WHISPER
    assert picked([WHISPER, listener], SPEECH, prompt="Who speaks?") == listener


def test_each_model_offers_what_it_and_the_operator_allow(tiny):
    names = ("qwen2_audio", "qwen2_5_omni", "llava", "mistral")
    decoder = Decoder([WHISPER, *map(tiny, names)], "torch", limits="image=4,video=0,audio=2")
    assert [model.limits for model in decoder.describe()] == [
        {"audio": 1},
        {"audio": 2},
        {"audio": 2, "image": 4},
        {"image": 1},
        {},
    ]
    with pytest.raises(Refusal, match="up to 4 images, but the request has 5 images"):
        decode(decoder, [IMAGE] * 5)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "bert"}, "is a bert model, which is not supported"),
        ({"model_type": "t5"}, "is a t5 model"),
        ({"model_type": "qwen2_vl", "rope_scaling": {"mrope_section": [16, 24, 24]}}, "qwen2_vl"),
        ({"model_type": "qwen3_5"}, "has linear_attention layers, whose state cannot be forked"),
        ({"model_type": "mamba", "architectures": ["MambaForCausalLM"]}, "cannot be forked"),
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Own"}}, "--trust-remote-code"),
    ],
)
def test_a_model_that_cannot_run_is_refused_at_load_with_the_reason(tmp_path, config, cause):
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text("raise SystemExit('remote code ran')")
    with pytest.raises(Refusal, match=cause):
        Decoder(str(tmp_path), "torch").describe()


def test_an_unreadable_model_does_not_block_another(tiny, tmp_path):
    with Decoder([str(tmp_path), model := tiny("mistral")], "torch") as decoder:
        assert decode(decoder, prompt="a", max_tokens=1, model=model).model == model
        with pytest.raises(Refusal, match=tmp_path.name[:20]):
            decode(decoder, prompt="a", model=str(tmp_path))


def test_only_the_operator_can_trust_remote_code(tmp_path, decoder):
    config = {"model_type": "own", "architectures": ["OwnForCausalLM"]}
    config |= {"auto_map": {"AutoConfig": "own.Own"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(
        "from transformers import LlamaConfig\nclass Own(LlamaConfig): model_type = 'own'"
    )
    assert Decoder(str(tmp_path), "torch", trust_remote_code=True).describe()[0].takes_prompt
    with pytest.raises(Refusal, match="no option 'trust_remote_code'"):
        decode(decoder, SPEECH, trust_remote_code=True)


@pytest.fixture(scope="module")
def tokens():
    family = family_of(SMOLVLM)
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
    with Decoder((WHISPER, SMOLVLM), "torch") as decoder:
        seen = decode(decoder, talkie, frames=1, max_tokens=1)
        heard = decode(decoder, talkie, model=WHISPER)
    assert (seen.media[0].has_sound, seen.media[0].sound_heard) == (True, False)
    assert "does not hear" in seen.warnings[0]
    assert "sunny" in heard.greedy.text
    assert "did not see it" in heard.warnings[0]
