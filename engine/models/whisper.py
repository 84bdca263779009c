"""Whisper: speech to text, in windows of 30 seconds."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from engine.errors import Refusal
from engine.media.audio import Recording, read_audio
from engine.media.speech import is_silent, is_steady, split_at_pauses
from engine.media.upload import Upload
from engine.models.base import Answer, Family, Found, Job, Part, Search
from engine.models.prompt import Prompt, Spectrogram
from engine.models.spec import search_spec
from engine.options import Options
from engine.received import AudioInfo, Span
from engine.search.join import best_sequences, join
from engine.search.spec import Rules, SearchSpec
from engine.threads import off_loop

# Whisper invents words for noise. A transcript is suspect when the model both doubts it (mean
# log-probability) and, asked directly, finds it likely that nobody spoke. A single short word can
# be suspect too, so only that of a steady sound is discarded.
DOUBTFUL_LOGPROB = -0.5
NO_SPEECH_PROBABILITY = 0.6

_SEGMENTS_AT_ONCE = 8  # so that one long file does not fill the queue ahead of other requests


class Whisper(Family):
    takes = "one recording"
    sees = False

    def __init__(self, model_id: str) -> None:
        super().__init__(model_id)
        self.context_length = self.config.max_target_positions
        self.limits = {"audio": 1}
        self.extractor = self.processor.feature_extractor
        if not hasattr(self.generation, "no_timestamps_token_id"):
            raise ValueError(
                "its generation_config.json lacks Whisper's token ids; copy its base model's"
            )
        tokens = getattr(self.generation, "lang_to_id", {})  # English-only models have none
        self.languages: dict[str, int] = {name.strip("<|>"): id_ for name, id_ in tokens.items()}
        self.no_speech_token: int = self.generation.no_timestamps_token_id - 1
        # Timestamp tokens follow the special ones, but are not marked as special.
        self.vocabulary.silent = frozenset(range(min(self.rules.stop_tokens), self.vocabulary.size))

    @classmethod
    def objection(cls, uploads: Sequence[Upload]) -> str | None:
        if len(uploads) != 1:
            return f"the request has {len(uploads) or 'no'} files"
        return None if uploads[0].has_sound else f"{uploads[0].name} has no sound track"

    def prepare(self, uploads: Sequence[Upload], options: Options) -> Job:
        (upload,) = uploads
        language = self._language_code(options.language)
        spec = search_spec(self, options, len(self.prompt_tokens("en")), self.context_length)
        recording = read_audio(upload, self.extractor.sampling_rate)
        warnings = list(recording.warnings)
        if upload.modality == "video":
            warnings.append(f"{upload.name} is a video; the model heard it and did not see it.")
        if options.prompt.strip():
            warnings.append("Whisper takes no prompt, so the prompt had no effect.")
        return Job(_Transcription(self, upload.name, recording, spec, language, warnings).run)

    def prompt_tokens(self, language: str) -> list[int]:
        generation = self.generation
        task = (
            [self.languages[language], generation.task_to_id["transcribe"]]
            if self.languages
            else []
        )
        return [generation.decoder_start_token_id, *task, generation.no_timestamps_token_id]

    def spectrogram(self, recording: Recording, stretch: slice) -> Spectrogram:
        inputs = self.extractor(
            recording.samples[stretch], sampling_rate=recording.rate, return_tensors="pt"
        )
        return Spectrogram(inputs["input_features"][0])

    async def listen(self, search: Search, audio: Spectrogram) -> "_Impression":
        """A one-token search for what follows the start token: a language, or `no speech`."""
        codes = {token: code for code, token in self.languages.items()}
        rules = Rules(allowed=frozenset({*codes, self.no_speech_token}))
        prompt = Prompt([self.generation.decoder_start_token_id], audio)
        tree = await search(prompt, SearchSpec((2,), max_tokens=1, rules=rules), None)
        best = {beam.token_ids[0]: math.exp(beam.logprob) for beam in tree.beams()}
        speech = best.pop(self.no_speech_token, 0) <= NO_SPEECH_PROBABILITY
        return _Impression(next((codes[token] for token in best), "en"), speech)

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


class _Impression(NamedTuple):
    language: str
    speech: bool


@dataclass
class _Transcription:
    """One recording's searches: one for each segment, then the best ways through them."""

    whisper: Whisper
    name: str
    recording: Recording
    spec: SearchSpec
    language: str | None
    warnings: list[str]

    def __post_init__(self) -> None:
        samples, rate = self.recording.samples, self.recording.rate
        self.stretches = split_at_pauses(samples, rate, self.whisper.extractor.n_samples)
        self.audible = [i for i, s in enumerate(self.stretches) if not is_silent(samples[s], rate)]
        self.impressions: dict[int, _Impression] = {}
        self.heard: dict[int, Found] = {}
        self.suspect: set[int] = set()

    async def run(self, search: Search) -> Answer:
        pending = iter(self.audible)
        detected = None if self.language else await self._detect_language(search)

        async def work() -> None:
            for index in pending:
                reused = detected[1] if detected and detected[0] == index else None
                await self._transcribe(search, index, reused or await self._spectrogram(index))

        workers = [asyncio.create_task(work()) for _ in self.audible[:_SEGMENTS_AT_ONCE]]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
        return await off_loop(self._answer)

    async def _detect_language(self, search: Search) -> tuple[int, Spectrogram] | None:
        """From the first segment with speech. Returns it, so that its encoding is reused."""
        last = None
        for index in self.audible:
            last = index, await self._spectrogram(index)
            self.impressions[index] = await self.whisper.listen(search, last[1])
            self.language, speech = self.impressions[index]
            if speech:
                break
        return last

    async def _transcribe(self, search: Search, index: int, audio: Spectrogram) -> None:
        assert self.language is not None
        prompt = Prompt(self.whisper.prompt_tokens(self.language), audio)
        tree = await search(prompt, self.spec, index)
        found = Found.in_tree(tree)
        greedy = found.greedy
        if greedy.logprob / len(greedy.token_ids) < DOUBTFUL_LOGPROB:
            impression = self.impressions.get(index) or await self.whisper.listen(search, audio)
            if not impression.speech:
                stretch, rate = self.stretches[index], self.recording.rate
                if is_steady(self.recording.samples[stretch], rate):
                    return
                self.suspect.add(index)
        self.heard[index] = found

    async def _spectrogram(self, index: int) -> Spectrogram:
        stretch = self.stretches[index]
        return await off_loop(self.whisper.spectrogram, self.recording, stretch)

    def _answer(self) -> Answer:
        rate, spec = self.recording.rate, self.spec
        segments = [
            Span(start=s.start / rate, end=s.stop / rate, speech=index in self.heard)
            for index, s in enumerate(self.stretches)
        ]
        heard = [self.heard[index] for index in sorted(self.heard)]
        greedy = join([part.greedy for part in heard], spec)
        if heard and len(segments) == 1:
            beams = heard[0].beams
            greedy_wins = greedy.score > beams[0].score
        else:
            sequences = best_sequences([part.beams for part in heard], spec.beams_kept)
            beams = [join(parts, spec) for parts in sequences]
            greedy_wins = greedy.logprob > beams[0].logprob

        warnings = list(self.warnings)
        if not heard:
            warnings.append(f"No speech was found in {self.name}.")
        elif quiet := [segment for segment in segments if not segment.speech]:
            warnings.append(f"No speech was found in {self.name} at {_spans(quiet)}.")
        if suspect := [segments[index] for index in sorted(self.suspect)]:
            warnings.append(
                f"{self.name} may hold no speech at {_spans(suspect)}, so words may be invented."
            )
        info = AudioInfo(
            name=self.name,
            seconds=round(self.recording.seconds, 3),
            language=self.language if heard else None,
            segments=segments,
        )
        prompt = None
        if self.audible and self.language:
            tokens = self.whisper.prompt_tokens(self.language)
            prompt = self.whisper.prompt_info(tokens, frozenset())
        parts = [
            Part(i, segments[i].start, segments[i].end, self.heard[i]) for i in sorted(self.heard)
        ]
        found = Found(beams, greedy, greedy_wins)
        return Answer(found, [info], prompt, warnings, parts if len(segments) > 1 else ())


def _spans(segments: Sequence[Span]) -> str:
    return ", ".join(f"{segment.start:.0f}-{segment.end:.0f} s" for segment in segments)
