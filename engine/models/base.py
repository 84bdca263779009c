"""What a model family provides, and the parts that all families share."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from tokenizers import Tokenizer
from transformers import AutoConfig, AutoProcessor, GenerationConfig

from engine.errors import Refusal
from engine.media.upload import Upload
from engine.models.prompt import Prompt
from engine.options import Options
from engine.result import MediaInfo
from engine.search.spec import Rules, SearchSpec
from engine.search.tree import Hypothesis, Tree


class Search(Protocol):
    """Runs one search on the backend. Its steps are streamed unless `segment` is None."""

    def __call__(
        self, prompt: Prompt, spec: SearchSpec, segment: int | None
    ) -> Awaitable[Tree]: ...


@dataclass(frozen=True)
class Answer:
    beams: list[Hypothesis]
    greedy: Hypothesis
    greedy_wins: bool
    media: list[MediaInfo]
    warnings: list[str]


Job = Callable[[Search], Awaitable[Answer]]


class Family(ABC):
    """One model's processor and rules. It holds no weights."""

    takes: ClassVar[str]  # in words, for messages
    sees: ClassVar[bool]

    context_length: int
    limits: dict[str, int]  # the most items of each modality in one prompt; a missing key is 0

    def __init__(self, model_id: str) -> None:
        self.model_id = model_id
        self.config: Any = AutoConfig.from_pretrained(model_id)
        self.processor: Any = AutoProcessor.from_pretrained(model_id)
        self.generation: Any = GenerationConfig.from_pretrained(model_id)

        eos = self.generation.eos_token_id
        stops = [*(eos if isinstance(eos, list) else [eos]), self.processor.tokenizer.eos_token_id]
        self.rules = Rules(
            stop_tokens=frozenset(token for token in stops if token is not None),
            banned=frozenset(self.generation.suppress_tokens or ()),
        )
        self.first_rules = Rules(
            self.rules.stop_tokens,
            self.rules.banned | frozenset(self.generation.begin_suppress_tokens or ()),
        )
        # A copy that never reads `<image>` and its like as tokens, for users' text.
        self.plain_tokenizer = Tokenizer.from_str(
            self.processor.tokenizer.backend_tokenizer.to_str()
        )
        self.plain_tokenizer.encode_special_tokens = True

    @classmethod
    @abstractmethod
    def objection(cls, uploads: Sequence[Upload]) -> str | None:
        """Why this family cannot take these uploads, as a clause, or None if it can."""

    @abstractmethod
    def prepare(self, uploads: Sequence[Upload], options: Options) -> Job:
        """Read and check everything, so that a refusal comes before any model work. Blocks."""

    def texts(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        stops = self.rules.stop_tokens
        kept = [[token for token in tokens if token not in stops] for tokens in sequences]
        return [text.strip() for text in self.plain_tokenizer.decode_batch(kept)]

    def spec(self, options: Options, prompt_length: int, default_tokens: int) -> SearchSpec:
        room = self.context_length - prompt_length
        if room < 1:
            raise Refusal(
                f"The prompt and media come to {prompt_length:,} tokens, "
                f"but {self.model_id} holds at most {self.context_length:,}."
            )
        if options.max_tokens and options.max_tokens > room:
            raise Refusal(
                f"max_tokens is {options.max_tokens:,}, but after the prompt "
                f"{self.model_id} has room for {room:,}."
            )
        max_tokens = options.max_tokens or min(default_tokens, room)
        return SearchSpec(
            widths=options.widths[:max_tokens],
            max_tokens=max_tokens,
            rules=self.rules,
            first_rules=self.first_rules,
            length_penalty=options.length_penalty,
            early_stopping=options.early_stopping,
        )


def answer_from(tree: Tree, media: list[MediaInfo], warnings: list[str]) -> Answer:
    beams, greedy = tree.beams(), tree.greedy()
    return Answer(beams, greedy, greedy.score > beams[0].score, media, warnings)
