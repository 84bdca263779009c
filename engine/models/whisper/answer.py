"""A finished transcription as one answer: the best ways through its stretches, and its warnings."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from engine.media.upload import Upload
from engine.models.base import Answer, Found, Part
from engine.models.whisper.transcription import Transcription
from engine.received import AudioInfo, Span
from engine.search.join import best_sequences, join, lead
from engine.search.spec import SearchSpec

_PAUSE = 10  # seconds; a shorter silence needs no warning


def answer(done: Transcription, upload: Upload, warnings: Sequence[str]) -> Answer:
    recording, plan, whisper = done.recording, done.plan, done.whisper
    spans, parts, languages = [], [], Counter[str]()
    for index, stretch in enumerate(done.stretches):
        start, end = map(recording.time, stretch[:2])
        heard = done.heard.get(stretch)
        language = heard.language if heard else None
        spans.append(Span(start=start, end=end, speech=bool(heard), language=language))
        if heard:
            parts.append(Part(index, start, end, heard.found))
            languages[heard.language] += stretch.stop - stretch.start
    info = AudioInfo(
        name=upload.name,
        seconds=round(recording.seconds, 3),
        start=recording.offset,
        from_video=upload.modality == "video",
        language=max(languages, key=languages.__getitem__, default=None),
        segments=spans,
    )
    prompt = None
    if info.language:
        tokens = whisper.prompt_tokens(info.language, plan.task, plan.context)
        prompt = whisper.prompt_info(tokens, frozenset())
    warnings = [*warnings, *_warnings(done, upload.name, spans, parts)]
    if parts and len(spans) == 1:
        return Answer(parts[0].found, [info], prompt, warnings)
    return Answer(_joined([p.found for p in parts], plan.rest), [info], prompt, warnings, parts)


def _joined(parts: Sequence[Found], spec: SearchSpec) -> Found:
    sequences = best_sequences([part.beams for part in parts], spec)
    greedy = join([part.greedy for part in parts], spec)
    ahead = sum(lead(part.greedy, part.beams[0], spec) for part in parts) > 0
    wins = ahead and any(part.greedy_wins for part in parts) and greedy.finish_reason != "blocked"
    return Found([join(sequence, spec) for sequence in sequences], greedy, wins)


def _warnings(
    done: Transcription, name: str, spans: Sequence[Span], parts: Sequence[Part]
) -> Iterator[str]:
    def where(indices: Iterable[int]) -> str:
        """Neighbours are merged."""
        groups = groupby(enumerate(indices), key=lambda pair: pair[1] - pair[0])
        runs = ([spans[index] for _, index in group] for _, group in groups)
        return ", ".join(f"{run[0].start:.0f}-{run[-1].end:.0f} s" for run in runs)

    wordless = (
        index
        for index, stretch in enumerate(done.stretches)
        if stretch not in done.heard and (stretch.kind != "silence" or stretch.seconds > _PAUSE)
    )
    if not parts:
        yield f"No speech was found in {name}."
    elif quiet := where(wordless):
        yield f"No speech was found in {name} at {quiet}."
    if gaps := where(p.index for p in parts if not done.heard[done.stretches[p.index]].is_whole):
        yield f"{name} has a voice at {gaps} for some of which the model wrote no words."
    if looped := where(p.index for p in parts if done.heard[done.stretches[p.index]].looped):
        yield f"Every beam looped at {looped}, so the search ran again with repeats banned."
    cut = where(p.index for p in parts if p.found.beams[0].finish_reason == "length")
    if cut and len(spans) > 1:
        yield f"The text of {name} reached max_tokens at {cut}."
