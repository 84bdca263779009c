"""Asks Whisper about a stretch before it is searched: in what language, and is it speech at all?"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from engine.models.base import Search
from engine.models.prompt import Prompt, Spectrogram
from engine.search.spec import Rules, SearchSpec
from engine.words import WORD

if TYPE_CHECKING:
    from engine.models.whisper.family import Whisper

SURE_OF_LANGUAGE = 0.8
NO_SPEECH = 0.4  # the model's own probability that nobody spoke
SURE_OF_TOKEN = -2.0  # for noise, no first word is this likely
SURE_OF_TEXT = -1.3  # for each token

_OPENING_TOKENS = 16
_STOCK_PHRASE_WORDS = 4  # as in "Thank you for watching."


class Impression(NamedTuple):
    language: str
    share: float  # of all languages' probability
    no_speech: float

    @property
    def sure(self) -> bool:
        return self.share >= SURE_OF_LANGUAGE and self.no_speech < NO_SPEECH


async def listen(whisper: "Whisper", search: Search, audio: Spectrogram) -> Impression:
    """A one-token search for what follows the start token: a language, or `no speech`."""
    codes = {token: code for code, token in whisper.languages.items()}
    allowed = frozenset({*codes, whisper.no_speech_token})
    prompt = Prompt([whisper.generation.decoder_start_token_id], audio)
    tree = await search(prompt, SearchSpec((len(allowed),), 1, Rules(allowed=allowed)), None)
    best = {beam.token_ids[0]: math.exp(beam.logprob) for beam in tree.beams()}
    no_speech = best.pop(whisper.no_speech_token, 0)
    chances = {codes[token]: chance for token, chance in best.items()} or {"en": 1.0}
    language, chance = next(iter(chances.items()))
    return Impression(language, chance / sum(chances.values()), no_speech)


def vote(impressions: Iterable[Impression]) -> str:
    votes: dict[str, float] = defaultdict(float)
    for impression in impressions:
        votes[impression.language] += impression.share
    return max(votes, key=votes.__getitem__)


async def hears_words(
    whisper: "Whisper",
    search: Search,
    audio: Spectrogram,
    own: Impression,
    language: str | None,
    detected: bool,
) -> bool:
    """A second opinion, where the voice detector `detected` next to nothing, or nothing.

    The text is an unsteered one of its own, as a forced answer says nothing of the sound.
    """
    # A pruned model never says that nobody spoke, and is sure of its stock phrases.
    if own.no_speech >= NO_SPEECH or (whisper.is_pruned and own.share < 0.9):
        return False
    spec = SearchSpec((1,), _OPENING_TOKENS, whisper.rules, whisper.first_rules, 1, True)
    prompt = Prompt(whisper.prompt_tokens(language or own.language), audio)
    greedy = (await search(prompt, spec, None)).greedy()
    (text,) = whisper.vocabulary.texts([greedy.token_ids])
    if len(WORD.findall(text)) <= (0 if detected else _STOCK_PHRASE_WORDS):
        return False
    return greedy.token_logprobs[0] > SURE_OF_TOKEN or (own.sure and greedy.score > SURE_OF_TEXT)
