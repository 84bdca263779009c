"""What a request's options mean for each of a recording's searches."""

from dataclasses import dataclass, replace

from engine.search.spec import SearchSpec
from engine.search.tree import Hypothesis

# English takes 3 to 5 tokens a second. Some scripts take many more, so only a loop is cut off.
_TOKENS_A_SECOND, _SPARE_TOKENS = 10, 4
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
        return 0 if self.rest.plain else 1

    def spec(self, opens: bool, seconds: float) -> SearchSpec:
        spec = self.opening if opens else self.rest
        if spec.plain or self.is_one_answer:
            return spec
        forced = len(spec.steering.prefix) + spec.min_tokens
        return replace(spec, pace=forced + _SPARE_TOKENS + round(_TOKENS_A_SECOND * seconds))

    def expects_all(self, answer: Hypothesis) -> bool:
        """Whether this text was meant to cover all the speech."""
        return self.checks_gaps and not (self.may_be_cut and answer.finish_reason == "length")
