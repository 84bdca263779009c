"""Text as the words by which beams are compared, without case, punctuation or spacing."""

import unicodedata
from functools import lru_cache

import regex

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_LETTERS = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+"

WORD = regex.compile(
    rf"""
      (?: (?<!\w) - (?=\d) )?  # a minus sign
      {_LETTERS} (?: (?: ['\u2019] | (?<=\d) [.,:/] (?=\d) ) {_LETTERS} )*  # don't, 3.5
    | (?= [[{_UNSPACED}\p{{S}}]--\p{{P}}] | [%&] ) \X  # where no space parts words, a character
    """,
    regex.VERBOSE | regex.VERSION1,
)
_CHARACTER_WORD = regex.compile(f"[{_UNSPACED}]")


@lru_cache(maxsize=1 << 16)
def spelling(word: str) -> str:
    """Equal for two ways to write one word."""
    return unicodedata.normalize("NFKC", word).casefold().replace("\u2019", "'")


def is_unspaced(character: str) -> bool:
    """Whether its script puts no spaces between words."""
    return bool(_CHARACTER_WORD.match(character))


def spaced(text: str) -> str:
    """With spaces around each character of a script that has none between its words."""
    return _CHARACTER_WORD.sub(r" \g<0> ", text)
