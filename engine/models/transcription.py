"""One recording's searches with Whisper: one for each segment, then the best ways through them."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from engine.media.audio import Recording
from engine.media.speech import is_silent, is_steady, split_at_pauses
from engine.media.upload import Upload
from engine.models.base import Answer, Found, Part, Search
from engine.models.prompt import Prompt, Spectrogram
from engine.received import AudioInfo, Span
from engine.search.join import best_sequences, join
from engine.search.spec import SearchSpec
from engine.threads import off_loop

if TYPE_CHECKING:
    from engine.models.whisper import Whisper

# Whisper invents words for noise. A transcript is suspect when the model both doubts it (mean
# log-probability) and, asked directly, finds it likely that nobody spoke. A single short word can
# be suspect too, so only that of a steady sound is discarded.
DOUBTFUL_LOGPROB = -0.5
SURE_OF_LANGUAGE = 0.8
STOCK_PHRASE_TOKENS = 5  # a pruned model is confident of its "Thank you." for music

_POLLED = 5  # segments, spread over the recording, that are asked for its language
_SEGMENTS_AT_ONCE = 16  # so that one long file does not fill the queue ahead of other requests


class Impression(NamedTuple):
    """What the model makes of a segment before it writes anything."""

    language: str
    probability: float  # of that language
    share: float  # of all languages' probability
    speech: bool

    @property
    def sure(self) -> bool:
        return self.share >= SURE_OF_LANGUAGE and self.speech


@dataclass(frozen=True)
class Plan:
    task: str
    language: str | None  # None asks for detection
    opening: SearchSpec  # for the first segment with speech
    rest: SearchSpec
    unsteered: SearchSpec | None  # greedy alone, if the options keep the others from being so


class Transcription:
    def __init__(
        self,
        whisper: "Whisper",
        upload: Upload,
        recording: Recording,
        plan: Plan,
        warnings: list[str],
    ) -> None:
        self.whisper, self.upload, self.recording = whisper, upload, recording
        self.plan, self.warnings = plan, warnings
        samples, rate = recording.samples, recording.rate
        self.stretches = split_at_pauses(samples, rate, whisper.extractor.n_samples)
        self.audible = [i for i, s in enumerate(self.stretches) if not is_silent(samples[s], rate)]
        self.steady = {i for i in self.audible if is_steady(samples[self.stretches[i]], rate)}
        self.language, self.multilingual = plan.language, False
        # By segment. A spectrogram is kept while it has searches to come, which share its encoding.
        self.spectrograms: dict[int, Spectrogram] = {}
        self.impressions: dict[int, Impression] = {}
        self.doubts: dict[int, bool] = {}
        self.heard: dict[int, Found] = {}

    async def run(self, search: Search) -> Answer:
        self.search = search
        if self.language is None:
            await self._detect_language()
        pending = list(self.audible)
        while pending and await self._is_noise(pending[0]):
            self.spectrograms.pop(pending.pop(0), None)

        async def transcribe(index: int) -> None:
            await self._transcribe(
                index, self.plan.rest if index > pending[0] else self.plan.opening
            )
            self.spectrograms.pop(index, None)

        await _together(transcribe, pending)
        return await off_loop(self._answer)

    async def _detect_language(self) -> None:
        """By a vote, since a recording may open with music or a word in another language."""
        stride = -(-len(self.audible) // _POLLED)
        for shift in range(stride):
            self.spectrograms.clear()
            await _together(
                self._impression, self.audible[(stride // 2 + shift) % stride :: stride]
            )
            if any(impression.speech for impression in self.impressions.values()):
                break
        polled = [self.impressions[index] for index in sorted(self.impressions)]
        votes: dict[str, float] = defaultdict(float)
        for impression in polled:
            votes[impression.language] += impression.probability
        self.language = max(votes, key=votes.__getitem__, default=None)
        self.multilingual = any(each.sure and each.language != self.language for each in polled)

    def _language_of(self, index: int) -> str:
        assert self.language is not None
        own = self.impressions.get(index)
        return own.language if self.multilingual and own and own.sure else self.language

    async def _transcribe(self, index: int, spec: SearchSpec) -> None:
        if await self._is_noise(index):
            return
        found = Found.in_tree(await self.search(await self._prompt(index), spec, index))
        if not (self._doubtful(found) and await self._doubted(index) and index in self.steady):
            self.heard[index] = found

    async def _is_noise(self, index: int) -> bool:
        """Only a steered search needs to know beforehand: its words say nothing of the sound."""
        return bool(self.plan.unsteered) and index in self.steady and await self._doubted(index)

    async def _doubted(self, index: int) -> bool:
        if index not in self.doubts:
            # A pruned model's sign of noise is that it hears no language, which needs several.
            cannot_tell = self.whisper.is_pruned and not self.whisper.languages
            doubted = cannot_tell and index in self.steady
            doubted = doubted or not (await self._impression(index)).speech
            if doubted and self.plan.unsteered:
                tree = await self.search(await self._prompt(index), self.plan.unsteered, None)
                doubted = self._doubtful(Found.in_tree(tree))
            self.doubts[index] = doubted
        return self.doubts[index]

    def _doubtful(self, found: Found) -> bool:
        tokens = len(found.greedy.token_ids)
        is_stock = self.whisper.is_pruned and tokens <= STOCK_PHRASE_TOKENS
        return is_stock or found.greedy.logprob / tokens < DOUBTFUL_LOGPROB

    async def _prompt(self, index: int) -> Prompt:
        if self.multilingual:
            await self._impression(index)
        tokens = self.whisper.prompt_tokens(self._language_of(index), self.plan.task)
        return Prompt(tokens, await self._spectrogram(index))

    async def _impression(self, index: int) -> Impression:
        if index not in self.impressions:
            audio = await self._spectrogram(index)
            self.impressions[index] = await self.whisper.listen(self.search, audio)
        return self.impressions[index]

    async def _spectrogram(self, index: int) -> Spectrogram:
        if index not in self.spectrograms:
            samples = self.recording.samples[self.stretches[index]]
            self.spectrograms[index] = await off_loop(self.whisper.spectrogram, samples)
        return self.spectrograms[index]

    def _answer(self) -> Answer:
        spans = [
            Span(
                start=self.recording.time(stretch.start),
                end=self.recording.time(stretch.stop),
                speech=index in self.heard,
                language=self._language_of(index) if index in self.heard else None,
            )
            for index, stretch in enumerate(self.stretches)
        ]
        parts = [Part(i, spans[i].start, spans[i].end, self.heard[i]) for i in sorted(self.heard)]
        languages = Counter(span.language for span in spans if span.speech)
        info = AudioInfo(
            name=self.upload.name,
            seconds=round(self.recording.seconds, 3),
            start=self.recording.offset,
            from_video=self.upload.modality == "video",
            language=max(languages, key=languages.__getitem__, default=None),
            segments=spans,
        )
        prompt = None
        if self.audible and (language := info.language or self.language):
            tokens = self.whisper.prompt_tokens(language, self.plan.task)
            prompt = self.whisper.prompt_info(tokens, frozenset())
        if parts and len(spans) == 1:
            return Answer(parts[0].found, [info], prompt, self._warnings(spans, []))
        spec = self.plan.rest
        sequences = best_sequences([part.found.beams for part in parts], spec.beams_kept)
        beams = [join(sequence, spec) for sequence in sequences]
        greedy = join([part.found.greedy for part in parts], spec)
        wins = greedy.finish_reason != "blocked" and greedy.logprob > beams[0].logprob
        found = Found(beams, greedy, wins)
        return Answer(found, [info], prompt, self._warnings(spans, parts), parts)

    def _warnings(self, spans: list[Span], parts: list[Part]) -> list[str]:
        def where(indices: Iterable[int]) -> str:
            """Neighbours are merged."""
            groups = groupby(enumerate(sorted(indices)), key=lambda pair: pair[1] - pair[0])
            runs = ([spans[index] for _, index in group] for _, group in groups)
            return ", ".join(f"{run[0].start:.0f}-{run[-1].end:.0f} s" for run in runs)

        name, warnings = self.upload.name, list(self.warnings)
        if not self.heard:
            warnings.append(f"No speech was found in {name}.")
        elif quiet := where(set(range(len(spans))) - self.heard.keys()):
            warnings.append(f"No speech was found in {name} at {quiet}.")
        if suspect := where(index for index in self.heard if self.doubts.get(index)):
            warnings.append(f"{name} may hold no speech at {suspect}, so words may be invented.")
        detected = () if self.plan.language else self.impressions.items()
        if foreign := where(
            i for i, own in detected if own.sure and spans[i].language not in (None, own.language)
        ):
            warnings.append(
                f"{name} seems to be in another language at {foreign}; "
                "decode that stretch alone, with start and end."
            )
        if cut := where(p.index for p in parts if p.found.beams[0].finish_reason == "length"):
            warnings.append(f"The text of {name} reached max_tokens at {cut}.")
        return warnings


async def _together(work: Callable[[int], Awaitable[object]], indices: list[int]) -> None:
    """The backend batches what runs at once, and a segment joins as soon as another ends."""
    pending = iter(indices)

    async def worker() -> None:
        for index in pending:
            await work(index)

    workers = [asyncio.create_task(worker()) for _ in indices[:_SEGMENTS_AT_ONCE]]
    try:
        await asyncio.gather(*workers)
    finally:
        for task in workers:
            task.cancel()
