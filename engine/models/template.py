"""One user turn in a model's own chat template, in which the user's text stays text."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from engine.errors import Refusal

_MEDIA, _QUESTION = "\0media\0", "\0question\0"  # hold their places in the template


class Template:
    def __init__(
        self, tokenizer: Any, source: str | None, markers: Sequence[str], reserved: frozenset[int]
    ) -> None:
        """`markers` are what the template writes for a file. No user can type a `reserved` id."""
        self._tokenizer, self._source = tokenizer, source
        self._markers = re.compile("|".join(map(re.escape, [*markers, _MEDIA])))
        added = tokenizer.added_tokens_decoder.items()
        special = [token.content for id_, token in added if token.special or id_ in reserved]
        self._special = re.compile(f"(?={'|'.join(map(re.escape, special)) or '(?!)'})")

    @property
    def leading_space(self) -> bool:
        """True after `Assistant:`; false after a line break or a special token."""
        return not re.search(r"[\s>\]]$", self._render(()))

    def token_ids(self, parts: Sequence[tuple[str, str]], question: str) -> list[int]:
        """Each part is its type in the template, and the text that stands for it."""
        before, *after = self._render([kind for kind, _ in parts]).split(_QUESTION)
        texts = (text for _, text in parts)
        if len(after) != 1 or len(self._markers.findall(before)) != len(parts):
            raise Refusal("The model's chat template has no place for this request's parts.")
        before = self._markers.sub(lambda _: next(texts), before)

        # A special token cannot span two pieces, so cut the text inside any that was typed.
        whole = before + question + after[0]
        cuts = [len(before) + match.start() + 1 for match in self._special.finditer(question)]
        first, *rest = (whole[start:end] for start, end in pairwise([0, *cuts, len(whole)]))
        tokenizer = self._tokenizer.backend_tokenizer
        pieces = [
            tokenizer.encode(first, add_special_tokens=not self._source),
            *tokenizer.encode_batch(rest, add_special_tokens=False),
        ]
        return [token for piece in pieces for token in piece.ids]

    def _render(self, kinds: Sequence[str]) -> str:
        if not self._source:  # a base model continues the text
            return _QUESTION
        content: Any = _QUESTION
        if self._markers.pattern != re.escape(_MEDIA):
            content = [{"type": kind, kind: _MEDIA if kind == "text" else ""} for kind in kinds]
            content.append({"type": "text", "text": _QUESTION})
        text: str = self._tokenizer.apply_chat_template(
            [{"role": "user", "content": content}],
            chat_template=self._source,
            add_generation_prompt=True,
            enable_thinking=False,
            tokenize=False,
        )
        return text
