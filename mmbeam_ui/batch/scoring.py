"""Word and character error against references, as Whisper's authors measure them."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jiwer

from engine.words import spaced
from mmbeam_ui.batch.store import STAMP, Entry

OUTPUTS = ("greedy", "top_beam", "consensus", "best_of_n")

# A model can loop on digits, and the normaliser fails on a number that Python will not convert.
_LONG_NUMBER = re.compile(r"\d{500}")


class Score(NamedTuple):
    """Of one row. The errors are in the order of `OUTPUTS`."""

    words: int
    characters: int
    word_errors: list[int]
    character_errors: list[int]
    wordings: int  # the beams' distinct word sequences


@dataclass
class Summary:
    """Of one setting. All but `failed` cover the rows that every setting decoded."""

    setting: str
    rows: int = 0
    failed: int = 0
    seconds: float = 0
    beam_rows: int = 0
    scores: list[Score] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        scores = self.scores
        words, characters = sum(s.words for s in scores), sum(s.characters for s in scores)
        return {
            "setting": self.setting,
            "rows": self.rows,
            "failed": self.failed,
            "seconds": round(self.seconds, 3),
            "beam_rows": self.beam_rows,
            "scored": len(scores),
            "words": words,
            "wordings": sum(s.wordings for s in scores) / len(scores) if scores else None,
            "word_error": _rates([s.word_errors for s in scores], words),
            "character_error": _rates([s.character_errors for s in scores], characters),
        }


class Outcome(NamedTuple):
    """What the summary and the spreadsheet need of an entry, which is far larger."""

    row: int
    setting: str
    seconds: float
    failed: bool
    beam_rows: int
    score: Score | None

    @classmethod
    def of(cls, entry: Entry) -> "Outcome":
        stamp, result, reference = entry[STAMP], entry.get("result"), entry.get("reference")
        return cls(
            row=stamp["row"],
            setting=stamp["setting"],
            seconds=stamp["seconds"],
            failed=result is None,
            beam_rows=result["rows"] if result else 0,
            score=score(str(reference), result) if result and reference is not None else None,
        )


def summarise(outcomes: Sequence[Outcome], settings: Iterable[str]) -> list[dict[str, Any]]:
    summaries = {setting: Summary(setting) for setting in settings}
    incomplete = {outcome.row for outcome in outcomes if outcome.failed}
    for outcome in outcomes:
        summary = summaries[outcome.setting]
        summary.failed += outcome.failed
        if outcome.row not in incomplete:
            summary.rows += 1
            summary.seconds += outcome.seconds
            summary.beam_rows += outcome.beam_rows
            summary.scores += [outcome.score] if outcome.score else []
    return [summary.to_dict() for summary in summaries.values()]


def score(reference: str, result: dict[str, Any]) -> Score:
    normalise = cache(normaliser(result))
    truth = normalise(reference)

    @cache
    def word_errors(text: str) -> int:
        return _errors(jiwer.process_words(spaced(truth), spaced(text)))

    @cache
    def character_errors(text: str) -> int:
        return _errors(jiwer.process_characters(truth, text))

    beams = [normalise(beam["text"]) for beam in result["beams"]]
    greedy, consensus = (normalise(result[name]["text"]) for name in ("greedy", "consensus"))
    texts = [greedy, beams[0], consensus, min(beams, key=word_errors)]
    return Score(
        words=len(spaced(truth).split()),
        characters=len(truth),
        word_errors=list(map(word_errors, texts)),
        character_errors=list(map(character_errors, texts)),
        wordings=len(set(beams)),
    )


def normaliser(result: dict[str, Any]) -> Callable[[str], str]:
    """Whisper's English normaliser, or its basic one where the text is in another language."""
    heard = (media.get("language") for media in result["media"])
    language = next(filter(None, heard), result["options"].get("language") or "en")
    english = language.lower() in ("en", "english") or result["options"].get("task") == "translate"
    normalise = whisper_normaliser(result["model"], english)
    return lambda text: " ".join(normalise(_LONG_NUMBER.sub(r"\g<0> ", text)).split())


@cache
def whisper_normaliser(model: str, english: bool) -> Callable[[str], str]:
    from transformers.models.whisper import english_normalizer as whisper
    from transformers.utils import cached_file

    if not english:
        return whisper.BasicTextNormalizer()
    # British to American spellings, which Whisper's checkpoints carry and other models lack.
    try:
        spellings = Path(cached_file(model, "normalizer.json", local_files_only=True)).read_bytes()
    except OSError:
        spellings = b"{}"
    return whisper.EnglishTextNormalizer(json.loads(spellings))


def _errors(alignment: Any) -> int:
    return int(alignment.substitutions + alignment.deletions + alignment.insertions)


def _rates(errors: list[list[int]], total: int) -> dict[str, float] | None:
    sums = map(sum, zip(*errors, strict=True))
    return (
        {name: count / total for name, count in zip(OUTPUTS, sums, strict=True)} if total else None
    )
