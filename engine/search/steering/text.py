"""What a beam has written, both as it stands and as bare words."""

import codecs
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from llguidance import LLTokenizer

from engine.words import is_unspaced

_AFTER_MINUS = re.compile(r"(?<=(?<!\w)-)(?=\d)")
_MINUS = "\N{MINUS SIGN}"  # a symbol, where the hyphen is punctuation


class _Folding(dict[int, str]):
    """A table for `str.translate`. A symbol, or a character of an unspaced script, is a word."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        kind = "S" if character in "%&#" else unicodedata.category(character)[0]
        folded = " " if kind in "PZC" else unicodedata.normalize("NFD", character.casefold())
        self[code] = f" {folded} " if kind == "S" or is_unspaced(character) else folded
        return self[code]


_FOLDING = _Folding()


def fold(text: str) -> str:
    """The words of `text` without case or punctuation, one space apart."""
    return Text().plus(text.encode()).words.strip()


class Text(NamedTuple):
    raw: str = ""  # with no white space at its start
    words: str = " "  # folded, with a space before each word and after each that has ended
    partial: bytes = b""  # of a character that a later token will complete

    def plus(self, piece: bytes) -> "Text":
        data = self.partial + piece
        added, used = codecs.utf_8_decode(data, "replace", False)
        signed, tail = added, self.raw[-2:]
        if "-" in tail + added:  # -5 is not 5
            seen = len(_AFTER_MINUS.sub(_MINUS, tail))
            signed = _AFTER_MINUS.sub(_MINUS, tail + added)[seen:]
        words = self.words[-1] + signed.translate(_FOLDING)
        while "  " in words:
            words = words.replace("  ", " ")
        return Text((self.raw + added).lstrip(), self.words + words[1:], data[used:])

    @property
    def in_word(self) -> bool:
        return self.words[-1] != " "

    @property
    def spelling(self) -> tuple[str, bytes]:
        """Equal for texts that differ only in case, punctuation and spacing."""
        return self.words.strip(), self.partial


class Phrases:
    """Finds whole words and phrases, in time that does not grow with their number."""

    def __init__(self, phrases: Iterable[str]) -> None:
        self._padded = {f" {fold(phrase)}" for phrase in phrases}
        self._lengths = sorted(set(map(len, self._padded)))

    def end(self, words: str, at: int) -> bool:
        """Whether `words[:at]` ends in one."""
        return any(words[at - n : at] in self._padded for n in self._lengths if n <= at)

    def closed_since(self, words: str, start: int) -> bool:
        """Whether a space in `words[start:]` follows one."""
        return any(self.end(words, at) for at in range(start, len(words)) if words[at] == " ")


@dataclass(frozen=True)
class Lexicon:
    """A model's tokens as bytes. Its fields are plain data, so it can be sent to a worker."""

    tokenizer_json: str
    size: int  # of the logits
    stop_tokens: frozenset[int]
    textless: frozenset[int]

    @cached_property
    def tokenizer(self) -> Any:
        stops = sorted(self.stop_tokens) or None
        return LLTokenizer(self.tokenizer_json, eos_token=stops)

    def piece(self, token: int) -> bytes:
        return b"" if token in self.textless else self.tokenizer.decode_bytes([token])
