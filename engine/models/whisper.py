"""Whisper: speech to text, in windows of 30 seconds."""

import math
from collections.abc import Sequence

import regex
from transformers import AutoProcessor
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from engine.errors import Refusal
from engine.media.audio import Samples, read_audio
from engine.media.upload import Upload
from engine.models.base import Family, Job, Search
from engine.models.checkpoint import Checkpoint
from engine.models.prompt import Prompt, Spectrogram
from engine.models.spec import search_spec
from engine.models.transcription import Impression, Plan, Transcription
from engine.models.vocabulary import Vocabulary
from engine.options import Options
from engine.search.spec import Rules, SearchSpec

NO_SPEECH_PROBABILITY = 0.6
_SPOKEN_SHARE = 0.9

_WHOLE_ANSWER = ("choices", "regex", "json_schema")  # options that cannot span segments
_STEERING = (
    *_WHOLE_ANSWER,
    *("prefix", "hotwords", "banned_words", "stop", "min_tokens", "no_repeat_ngram_size"),
)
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
        # Timestamp tokens follow the special ones, but are not marked as special.
        size = self.vocabulary.size
        silent = frozenset(range(min(self.rules.stop_tokens), size))
        self.vocabulary = _SegmentVocabulary(self.vocabulary.tokenizer, size, silent)

    def prepare(self, uploads: Sequence[Upload], options: Options) -> Job:
        (upload,) = uploads
        plan = self._plan(options)
        recording = read_audio(upload, self.extractor.sampling_rate, options.start, options.end)
        whole = _first_set(options, _WHOLE_ANSWER)
        if whole and len(recording.samples) > self.extractor.n_samples:
            raise Refusal(
                f"{whole} takes at most {self.extractor.chunk_length} s of audio, but got "
                f"{recording.seconds:.1f} s of {upload.name}; choose a stretch with start and end."
            )
        warnings = list(recording.warnings)
        if upload.modality == "video":
            warnings.append(f"{upload.name} is a video; the model heard it and did not see it.")
        if options.prompt.strip():
            warnings.append("Whisper takes no prompt, so the prompt had no effect.")
        if plan.task == "translate" and self.is_pruned:
            warnings.append(
                f"{self.model_id} was not trained to translate, so it may not write English."
            )
        return Job(Transcription(self, upload, recording, plan, warnings).run)

    def prompt_tokens(self, language: str, task: str = "transcribe") -> list[int]:
        generation = self.generation
        middle = [self.languages[language], generation.task_to_id[task]] if self.languages else []
        return [generation.decoder_start_token_id, *middle, generation.no_timestamps_token_id]

    def spectrogram(self, samples: Samples) -> Spectrogram:
        rate = self.extractor.sampling_rate
        inputs = self.extractor(samples, sampling_rate=rate, return_tensors="pt")
        return Spectrogram(inputs["input_features"][0])

    async def listen(self, search: Search, audio: Spectrogram) -> Impression:
        """A one-token search for what follows the start token: a language, or `no speech`."""
        codes = {token: code for code, token in self.languages.items()}
        allowed = frozenset({*codes, self.no_speech_token})
        prompt = Prompt([self.generation.decoder_start_token_id], audio)
        tree = await search(prompt, SearchSpec((len(allowed),), 1, Rules(allowed=allowed)), None)
        best = {beam.token_ids[0]: math.exp(beam.logprob) for beam in tree.beams()}
        no_speech = best.pop(self.no_speech_token, 0)
        chances = {codes[token]: chance for token, chance in best.items()} or {"en": 1.0}
        language, chance = next(iter(chances.items()))
        share = chance / sum(chances.values())  # turbo gives half to tokens that are neither
        speech = no_speech <= NO_SPEECH_PROBABILITY
        if self.is_pruned:  # it never says that nobody spoke, but it hears no language in noise
            speech = speech and share >= _SPOKEN_SHARE
        return Impression(language, chance, share, speech)

    def _plan(self, options: Options) -> Plan:
        def spec(options: Options) -> SearchSpec:
            return search_spec(self, options, len(self.prompt_tokens("en")), self.context_length)

        task = options.task or "transcribe"
        if task == "translate" and not self.languages:
            raise Refusal(f"{self.model_id} knows only English, so it cannot translate.")
        language, opening = self._language_code(options.language), spec(options)
        rest = spec(options.model_copy(update={"prefix": ""})) if options.prefix else opening
        steered = _first_set(options, _STEERING)
        unsteered = spec(Options(widths=(1,), early_stopping=True)) if steered else None
        return Plan(task, language, opening, rest, unsteered)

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
