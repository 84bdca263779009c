"""One recording's searches: one for each stretch of speech, and more where one left speech out."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

from engine.backends.probe import Probe
from engine.consensus import choose
from engine.media.audio import Recording
from engine.models.base import Attend, Found, Interval, Search
from engine.models.prompt import Prompt, Spectrogram
from engine.models.whisper import alignment
from engine.models.whisper.alignment import Alignment
from engine.models.whisper.listener import Impression, hears_words, listen, vote
from engine.models.whisper.omissions import demoted
from engine.models.whisper.plan import Plan
from engine.models.whisper.stretches import Stretch, by_loudness, by_voice, packed, split
from engine.models.whisper.voice import Voice
from engine.search.tree import Hypothesis
from engine.threads import off_loop
from engine.words import WORD

if TYPE_CHECKING:
    from engine.models.whisper.family import Whisper

_POLLED = 5  # stretches, spread over the recording, that vote on its language
_AT_ONCE = 16  # stretches, so that one long file does not fill the queue ahead of other requests
_MOST_SPLITS = 3  # of a stretch, its parts, and theirs
_LANGUAGE_SECONDS = 2  # a shorter stretch is too little to tell a language by


class Heard(NamedTuple):
    found: Found
    language: str
    is_whole: bool  # no speech is known to be missing from its answer
    looped: bool  # so it was searched again with repeats banned


class Transcription:
    def __init__(self, whisper: "Whisper", recording: Recording, plan: Plan) -> None:
        """Cuts the recording up, which blocks."""
        self.whisper, self.recording, self.plan = whisper, recording, plan
        samples, window = recording.samples, whisper.extractor.n_samples
        self.voice = Voice(samples)
        self.stretches = (
            by_loudness(samples, window)
            if plan.rest.plain
            else by_voice(self.voice, len(samples), window)
        )
        self.heard: dict[Stretch, Heard] = {}
        self._impressions: dict[Stretch, Impression] = {}
        # A backend keeps a spectrogram's encoding for as long as the spectrogram lives.
        self._kept: dict[Stretch, Spectrogram] = {}

    async def run(self, search: Search, attend: Attend) -> None:
        """Fills `heard`, and leaves in `stretches` the cuts that it came to."""
        self._search, self._attend = search, attend
        speech = await self._speech(self.stretches)
        if not speech:
            return
        if self.plan.spans_pauses:
            speech = packed(speech, self.whisper.extractor.n_samples)
            others = [
                stretch
                for stretch in self.stretches
                if not any(each.start <= stretch.start < each.stop for each in speech)
            ]
            self.stretches = sorted(speech + others)
        language = self.plan.language or await self._detect_language(speech)
        numbers = {stretch: number for number, stretch in enumerate(self.stretches)}
        self._numbers = count(len(numbers))

        async def transcribe(stretch: Stretch) -> None:
            await self._transcribe(stretch, numbers[stretch], language, stretch == speech[0])

        await _together(transcribe, speech)
        self.stretches.sort()

    async def _speech(self, stretches: Sequence[Stretch]) -> list[Stretch]:
        """Those of them in which somebody speaks."""
        speech = [stretch for stretch in stretches if stretch.kind == "voice"]

        async def judge(stretch: Stretch) -> None:
            audio, detected = await self._audio(stretch), self.voice.heard[stretch.frames].any()
            own, language = await self._impression(stretch, audio), self.plan.language
            if await hears_words(self.whisper, self._search, audio, own, language, bool(detected)):
                speech.append(stretch)
                if len(self._kept) < _POLLED:
                    self._kept[stretch] = audio

        await _together(judge, [stretch for stretch in stretches if stretch.kind == "sound"])
        return sorted(speech)

    async def _detect_language(self, speech: Sequence[Stretch]) -> str:
        """By a vote, since a recording may open with a word in another language."""

        async def poll(stretch: Stretch) -> None:
            self._kept[stretch] = audio = await self._audio(stretch)
            await self._impression(stretch, audio)

        stride = -(-len(speech) // _POLLED)
        await _together(poll, polled := speech[stride // 2 :: stride])
        return vote(self._impressions[stretch] for stretch in polled)

    async def _transcribe(
        self,
        stretch: Stretch,
        number: int,
        language: str,
        opens: bool,
        splits: int = 0,
        share: float = 1,
    ) -> None:
        audio, plan = await self._audio(stretch), self.plan
        if not plan.language and stretch.seconds >= _LANGUAGE_SECONDS:
            own = await self._impression(stretch, audio)
            language = own.language if own.sure else language
        prompt = Prompt(self.whisper.prompt_tokens(language, plan.task, plan.context), audio)
        spec = plan.spec(opens, stretch.seconds, language, share)
        found = Found.in_tree(await self._search(prompt, spec, number), number)
        stricter = plan.second_try(spec, language) if found.beams[0].flaw else None
        if stricter:
            number = next(self._numbers)
            found = Found.in_tree(await self._search(prompt, stricter, number), number)
        found, gaps = await self._checked(found, prompt, stretch)
        parts = []
        if gaps and splits < _MOST_SPLITS:
            # The first part opens with the prefix again, so it must keep the prefix's speech.
            forced = found.times[: len(spec.steering.prefix)]
            earliest = forced[-1][0] - audio.span[0] if forced else 0
            parts = split(self.voice, stretch, gaps, earliest)
        # What had no words may be a noise that the detector half took for a voice.
        speech = await self._speech(parts)
        if not speech:
            self.heard[stretch] = Heard(found, language, not gaps, bool(stricter))
            return
        del audio, prompt

        async def transcribe(part: Stretch) -> None:
            is_first = opens and part == speech[0]
            own = share * part.seconds / sum(each.seconds for each in speech)
            await self._transcribe(part, next(self._numbers), language, is_first, splits + 1, own)

        self.stretches.remove(stretch)
        self.stretches += parts
        await _together(transcribe, speech)

    async def _checked(
        self, found: Found, prompt: Prompt, stretch: Stretch
    ) -> tuple[Found, list[Interval]]:
        """With its incomplete beams last and its answer timed; and the speech that it lacks."""
        beams = found.beams
        answer = await off_loop(self._answer, beams)
        aligned = await self._align(answer, prompt, stretch)
        gaps: list[Interval] = []
        if stretch.kind == "voice" and self.plan.expects_all(answer):
            whole, its = answer, aligned
            gaps = aligned.gaps(self.plan.gap_seconds)
            if gaps and (fuller := self._fuller(answer, beams)):
                other = await self._align(fuller, prompt, stretch)
                if not other.gaps(self.plan.gap_seconds):
                    whole, its, gaps = fuller, other, []
            if not gaps:
                pieces = self.whisper.vocabulary.pieces(whole.token_ids)
                beams = await off_loop(demoted, beams, self._texts(beams), pieces, its.times())
            if beams != found.beams:
                answer = await off_loop(self._answer, beams)
                aligned = its if answer == whole else await self._align(answer, prompt, stretch)
                gaps = aligned.gaps(self.plan.gap_seconds)
        first, last = map(self.recording.time, stretch[:2])
        times = [
            (min(round(first + start, 3), last), min(round(first + end, 3), last))
            for start, end in aligned.times()
        ]
        return replace(found, beams=beams, times=times, head_start=self.plan.head_start), gaps

    def _answer(self, beams: Sequence[Hypothesis]) -> Hypothesis:
        return beams[choose(self._texts(beams), beams, self.plan.head_start)]

    def _fuller(self, answer: Hypothesis, beams: Sequence[Hypothesis]) -> Hypothesis | None:
        """The best beam that says clearly more."""
        least, *counts = (len(WORD.findall(text)) for text in self._texts([answer, *beams]))
        pairs = zip(beams, counts, strict=True)
        return next((beam for beam, words in pairs if words > least + 1 and not beam.flaw), None)

    def _texts(self, beams: Sequence[Hypothesis]) -> list[str]:
        return self.whisper.vocabulary.texts([beam.token_ids for beam in beams])

    async def _align(self, path: Hypothesis, prompt: Prompt, stretch: Stretch) -> Alignment:
        tokens, frames = path.token_ids, max(int(stretch.seconds * alignment.FPS), 1)
        probe = Probe(self.whisper.alignment_heads, len(tokens), frames)
        attention = await self._attend(Prompt(prompt.token_ids + tokens[:-1], prompt.audio), probe)
        pieces = self.whisper.vocabulary.pieces(tokens)
        return await off_loop(Alignment, attention, pieces, self.voice.heard[stretch.frames])

    async def _impression(self, stretch: Stretch, audio: Spectrogram) -> Impression:
        if stretch not in self._impressions:
            self._impressions[stretch] = await listen(self.whisper, self._search, audio)
        return self._impressions[stretch]

    async def _audio(self, stretch: Stretch) -> Spectrogram:
        samples = self.recording.samples[stretch.start : stretch.stop]
        span = self.recording.time(stretch.start), self.recording.time(stretch.stop)
        kept = self._kept.pop(stretch, None)
        return kept or await off_loop(self.whisper.spectrogram, samples, span)


async def _together(
    work: Callable[[Stretch], Awaitable[object]], stretches: Sequence[Stretch]
) -> None:
    """The backend batches what runs at once, and a stretch joins as soon as another ends."""
    pending = iter(stretches)

    async def worker() -> None:
        for stretch in pending:
            await work(stretch)

    workers = [asyncio.create_task(worker()) for _ in stretches[:_AT_ONCE]]
    try:
        await asyncio.gather(*workers)
    finally:
        for task in workers:
            task.cancel()
