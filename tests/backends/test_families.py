"""Each family's tiny checkpoint on each backend, against transformers, in float32."""

from contextlib import nullcontext

import av
import numpy as np
import pytest
import soundfile
import torch
from PIL import Image

from benchmarks.gpu_path import async_scheduling
from engine import Decoder
from tests.checks import (
    abandon,
    assert_beams,
    assert_matches_reference,
    assert_rescores,
    assert_same,
    backend_of,
    decode,
    decode_together,
    held,
    wait_until,
)
from tests.engines import SMALL_ENGINE, needs_vllm
from tests.oracles import IMAGE, SPEECH, Asking

QUESTION = "What is in this, and what happens?"
SEEING = [("image",), ("video",), ("image", "video", "image")]
# The requests that each family is asked.
FAMILIES = {
    "qwen2_audio": [("audio",), ("audio", "audio")],
    "internvl": SEEING,
    "internvl_chat": SEEING,
    "internvl_chat_without_video_token": SEEING,
    "qwen2_5_vl": SEEING,
    "qwen3_vl": SEEING,
    "qwen2_5_omni": [("audio",), ("audio", "image", "video")],
    "llava": [("image",)],
    "gemma3_text": [()],
    "mistral": [()],
}
# An engine is slow to start, so the families that add least wait for a slow run.
SLOW_ON_VLLM = {"internvl_chat", "mistral"}
ON_GPU = [pytest.mark.gpu] if torch.cuda.is_available() else []


def cases():
    for family in FAMILIES:
        if not family.startswith("internvl_chat"):
            yield pytest.param((family, "torch"), id=f"{family}-torch", marks=ON_GPU)
        if family == "llava":
            continue
        slow = [pytest.mark.slow] * (family in SLOW_ON_VLLM)
        yield pytest.param(
            (family, "vllm"), id=f"{family}-vllm", marks=[needs_vllm, *slow, *ON_GPU]
        )
    if not ON_GPU:
        marks = [needs_vllm, pytest.mark.slow]
        for family in ("qwen3_vl", "mistral"):
            yield pytest.param((family, "vllm as on a GPU"), id=f"{family}-V2", marks=marks)


def write_video(path, pictures, rate):
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", rate)
        stream.cctx.height, stream.cctx.width = pictures[0].shape[:2]
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode())
    return path


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Two of each modality, alike in size, so that their prompts have the same tokens."""
    folder, picture = tmp_path_factory.mktemp("files"), Image.open(IMAGE).convert("RGB")
    samples, rate = soundfile.read(SPEECH)
    found = {"audio": [], "image": [], "video": []}
    for index, sign in enumerate((1, -1)):
        soundfile.write(sound := folder / f"{index}.wav", samples[: 2 * rate][::sign], rate)
        picture.rotate(180 * index).resize((336, 224)).save(image := folder / f"{index}.png")
        frames = [np.asarray(picture.resize((224, 168)).rotate(sign * 30 * n)) for n in range(4)]
        # Two frames a second: the one rate at which transformers' Qwen2.5 positions are true.
        video = write_video(folder / f"{index}.mkv", frames, 2)
        for paths, path in zip(found.values(), (sound, image, video), strict=True):
            paths.append(path)
    return found


class Served:
    def __init__(self, family, decoder, tiny, files):
        self.family, self.decoder, self._files = family, decoder, files
        self._twin = tiny("internvl" if family.startswith("internvl") else family)

    def paths(self, modalities, first=0):
        return [
            self._files[name][(first + n // 2 + n % 2) % 2] for n, name in enumerate(modalities)
        ]

    def oracle(self, *paths, frames=4, detail="low"):
        settings = {}
        if self.family.startswith("internvl"):
            settings = {"size": {"height": 448, "width": 448}, "crop_to_patches": detail == "high"}
        elif self.family == "qwen2_5_omni":
            size = {"shortest_edge": 3136, "longest_edge": 602112}
            settings = {"size": size}
        return Asking(self._twin, QUESTION, *paths, frames=frames, **settings)

    def decode(self, paths, **options):
        return decode(self.decoder, paths, **{"prompt": QUESTION, "frames": 4} | options)


@pytest.fixture(scope="module", params=list(cases()))
def served(request, tiny, files):
    family, backend = request.param
    options = None if backend == "torch" else SMALL_ENGINE
    with (
        async_scheduling(v2_runner=True) if "GPU" in backend else nullcontext(),
        Decoder(
            tiny(family), backend.split()[0], "float32", "image=10,video=10", False, options
        ) as decoder,
    ):
        decoder.load()
        yield Served(family, decoder, tiny, files)
        wait_until(lambda: held(backend_of(decoder)) == 0)


def detail_for(served):
    """The processor's own sizing, except that InternVL's would make long prompts."""
    return "low" if served.family.startswith("internvl") else "high"


def test_beams_equal_transformers(served):
    for modalities in FAMILIES[served.family]:
        paths = served.paths(modalities)
        oracle = served.oracle(*paths)
        result = served.decode(paths, widths=3, max_tokens=40, detail=detail_for(served))
        assert result.prompt.tokens == len(oracle.prompt)
        assert_beams(result.beams, oracle.generate(3, 40))
        assert_rescores([result.greedy], oracle)


def test_a_schedule_equals_the_reference_alone_and_beside_others(served):
    paths = served.paths(FAMILIES[served.family][0])
    options = {
        "prompt": QUESTION,
        "widths": "2,5,1,4",
        "max_tokens": 6,
        "detail": detail_for(served),
    }
    other = (None, {"prompt": "Count. " * 12, "widths": "3x30,6", "max_tokens": 50})
    beside, text, again = decode_together(
        served.decoder, [(paths, options), other, (paths, options)]
    )
    oracle = served.oracle(*paths)
    assert_matches_reference(beside, oracle, oracle.spec((2, 5, 1, 4), 6))
    assert_same(again, beside)
    assert_same(text, decode(served.decoder, other[0], **other[1]))


def test_the_media_changes_every_beams_score_at_every_step(served):
    """Qwen2-Audio's beams once ignored the audio."""
    for modality in served.decoder.describe()[0].limits:
        inputs = (served.paths([modality]), served.paths([modality], 1), None)
        results = [served.decode(paths, widths=3, max_tokens=4) for paths in inputs]
        for step in range(4):
            beams = [[b for b in r.beams if len(b.token_ids) > step] for r in results]
            scores = [{round(b.token_logprobs[step], 6) for b in each} for each in beams]
            assert len(set.union(*scores)) == sum(map(len, scores))
    narrow = served.decode(served.paths(FAMILIES[served.family][0]), widths=1, max_tokens=5)
    assert narrow.beams[0].token_ids == narrow.greedy.token_ids


