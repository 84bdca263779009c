"""What a model family provides, and the parts that all families share."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from PIL.Image import Image
from transformers import GenerationConfig

from engine.backends.probe import Attention, Probe
from engine.media.upload import Upload
from engine.models.checkpoint import Checkpoint
from engine.models.prompt import Prompt
from engine.models.vocabulary import Vocabulary
from engine.options import Options
from engine.received import MediaInfo, PromptInfo
from engine.search.departure import greedy_left_at
from engine.search.spec import Rules, SearchSpec
from engine.search.tree import Hypothesis, Tree


class Search(Protocol):
    """Runs one search on the backend. Its steps are streamed unless `segment` is None."""

    def __call__(
        self, prompt: Prompt, spec: SearchSpec, segment: int | None
    ) -> Awaitable[Tree]: ...


Attend = Callable[[Prompt, Probe], Awaitable[Attention]]
Interval = tuple[float, float]  # seconds


@dataclass(frozen=True)
class Found:
    beams: list[Hypothesis]
    greedy: Hypothesis
    greedy_wins: bool
    greedy_left_at: int | None = None
    rows: int = 0
    search: int = 0  # the number under which its steps were streamed
    times: Sequence[Interval] = ()  # of each token of the consensus, on the file's clock
    head_start: float = 0  # the first beam's in the consensus, in expected word errors

    @classmethod
    def in_tree(cls, tree: Tree, search: int = 0) -> "Found":
        beams, greedy = tree.beams(), tree.greedy()
        wins = tree.greedy_obeys and not greedy.flaw and greedy.score > beams[0].score
        return cls(beams, greedy, wins, greedy_left_at(tree), tree.rows_fed, search)


@dataclass(frozen=True)
class Part:
    """What was found in one segment of a long recording."""

    index: int
    start: float
    end: float
    found: Found


@dataclass(frozen=True)
class Answer:
    found: Found
    media: list[MediaInfo]
    prompt: PromptInfo | None
    warnings: list[str]
    parts: Sequence[Part] = ()


@dataclass(frozen=True)
class Job:
    run: Callable[[Search, Attend], Awaitable[Answer]]
    thumbnails: Sequence[Sequence[Image]] = ()  # for each file, of its picture or its frames


class Family(ABC):
    """One model's processor and rules. It holds no weights."""

    leading_space = True  # an answer's first word is tokenised with a space before it
    encoder_length = 0  # positions that cross-attention reads

    def __init__(self, checkpoint: Checkpoint, tokenizer: Any) -> None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise ValueError("it has no tokenizer.json")
        self.checkpoint, self.model_id = checkpoint, checkpoint.model_id
        self.config, self.context_length = checkpoint.config, checkpoint.info.context_length
        try:
            self.generation: Any = GenerationConfig.from_pretrained(checkpoint.folder)
        except OSError:  # the file is optional
            self.generation = GenerationConfig.from_model_config(checkpoint.text_config)

        eos = self.generation.eos_token_id
        stops = [*(eos if isinstance(eos, list) else [eos]), tokenizer.eos_token_id]
        self.rules = Rules(
            stop_tokens=frozenset(token for token in stops if token is not None),
            banned=frozenset(self.generation.suppress_tokens or ()),
        )
        self.first_rules = Rules(
            self.rules.stop_tokens,
            self.rules.banned | frozenset(self.generation.begin_suppress_tokens or ()),
        )
        # Some tokenizer files would cut or pad every text; transformers resets that on each call.
        tokenizer.backend_tokenizer.no_truncation()
        tokenizer.backend_tokenizer.no_padding()
        size = checkpoint.text_config.vocab_size
        self.vocabulary = Vocabulary(tokenizer, size, self.rules.stop_tokens)

    def shorten_context(self, tokens: int) -> None:
        """To what the engine has found memory for."""
        self.context_length = tokens
        self.checkpoint.info = self.checkpoint.info.model_copy(update={"context_length": tokens})

    @abstractmethod
    def prepare(self, uploads: Sequence[Upload], options: Options) -> Job:
        """Read and check everything, so that a refusal comes before any model work. Blocks."""

    def prompt_info(self, token_ids: list[int], media_ids: frozenset[int]) -> PromptInfo:
        return PromptInfo(
            text=self.vocabulary.spell_out(token_ids, media_ids),
            tokens=len(token_ids),
            media_tokens=sum(token in media_ids for token in token_ids),
        )
