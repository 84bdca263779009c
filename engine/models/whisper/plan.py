"""What a request's options mean for each of a recording's searches."""

import math
from dataclasses import dataclass, replace

from engine.models.spec import without_repeats
from engine.search.spec import SearchSpec
from engine.search.tree import Hypothesis

_TOKENS_A_SECOND, _SPARE_TOKENS = 10, 4  # English takes 3 to 5 a second
# Whisper spells these in more tokens: nearly one for a letter, or up to one for each of its bytes.
_LANGUAGES_BY_SCALE = {
    2: "ar ba el fa he ja kk ko mn ps sd tg tt ur vi yi yo yue zh",
    3: "hi hy mr ne sa ta th",
    6: "am as bn bo gu ka km kn lo ml my pa si te",
}
_TOKEN_SCALES = {code: n for n, codes in _LANGUAGES_BY_SCALE.items() for code in codes.split()}
_GAP_SECONDS = {"transcribe": 1.2, "translate": 3.0}  # a translation has its own order of words


@dataclass(frozen=True)
class Plan:
    task: str
    language: str | None  # None asks for detection
    context: tuple[int, ...]  # the tokens of the request's prompt
    opening: SearchSpec  # for the first stretch with speech
    rest: SearchSpec
    is_one_answer: bool  # choices or a pattern, which cannot span stretches
    checks_gaps: bool
    may_be_cut: bool  # by a max_tokens of the user's own

    @property
    def gap_seconds(self) -> float:
        """Of voice, which no token lasts."""
        return _GAP_SECONDS[self.task]

    @property
    def head_start(self) -> float:
        """Where Whisper's beams differ by less than a word, the first is more often right."""
        if self.rest.steering.choices:
            return math.inf
        return 0 if self.rest.plain else 1

    @property
    def spans_pauses(self) -> bool:
        """Whether an option speaks of the text as a whole, so that few stretches are best."""
        spec = self.opening
        shaped = spec.steering.prefix or spec.steering.stop or spec.min_tokens
        return self.is_one_answer or bool(shaped and not spec.plain)

    def spec(self, opens: bool, seconds: float, language: str, share: float = 1) -> SearchSpec:
        """`share` is how much this is of a stretch that was cut again."""
        spec = self.opening if opens else self.rest
        if spec.plain or self.is_one_answer:
            return spec
        least = math.ceil(spec.min_tokens * share)
        spoken = _TOKEN_SCALES.get(language, 1) * (_SPARE_TOKENS + _TOKENS_A_SECOND * seconds)
        pace = len(spec.steering.prefix) + least + round(spoken)
        return replace(spec, min_tokens=least, pace=pace)

    def second_try(self, spec: SearchSpec, language: str) -> SearchSpec | None:
        return without_repeats(spec, _TOKEN_SCALES.get(language, 1))

    def expects_all(self, answer: Hypothesis) -> bool:
        """Whether this text was meant to cover all the speech."""
        return self.checks_gaps and not (self.may_be_cut and answer.finish_reason == "length")