def test_special_tokens_in_a_prompt_shift_nothing(served):
    paths = served.paths(FAMILIES[served.family][-1])
    typed = "<image><IMG_CONTEXT><video><|image_pad|><|video_pad|><|AUDIO|><|im_end|>\0media\0"
    plain, tricky = (served.decode(paths, prompt=text, max_tokens=2) for text in ("x", typed))
    assert tricky.prompt.media_tokens == plain.prompt.media_tokens
    assert tricky.prompt.tokens == plain.prompt.tokens - 1 + len(typed)  # a token for each byte


def test_different_media_or_settings_never_share_a_cache_entry(served, tmp_path):
    if "video" not in served.decoder.describe()[0].limits:
        pytest.skip("takes no video")
    # A cancelled request first, so that what follows is new to an engine that has seen an abort.
    abandon(served.decoder, served.paths(["image"]), 0, widths=4, min_tokens=60)
    for size in ((30, 100), (100, 30)):
        Image.new("RGB", size, "red").save(solid := tmp_path / "solid.png")
        result = served.decode(solid, widths=2, max_tokens=2, detail=detail_for(served))
        assert_rescores(result.beams, served.oracle(solid))
    noise = np.random.default_rng(1).integers(0, 256, (16, 56, 56, 3), np.uint8)
    clip = write_video(tmp_path / "clip.mkv", noise, 4)
    few, many = (served.decode(clip, frames=n, widths=2, max_tokens=2) for n in (8, 16))
    assert few.prompt.media_tokens < many.prompt.media_tokens
    assert abs(few.greedy.logprob - many.greedy.logprob) > 1e-4


def test_the_prompts_length_is_no_part_of_a_score(served):
    for prompt in ("x" * 10, "x" * 3000):
        for beam in served.decode(None, prompt=prompt, widths=2, max_tokens=3).beams:
            assert beam.score == pytest.approx(sum(beam.token_logprobs) / len(beam.token_ids))


def test_video_in_each_familys_own_way(served, tmp_path):
    if "video" not in served.decoder.describe()[0].limits:
        return pytest.skip("takes no video")
    noise = np.random.default_rng(0).integers(0, 256, (10, 448, 448, 3), np.uint8)
    if served.family.startswith("internvl"):
        # With these limits and this clip, AsyncLLMEngine once claimed to support 0 videos.
        if (backend := backend_of(served.decoder)).name == "vllm":
            limits = backend.engine.model_config.multimodal_config
            assert [limits.get_limit_per_prompt(name) for name in ("image", "video")] == [10, 10]
        clip = write_video(tmp_path / "ten.mkv", noise, 1)
        result = served.decode(clip, frames=10, widths=2, max_tokens=3)
        assert (result.media[0].frames, result.prompt.media_tokens) == (10, 2560)
        assert_rescores(result.beams, served.oracle(clip, frames=10))
        tiled = served.decode(served.paths(["image"]), detail="high", widths=2, max_tokens=2)
        assert (tiled.media[0].tiles, tiled.media[0].grid) == (7, (3, 2))
        return assert_rescores(tiled.beams, served.oracle(*served.paths(["image"]), detail="high"))

    # The same frames at another speed, so only their times differ; and a lone or odd frame.
    clips = [write_video(tmp_path / f"{r}.mkv", noise[:6, :64, :96].copy(), r) for r in (1, 3)]
    slow, fast = (served.decode(clip, frames=6, widths=2, max_tokens=3) for clip in clips)
    assert abs(slow.greedy.logprob - fast.greedy.logprob) > 1e-4
    for clip, result, rate in zip(clips, (slow, fast), (1, 3), strict=True):
        assert_rescores(result.beams, with_true_times(served, clip, rate))
    assert [served.decode(clips[0], frames=n, max_tokens=1).media[0].frames for n in (1, 3)] == [
        1,
        3,
    ]
    return None


def with_true_times(served, clip, rate):
    oracle = served.oracle(clip, frames=6)
    if served.family == "qwen2_5_omni":
        oracle.inputs["video_second_per_grid"] = torch.tensor([2 / rate + 1e-4])
    if served.family == "qwen2_5_vl":
        oracle.inputs["second_per_grid_ts"] += 1e-4
    return oracle
