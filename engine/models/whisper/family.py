"""A Whisper checkpoint's tokens and rules, and what it makes of a request."""

from collections.abc import Sequence
from itertools import product

import regex
from transformers import AutoProcessor
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from engine.errors import Refusal
from engine.media.audio import Samples, read_audio
from engine.media.upload import Upload
from engine.models.base import Answer, Attend, Family, Interval, Job, Search
from engine.models.checkpoint import Checkpoint
from engine.models.prompt import Spectrogram
from engine.models.spec import search_spec
from engine.models.vocabulary import Vocabulary
from engine.models.whisper.answer import answer
from engine.models.whisper.plan import Plan
from engine.models.whisper.transcription import Transcription
from engine.options import Options
from engine.search.spec import SearchSpec
from engine.threads import off_loop

_WHOLE_ANSWER = ("choices", "regex", "json_schema")  # options that cannot span segments
# Chinese and Japanese put no space between sentences, and nothing puts one before a comma.
_JOINS_ON = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\u3001-\u303f\uff01-\uff65]|[,;:!?]")


class Whisper(Family):
    def __init__(self, checkpoint: Checkpoint) -> None:
        processor = AutoProcessor.from_pretrained(checkpoint.folder, trust_remote_code=False)
        super().__init__(checkpoint, processor.tokenizer)
        self.extractor = processor.feature_extractor
        self.encoder_length = self.config.max_source_positions
        # Turbo and the distilled models were retrained only to transcribe speech.
        self.is_pruned: bool = self.config.decoder_layers < self.config.encoder_layers
        if not hasattr(self.generation, "no_timestamps_token_id"):
            raise ValueError(
                "its generation_config.json lacks Whisper's token ids; copy its base model's"
            )
        tokens = getattr(self.generation, "lang_to_id", {})  # English-only models have none
        self.languages: dict[str, int] = {name.strip("<|>"): id_ for name, id_ in tokens.items()}
        self.no_speech_token: int = self.generation.no_timestamps_token_id - 1
        layers, heads = self.config.decoder_layers, self.config.decoder_attention_heads
        listed = getattr(self.generation, "alignment_heads", None) or ()
        valid = [(layer, head) for layer, head in listed if layer < layers and head < heads]
        # Without a list, the upper layers give times, but too roughly to tell what was left out.
        self.aligns_well = bool(valid) and len(valid) == len(listed)
        upper = product(range(layers // 2, layers), range(heads))
        self.alignment_heads = tuple(valid if self.aligns_well else upper)
        # Timestamp tokens follow the special ones, but are not marked as special.
        size = self.vocabulary.size
        silent = frozenset(range(min(self.rules.stop_tokens), size))
        self.vocabulary = _SegmentVocabulary(self.vocabulary.tokenizer, size, silent)

    def prepare(self, uploads: Sequence[Upload], options: Options) -> Job:
        (upload,) = uploads
        context, warnings = self._context(options.prompt)
        plan = self._plan(options, context)
        recording = read_audio(upload, self.extractor.sampling_rate, options.start, options.end)
        whole = _first_set(options, _WHOLE_ANSWER)
        if whole and len(recording.samples) > self.extractor.n_samples:
            raise Refusal(
                f"{whole} takes at most {self.extractor.chunk_length} s of audio, but got "
                f"{recording.seconds:.1f} s of {upload.name}; choose a stretch with start and end."
            )
        warnings += recording.warnings
        if upload.modality == "video":
            warnings.append(f"{upload.name} is a video; the model heard it and did not see it.")
        if plan.task == "translate" and self.is_pruned:
            warnings.append(
                f"{self.model_id} was not trained to translate, so it may not write English."
            )
        transcription = Transcription(self, recording, plan)

        async def run(search: Search, attend: Attend) -> Answer:
            await transcription.run(search, attend)
            return await off_loop(answer, transcription, upload, warnings)

        return Job(run)

    def prompt_tokens(
        self, language: str, task: str = "transcribe", context: Sequence[int] = ()
    ) -> list[int]:
        generation = self.generation
        earlier = [self.no_speech_token - 1, *context] if context else []  # <|startofprev|>
        middle = [self.languages[language], generation.task_to_id[task]] if self.languages else []
        start, end = generation.decoder_start_token_id, generation.no_timestamps_token_id
        return [*earlier, start, *middle, end]

    def spectrogram(self, samples: Samples, span: Interval) -> Spectrogram:
        rate = self.extractor.sampling_rate
        inputs = self.extractor(samples, sampling_rate=rate, return_tensors="pt")
        return Spectrogram(inputs["input_features"][0], span)

    def _context(self, prompt: str) -> tuple[tuple[int, ...], list[str]]:
        """Its tokens, and any warning. Whisper was trained on up to half a context of them."""
        tokens = self.vocabulary.encode(f" {prompt.strip()}") if prompt.strip() else []
        if not self.vocabulary.silent.isdisjoint(tokens):
            raise Refusal(f"The prompt holds one of {self.model_id}'s control tokens.")
        most = self.context_length // 2 - 1
        if len(tokens) <= most:
            return tuple(tokens), []
        cut = f"The prompt has {len(tokens):,} tokens, and Whisper was given its last {most}."
        return tuple(tokens[-most:]), [cut]

    def _plan(self, options: Options, context: tuple[int, ...]) -> Plan:
        def spec(options: Options) -> SearchSpec:
            length = len(self.prompt_tokens("en", context=context))
            return search_spec(self, options, length, self.context_length)

        task = options.task or "transcribe"
        if task == "translate" and not self.languages:
            raise Refusal(f"{self.model_id} knows only English, so it cannot translate.")
        language, opening = self._language_code(options.language), spec(options)
        rest = spec(options.model_copy(update={"prefix": ""})) if options.prefix else opening
        is_one_answer = bool(_first_set(options, _WHOLE_ANSWER))
        checks_gaps = self.aligns_well and not (options.plain or is_one_answer or options.stop)
        may_be_cut = options.max_tokens is not None
        return Plan(task, language, context, opening, rest, is_one_answer, checks_gaps, may_be_cut)

    def _language_code(self, language: str | None) -> str | None:
        """None asks for detection."""
        name = (language or "").strip().lower()
        if name in ("", "auto"):
            return None if self.languages else "en"
        code = TO_LANGUAGE_CODE.get(name, name.replace("_", "-").partition("-")[0])
        if code not in (self.languages or {"en"}):
            known = "a code or name such as en or German" if self.languages else "only English"
            raise Refusal(f"{self.model_id} has no language {language!r:.40}; it takes {known}.")
        return code


def _first_set(options: Options, names: Sequence[str]) -> str | None:
    changed = options.model_dump(include=set(names), exclude_defaults=True)
    return next(iter(changed), None)


class _SegmentVocabulary(Vocabulary):
    """Whisper starts a segment with or without a space, whatever its script.

    Here the script decides, so that segments read as one text when they are put end to end.
    """

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        pieces = super().pieces(tokens)
        for index, piece in enumerate(pieces):
            pieces[index] = start = piece.lstrip()
            if start:
                pieces[index] = start if _JOINS_ON.match(start) else f" {start}"
                break
        return pieces
