"""SmolVLM: images, video as timestamped frames, and plain text."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from itertools import islice

import torch
from num2words import num2words
from PIL import Image, ImageOps
from torchvision.transforms.functional import to_pil_image
from transformers.models.smolvlm import processing_smolvlm as layout

from engine.errors import Refusal
from engine.media.image import read_image
from engine.media.upload import Upload
from engine.media.video import DEFAULT_FRAMES, Clip, read_video
from engine.models.base import Answer, Family, Found, Job, Search
from engine.models.prompt import Prompt, Tiles
from engine.models.spec import search_spec
from engine.options import Options
from engine.received import ImageInfo, MediaInfo, VideoInfo

DEFAULT_MAX_TOKENS = 64

_TILE_MARKERS = 3  # tokens around a tile's embeddings
_MEDIA, _QUESTION = "\0media\0", "\0question\0"  # hold their places in the chat template


class SmolVLM(Family):
    takes = "images, video and text"
    sees = True

    def __init__(self, model_id: str) -> None:
        super().__init__(model_id)
        self.context_length = self.config.text_config.max_position_embeddings
        self.tile_size: int = self.processor.image_processor.max_image_size["longest_edge"]
        self.tile_tokens: int = self.processor.image_seq_len
        # A video's frames count as images.
        self.limits = {"image": self.context_length // (self.tile_tokens + _TILE_MARKERS)}

    @classmethod
    def objection(cls, uploads: Sequence[Upload]) -> str | None:
        sound = next((upload for upload in uploads if upload.modality == "audio"), None)
        return f"{sound.name} is audio with no video track" if sound else None

    def prepare(self, uploads: Sequence[Upload], options: Options) -> Job:
        question = options.prompt if options.prompt.strip() else _default_question(uploads)
        self._check_count(uploads, options)
        pixels: list[torch.Tensor] = []
        media: list[MediaInfo] = []
        markup, warnings, thumbnails = "", [], []
        for upload in uploads:
            if upload.modality == "image":
                picture = read_image(upload)
                tiles, text = self._tile(picture.image, split=options.detail == "high")
                pixels.append(tiles)
                thumbnails.append([ImageOps.contain(picture.image, (320, 320))])
                markup += text
                warnings += picture.warnings
                media.append(self._image_info(upload, picture.size, len(tiles)))
            else:
                clip = read_video(upload, options.frames, partial(self._tile, split=False))
                pixels += [tiles for tiles, _ in clip.frames]
                thumbnails.append([to_pil_image(t[0] / 2 + 0.5) for t, _ in clip.frames])
                markup += _video_markup(clip, [text for _, text in clip.frames])
                warnings += clip.warnings
                if upload.has_sound:
                    warnings.append(f"{upload.name} has sound, which this model does not hear.")
                media.append(self._video_info(upload, clip))
            if sum(map(len, pixels)) > self.limits["image"]:
                raise Refusal(
                    f"The media comes to more than {self.limits['image']} tiles, which is all "
                    f"that {self.model_id} holds; use fewer files or detail low."
                )

        prompt = self._prompt(markup, pixels, question, uploads)
        spec = search_spec(self, options, len(prompt.token_ids), DEFAULT_MAX_TOKENS)

        async def run(search: Search) -> Answer:
            info = self.prompt_info(prompt.token_ids, frozenset([self.config.image_token_id]))
            return Answer(Found.in_tree(await search(prompt, spec, 0)), media, info, warnings)

        return Job(run, thumbnails)

    def _check_count(self, uploads: Sequence[Upload], options: Options) -> None:
        frames = options.frames or DEFAULT_FRAMES[0]
        count = sum(frames if upload.modality == "video" else 1 for upload in uploads)
        if count > self.limits["image"]:
            raise Refusal(
                f"The request has {count:,} images and video frames, "
                f"but {self.model_id} takes at most {self.limits['image']}."
            )

    def _tile(self, image: Image.Image, split: bool) -> tuple[torch.Tensor, str]:
        """An image's tiles, and the text that stands for them in the prompt."""
        inputs = self.processor.image_processor(
            [[image]],
            do_image_splitting=split,
            do_pad=False,
            return_row_col_info=True,
            return_tensors="pt",
        )
        return inputs["pixel_values"][0], self.processor.replace_image_token(inputs, 0)

    def _prompt(
        self, markup: str, pixels: list[torch.Tensor], question: str, uploads: Sequence[Upload]
    ) -> Prompt:
        # The template puts a space before text and a video's introduction, but not before an image.
        opens_with_image = bool(uploads) and uploads[0].modality == "image"
        content = [{"type": "image"} if opens_with_image else {"type": "text", "text": _MEDIA}]
        turn = {"role": "user", "content": [*content, {"type": "text", "text": _QUESTION}]}
        template = self.processor.tokenizer.apply_chat_template(
            [turn],
            chat_template=self.processor.chat_template,
            add_generation_prompt=True,
            tokenize=False,
        )
        before, after = template.replace(self.processor.image_token, _MEDIA).split(_QUESTION)
        before = before.replace(_MEDIA, markup)

        # Special tokens end in `>`. What follows the last is tokenised with the question, as
        # the processor would do, except that nothing in the question can become a special token.
        head, bracket, tail = before.rpartition(">")
        tokenizer = self.processor.tokenizer.backend_tokenizer
        token_ids = [
            *tokenizer.encode(head + bracket, add_special_tokens=False).ids,
            *self.vocabulary.encode(tail + question),
            *tokenizer.encode(after, add_special_tokens=False).ids,
        ]
        image_token = self.config.image_token_id
        places = (place for place, token in enumerate(token_ids) if token == image_token)
        images = (Tiles(p, list(islice(places, len(p) * self.tile_tokens))) for p in pixels)
        return Prompt(token_ids, images=tuple(images))

    def _image_info(self, upload: Upload, size: tuple[int, int], tiles: int) -> ImageInfo:
        width, height = size
        return ImageInfo(
            name=upload.name,
            width=width,
            height=height,
            tiles=tiles,
            grid=(1, 1),
            tile_size=(self.tile_size, self.tile_size),
        )

    def _video_info(self, upload: Upload, clip: Clip) -> VideoInfo:
        return VideoInfo(
            name=upload.name,
            width=clip.size[0],
            height=clip.size[1],
            seconds=round(clip.seconds, 3),
            frames=len(clip.frames),
            frame_times=clip.times,
            frame_size=(self.tile_size, self.tile_size),
            has_sound=upload.has_sound,
        )


def _default_question(uploads: Sequence[Upload]) -> str:
    subject = f"this {uploads[0].modality}" if len(uploads) == 1 else "what you see"
    return f"Describe {subject} in one sentence."


def _video_markup(clip: Clip, frames: Sequence[str]) -> str:
    """The wording that the model was trained on."""
    duration = timedelta(seconds=int(clip.seconds))
    text = layout.DEFAULT_VIDEO_INTRO.format(
        frame_count=num2words(len(frames)), video_duration=duration
    )
    for time, frame in zip(clip.times, frames, strict=True):
        minutes, seconds = divmod(int(time), 60)
        text += layout.FRAME_TIMESTAMP_MESSAGE.format(timestamp=f"{minutes:02}:{seconds:02}")
        text += frame
    return text + layout.DEFAULT_MEDIA_OUTTRO
