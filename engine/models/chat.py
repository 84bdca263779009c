"""Every model that answers a question: about audio, images and video, or with text alone."""

from collections.abc import Sequence
from functools import cache
from itertools import islice
from typing import Any

from transformers import AutoProcessor, AutoTokenizer

from engine.errors import Refusal
from engine.media.upload import Upload
from engine.models import internvl_chat
from engine.models.base import Answer, Attend, Family, Found, Job, Search
from engine.models.checkpoint import Checkpoint
from engine.models.packing import Packed, Packer
from engine.models.prompt import Item, Prompt
from engine.models.spec import search_spec, without_repeats
from engine.models.table import UNLISTED
from engine.models.template import Template
from engine.options import Options
from engine.received import VideoInfo

DEFAULT_MAX_TOKENS = 64


class Chat(Family):
    def __init__(self, checkpoint: Checkpoint) -> None:
        processor, traits = _processor(checkpoint), checkpoint.traits
        tokenizer = processor.tokenizer if traits.modalities else processor
        super().__init__(checkpoint, tokenizer)
        found = [getattr(processor, f"{name}_token", None) for name in traits.modalities]
        markers = [str(marker) for marker in found if marker]
        source = processor.chat_template
        if traits.modalities and not (markers and source):
            raise ValueError("its processor has no chat template or no token for its media")
        ids = map(tokenizer.backend_tokenizer.token_to_id, markers)
        self._media_ids = frozenset(id_ for id_ in ids if id_ is not None)
        if traits.times_in_words:  # each frame has these bounds, so the whole video has none
            start, end = processor.vision_start_token, processor.vision_end_token
            markers.append(start + processor.video_token + end)
        self._template = Template(
            tokenizer,
            source["default"] if isinstance(source, dict) else source,
            markers,
            self._media_ids | self.rules.stop_tokens,
        )
        self.leading_space = self._template.leading_space
        self._packer = Packer(processor, traits)
        self._frame_tokens = cache(self._packer.frame_tokens)

    def prepare(self, uploads: Sequence[Upload], options: Options) -> Job:
        question = options.prompt if options.prompt.strip() else self._default_question(uploads)
        packed, prompt = self._fit(uploads, options, question)
        spec = search_spec(self, options, len(prompt.token_ids), DEFAULT_MAX_TOKENS)
        info = self.prompt_info(prompt.token_ids, self._media_ids)
        media = [each.info for each in packed]
        warnings = [warning for each in packed for warning in each.warnings]
        if options.task:
            warnings.append("task is for Whisper and had no effect; ask in the prompt instead.")
        if self.checkpoint.traits is UNLISTED and uploads:
            warnings.append(f"mmbeam has no tests for {self.checkpoint.model_type} models.")

        async def run(search: Search, _: Attend) -> Answer:
            found = Found.in_tree(await search(prompt, spec, 0))
            if found.beams[0].flaw and (stricter := without_repeats(spec)):
                found = Found.in_tree(await search(prompt, stricter, 1), 1)
                warnings.append("Every beam looped, so the search ran again with repeats banned.")
            return Answer(found, media, info, warnings)

        return Job(run, [each.thumbnails for each in packed])

    def _fit(
        self, uploads: Sequence[Upload], options: Options, question: str
    ) -> tuple[list[Packed], Prompt]:
        """Videos share the room that the rest leaves, and only their frames are ever thinned."""
        room = self.context_length - len(self._template.token_ids((), question))
        packed: dict[int, Packed] = {}
        sounds: dict[int, Packed] = {}
        for index, upload in enumerate(uploads):
            role = self.checkpoint.role(upload)
            if role == "image":
                packed[index] = last = self._packer.image(upload, options)
            elif upload.has_sound and self.checkpoint.info.hears:
                last = self._packer.audio(upload, options, max(room, 0))
                (packed if role == "audio" else sounds)[index] = last
                if role != upload.modality:
                    last.warnings.append(f"The model heard {upload.name} and did not see it.")
            else:
                continue
            room -= sum(len(piece.token_ids) for piece in last.pieces)
            if room < 1 and index + 1 < len(uploads):  # before the rest fills memory
                raise Refusal(
                    f"The prompt and the first {index + 1} of {len(uploads)} files come to "
                    f"{self.context_length - room:,} tokens, but {self.model_id} holds at most "
                    f"{self.context_length:,}; use fewer files or detail low."
                )

        videos = [index for index in range(len(uploads)) if index not in packed]
        reserve = options.max_tokens or DEFAULT_MAX_TOKENS
        frame_tokens = self._frame_tokens(options.detail) * len(videos) if videos else 1
        most = max(int((room - reserve) / frame_tokens), 1)

        def attempt() -> tuple[list[Packed], Prompt, int]:
            for index in videos:
                packed[index] = self._video(uploads[index], options, most, sounds.get(index))
            ordered = [packed[index] for index in range(len(uploads))]
            prompt = self._prompt(ordered, question)
            return ordered, prompt, len(prompt.token_ids) + reserve - self.context_length

        ordered, prompt, excess = attempt()
        if any(self._thinned_from(packed[index], options, most) for index in videos):
            frame_tokens = max(room - reserve + excess, 1) / most  # small frames cost less
            if more := max(int(-excess / frame_tokens), 0):
                most += more
                ordered, prompt, excess = attempt()
        while excess > 0 and videos and most > 1:
            most = max(most - 1 - int(excess / frame_tokens), 1)
            ordered, prompt, excess = attempt()
        return ordered, prompt

    def _thinned_from(self, video: Packed, options: Options, most: int) -> int:
        """From how many frames, or 0."""
        assert isinstance(video.info, VideoInfo)
        usual = self.checkpoint.traits.frames
        wanted = options.frames or min(max(round(video.info.seconds), usual[0]), usual[-1])
        return wanted if video.info.frames == most < wanted else 0

    def _video(self, upload: Upload, options: Options, most: int, sound: Packed | None) -> Packed:
        video = self._packer.video(upload, options, most)
        if options.start or options.end:
            video.warnings.append(
                f"start and end apply only to sound, so the frames span all of {upload.name}."
            )
        if wanted := self._thinned_from(video, options, most):
            video.warnings.append(
                f"{upload.name} was thinned from {wanted:,} frames to {most:,}, "
                f"to fit the {self.context_length:,} tokens that the model holds."
            )
        if sound:
            video.pieces += sound.pieces
            video.parts += sound.parts
            video.warnings += sound.warnings
            video.info = video.info.model_copy(update={"sound_heard": True})
        elif upload.has_sound:
            video.warnings.append(f"{upload.name} has sound, which this model does not hear.")
        return video

    def _prompt(self, packed: Sequence[Packed], question: str) -> Prompt:
        token_ids = self._template.token_ids([p for each in packed for p in each.parts], question)
        places = [place for place, token in enumerate(token_ids) if token in self._media_ids]
        pieces = [piece for each in packed for piece in each.pieces]
        counts = [sum(token in self._media_ids for token in piece.token_ids) for piece in pieces]
        if sum(counts) != len(places) or not all(counts):
            raise Refusal("The prompt's tokens do not line up with its media; reword the prompt.")
        remaining = iter(places)
        items = (
            Item(piece.modality, piece.tensors, list(islice(remaining, count)))
            for piece, count in zip(pieces, counts, strict=True)
        )
        return Prompt(token_ids, items=tuple(items))

    def _default_question(self, uploads: Sequence[Upload]) -> str:
        roles = list(map(self.checkpoint.role, uploads))
        senses = "what you see and hear" if "audio" in roles else "what you see"
        if set(roles) == {"audio"}:
            return "Describe what you hear in one sentence."
        return f"Describe {f'this {roles[0]}' if len(roles) == 1 else senses} in one sentence."


def _processor(checkpoint: Checkpoint) -> Any:
    """A text-only model's is its tokenizer."""
    if checkpoint.model_type == "internvl_chat":
        return internvl_chat.processor(checkpoint.folder, checkpoint.config)
    folder, settings = checkpoint.folder, {"trust_remote_code": checkpoint.trusted}
    if checkpoint.traits.modalities:
        return AutoProcessor.from_pretrained(folder, **settings)
    return AutoTokenizer.from_pretrained(folder, mistral_format=False, **settings)
