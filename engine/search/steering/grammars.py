"""A pattern that says which texts are allowed.

Like a closed set's `Trie`, it is a state that never changes. `after` gives the next one.
"""

import json
import random
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLParserLimits
from llguidance._lib import regex_to_lark
from numpy.typing import NDArray

from engine.search.steering.text import Lexicon

# The tokens that may come next, stop tokens aside: their ids, or a flag for every token.
Allowed = list[int] | NDArray[np.bool_]

# With free white space, beams would differ in little else.
_JSON_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_TRIALS, _TRIAL_TOKENS = 3, 24


class PatternError(Exception):
    """The pattern is not valid, or it needs more work than llguidance allows."""


class Pattern:
    def __init__(self, matcher: Any, textless: NDArray[np.int64], size: int) -> None:
        self._matcher, self._textless, self._size = matcher, textless, size
        self._check()

    @classmethod
    def start(cls, grammar: str, lexicon: Lexicon) -> "Pattern":
        limits = LLParserLimits(verbose_errors=False)
        matcher = LLMatcher(lexicon.tokenizer, grammar, log_level=0, limits=limits)
        return cls(matcher, np.fromiter(lexicon.textless, np.int64), lexicon.size)

    @cached_property
    def complete(self) -> bool:
        return bool(self._matcher.is_accepting())

    def allowed(self) -> NDArray[np.bool_]:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        flags = np.unpackbits(bits, count=self._size, bitorder="little").view(np.bool_)
        flags[self._textless] = False
        return flags

    def after(self, token: int) -> "Pattern":
        matcher = self._matcher.deep_copy()
        matcher.consume_token(token)
        return Pattern(matcher, self._textless, self._size)

    def accepts(self, tokens: Sequence[int]) -> bool:
        return bool(self._matcher.validate_tokens(list(tokens)) == len(tokens))

    def rehearse(self) -> None:
        """Take a few random paths, which sets off most patterns that would explode in a search."""
        choose, dead_ends = random.Random(0).choice, 0
        for _ in range(_TRIALS):
            state = self
            for _ in range(_TRIAL_TOKENS):
                if not len(tokens := np.flatnonzero(state.allowed())):
                    dead_ends += not state.complete
                    break
                state = state.after(int(tokens[choose(range(len(tokens)))]))
        if dead_ends == _TRIALS:
            raise PatternError("no answer matches it (none starts or ends with white space)")

    def _check(self) -> None:
        error = self._matcher.get_error()
        if error and not error.startswith("NoExtension"):  # that one is only a dead end
            raise PatternError(error)


def regex_grammar(regex: str, leading_space: bool) -> str:
    """The pattern holds for the text that users see, which has no white space at either end."""
    if (len(regex) - len(regex.rstrip("\\"))) % 2:  # `regex_to_lark` would drop it
        raise PatternError("it ends in a lone backslash")
    stripped = r"/(?s)(\S(.*\S)?)?/"
    return f"start: TEXT\nTEXT: {_space(leading_space)}(/{regex_to_lark(regex)}/ & {stripped})"


def json_grammar(schema: Mapping[str, Any], leading_space: bool) -> str:
    laid_out = json.dumps({**schema, "x-guidance": _JSON_LAYOUT})
    return f"start: {_space(leading_space)}value\nvalue: %json {laid_out}"


def _space(leading_space: bool) -> str:
    return '" "? ' if leading_space else ""
