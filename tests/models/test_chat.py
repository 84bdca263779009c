"""How chat models' prompts are put together, on the torch backend."""

import shutil
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
import transformers as hf
from PIL import Image
from tokenizers import Tokenizer

from benchmarks.inputs import family_of, prompt_for
from engine import Decoder, Refusal
from tests import tiny as checkpoints
from tests.checks import decode
from tests.oracles import IMAGE, VIDEO


@pytest.fixture
def ask(tiny):
    def run(family, media, limits=None, **options):
        with Decoder(tiny(family), "torch", "float32", limits) as decoder:
            return decode(decoder, media, **{"widths": 2, "max_tokens": 2} | options)

    return run


def noise(path, seconds):
    soundfile.write(path, np.random.default_rng(0).normal(0, 0.1, int(16000 * seconds)), 16000)
    return path


@pytest.mark.parametrize("family", ["qwen3_vl", "internvl"])
def test_frames_are_thinned_to_fit_and_the_result_says_so(ask, family):
    result = ask(family, [VIDEO, IMAGE, VIDEO], "tokens=2000", frames=3000)
    assert result.prompt.tokens <= 1998
    for video in result.media[::2]:
        assert video.frames > 1
        assert video.frame_times[-1] == pytest.approx(3.93, abs=0.01)
        assert f"thinned from 3,000 frames to {video.frames}," in result.warnings[0]


def test_what_cannot_be_thinned_is_refused_with_the_numbers(ask, tmp_path):
    with pytest.raises(Refusal, match=r"come to 5\d\d tokens, but .* holds at most 400"):
        ask("internvl", [IMAGE], "tokens=400", prompt="x" * 260)
    with pytest.raises(Refusal, match=r"40 s of sound in long.wav come to 1,000 tokens"):
        ask("qwen2_audio", noise(tmp_path / "long.wav", 40), "tokens=900")


def test_a_recording_longer_than_the_models_window_is_heard_whole(ask, tmp_path):
    result = ask("qwen2_audio", noise(tmp_path / "long.wav", 70))
    assert result.prompt.media_tokens == pytest.approx(70 * 25, abs=3)
    assert (len(result.media[0].segments), result.media[0].segments[-1].end) == (3, 70)
    assert "3 consecutive recordings" in result.warnings[0]


@pytest.mark.parametrize("family", ["qwen2_audio", "qwen2_5_omni"])
def test_a_clip_of_ten_milliseconds_is_taken(ask, family, tmp_path):
    assert ask(family, noise(tmp_path / "click.wav", 0.01)).prompt.media_tokens > 1


def test_a_videos_sound_is_heard_by_the_models_that_can(ask, talkie):
    both, deaf = ask("qwen2_5_omni", talkie), ask("qwen2_5_omni", talkie, "audio=0")
    assert (both.media[0].sound_heard, deaf.media[0].sound_heard) == (True, False)
    assert both.prompt.media_tokens > deaf.prompt.media_tokens
    assert "does not hear" in deaf.warnings[0]
    blind = ask("qwen2_audio", talkie)
    assert blind.media[0].from_video
    assert "did not see it" in blind.warnings[0]


def test_detail_low_bounds_an_images_tokens(ask, tmp_path):
    Image.open(IMAGE).resize((1280, 960)).save(large := tmp_path / "large.png")
    low, high = (ask("qwen3_vl", large, detail=detail) for detail in ("low", "high"))
    assert (low.media[0].tile_size, high.media[0].tile_size) == ((576, 416), (1280, 960))
    assert (low.prompt.media_tokens, high.prompt.media_tokens) == (234, 1200)


def test_a_shape_that_the_processor_rejects_is_refused_by_name(ask, tmp_path):
    Image.new("RGB", (900, 2)).save(tmp_path / "line.png")
    with pytest.raises(Refusal, match=r"cannot take line\.png: .*aspect ratio"):
        ask("qwen3_vl", tmp_path / "line.png")


def test_the_original_internvl_points_to_its_other_form(ask):
    with pytest.raises(Refusal, match="use its -hf form"):
        ask("internvl_chat", IMAGE)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (hf.Gemma2Config(**checkpoints.TEXT), "no capped attention"),
        (
            hf.PhimoeConfig(**checkpoints.TEXT, sliding_window=8, num_local_experts=2),
            "cannot reproduce",
        ),
        (hf.BloomConfig(vocab_size=320, n_layer=1, n_head=2), "cannot reproduce the scores"),
    ],
)
def test_attention_that_the_torch_backend_lacks_is_refused_at_load(tmp_path, config, cause):
    hf.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    checkpoints.mistral()[2].save_pretrained(tmp_path)
    with Decoder(str(tmp_path), "torch", "float32") as decoder, pytest.raises(Refusal, match=cause):
        decode(decoder, prompt="Hello")


def test_both_forms_of_internvl_get_the_same_prompt(tiny):
    forms = ("internvl", "internvl_chat", "internvl_chat_without_video_token")
    first, *others = (prompt_for(family_of(tiny(form)), [IMAGE, VIDEO]) for form in forms)
    for prompt in others:
        assert prompt.token_ids == first.token_ids
        assert prompt.tensors()["pixel_values"].equal(first.tensors()["pixel_values"])


def test_small_frames_that_fit_are_not_thinned(ask):
    result = ask("qwen3_vl", VIDEO, frames=40)
    assert (result.media[0].frames, result.warnings[:-1]) == (40, [])


def test_options_that_a_chat_model_cannot_follow_are_named(ask, talkie):
    warnings = " ".join(ask("qwen2_5_omni", talkie, start=1, end=2, task="translate").warnings)
    assert "the frames span all of talkie.mkv" in warnings
    assert "task is for Whisper" in warnings


def test_a_tokenizer_file_that_truncates_and_pads_does_neither(tiny, tmp_path):
    folder = shutil.copytree(tiny("mistral"), tmp_path / "model")
    tokenizer = Tokenizer.from_file(path := str(folder / "tokenizer.json"))
    tokenizer.enable_truncation(64)
    tokenizer.enable_padding(length=64)
    tokenizer.save(path)
    (folder / "tekken.json").write_text("{}")  # as Mistral's repositories have
    plain, odd = family_of(tiny("mistral")), family_of(str(folder))
    for text in ("Hi", "word " * 100):
        assert prompt_for(odd, [], prompt=text) == prompt_for(plain, [], prompt=text)
        assert odd.vocabulary.encode(text) == plain.vocabulary.encode(text)


def test_narrow_pixels_are_made_square(ask, tmp_path):
    with av.open(path := tmp_path / "dvd.mp4", "w") as container:
        stream = container.add_stream("libx264", 25)
        stream.cctx.width, stream.cctx.height = 720, 576
        stream.cctx.sample_aspect_ratio = Fraction(64, 45)
        container.mux(stream.encode(av.VideoFrame(720, 576, "yuv420p")) + stream.encode())
    video = ask("qwen3_vl", path).media[0]
    assert video.width / video.height == pytest.approx(16 / 9, abs=0.01)
