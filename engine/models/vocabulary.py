"""Between tokens and text."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream


class Vocabulary:
    def __init__(self, tokenizer: Any, size: int, silent: frozenset[int]) -> None:
        """`size` is the width of the logits. `silent` tokens, like special ones, have no text."""
        self.tokenizer, self.size, self.silent = tokenizer, size, silent
        # A copy that never reads `<image>` and its like as tokens, for users' text.
        self._plain = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._plain.encode_special_tokens = True

    def encode(self, text: str) -> list[int]:
        """Users' text, which can never become a special token."""
        ids: list[int] = self._plain.encode(text, add_special_tokens=False).ids
        return ids

    def texts(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        kept = [[token for token in tokens if token not in self.silent] for tokens in sequences]
        return [text.strip() for text in self._plain.decode_batch(kept)]

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        """What each token adds to the text. A character goes to the token that completes it."""
        stream = DecodeStream(skip_special_tokens=True)
        pieces = ["" if t in self.silent else stream.step(self._plain, t) or "" for t in tokens]
        if pieces:  # a sequence that was cut off can end in part of a character
            whole = self._plain.decode([token for token in tokens if token not in self.silent])
            pieces[-1] += whole[sum(map(len, pieces)) :]
        return pieces

    def spell_out(self, tokens: Sequence[int], repeated: frozenset[int]) -> str:
        """With special tokens. A run of one of the `repeated` is shortened to `<image>x64`."""
        parts = []
        for marker, run in groupby(tokens, lambda token: token if token in repeated else None):
            ids = list(run)
            text = self._plain.decode(ids if marker is None else [marker], False)
            parts.append(text if marker is None else f"{text}x{len(ids)}")
        return "".join(parts)
