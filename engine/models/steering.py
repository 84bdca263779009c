"""Turns the options that are text into one model's tokens, and refuses those that cannot work."""

import re
from weakref import WeakKeyDictionary

from engine.errors import Refusal
from engine.models.base import Family
from engine.options import Options
from engine.search.spec import Hotword, SearchSpec, Steering
from engine.search.steering.closed_set import ClosedSet
from engine.search.steering.grammars import Pattern, PatternError, json_grammar, regex_grammar
from engine.search.steering.text import Lexicon, Phrases, fold
from engine.words import is_unspaced

_LEXICONS: WeakKeyDictionary[Family, Lexicon] = WeakKeyDictionary()


def steering(family: Family, options: Options) -> Steering:
    for name in ("hotwords", "banned_words"):
        if wordless := [text for text in getattr(options, name) if not fold(text)]:
            raise Refusal(f"{name} match whole words, and {wordless[0]!r:.40} holds none.")
    prefix = options.prefix.lstrip()
    if options.banned_words:
        words = f" {fold(prefix)} "
        if Phrases(options.banned_words).closed_since(words, 0):
            raise Refusal("The prefix holds one of the banned words.")
    # A space belongs to the token after it, so a prefix that ends in one only demands it.
    prefix_tokens = _answer_tokens(family, prefix.rstrip(" "))
    result = Steering(
        prefix=prefix_tokens,
        space_after_prefix=prefix.endswith(" "),
        choices=ClosedSet.of(_answer_tokens(family, text) for text in options.choices),
        grammar=_grammar(family, options, prefix_tokens),
        hotwords=_hotwords(family, options),
        banned_words=options.banned_words,
        stop=options.stop,
        no_repeat_ngram_size=options.no_repeat_ngram_size,
        distinct=options.distinct,
        diversity_rate=options.diversity_rate,
        margin=options.margin,
    )
    if result.reads_text:
        _lexicon(family)  # any trouble with the tokenizer comes now, and not inside an engine
    return result


def lexicon_for(family: Family, spec: SearchSpec) -> Lexicon | None:
    return _lexicon(family) if spec.steering.reads_text else None


def _lexicon(family: Family) -> Lexicon:
    if family not in _LEXICONS:
        vocabulary, stops = family.vocabulary, family.rules.stop_tokens
        tokenizer = vocabulary.tokenizer.backend_tokenizer
        special = [id_ for id_, t in tokenizer.get_added_tokens_decoder().items() if t.special]
        unused = range(tokenizer.get_vocab_size(), vocabulary.size)
        textless = frozenset(
            token
            for token in (*special, *unused, *vocabulary.silent, *stops)
            if token < vocabulary.size
        )
        lexicon = Lexicon(tokenizer.to_str(), vocabulary.size, stops, textless)
        try:
            lexicon.tokenizer  # noqa: B018
        except ValueError as error:
            raise Refusal(
                f"{family.model_id}'s tokenizer is of a kind that llguidance cannot read, "
                "so options that depend on a beam's text do not work with it."
            ) from error
        _LEXICONS[family] = lexicon
    return _LEXICONS[family]


def _answer_tokens(family: Family, text: str) -> tuple[int, ...]:
    """As the model itself would write `text` at the start of its answer."""
    spaced = text and family.leading_space and not is_unspaced(text[0])
    return _tokens(family, " " + text if spaced else text)


def _tokens(family: Family, text: str) -> tuple[int, ...]:
    vocabulary = family.vocabulary
    tokens = tuple(vocabulary.encode(text))
    if any(token in vocabulary.silent or token >= vocabulary.size for token in tokens):
        raise Refusal(f"{text.strip()!r:.40} holds one of {family.model_id}'s control tokens.")
    return tokens


def _hotwords(family: Family, options: Options) -> tuple[Hotword, ...]:
    """Every usual way to write a word is worth the same, however many tokens it takes."""
    if not options.hotword_boost:
        return ()
    hotwords = []
    for index, word in enumerate(" ".join(text.split()) for text in options.hotwords):
        worth = options.hotword_boost * len(_tokens(family, " " + word))
        cases = (word, word.lower(), word[0].upper() + word[1:], word.capitalize())
        for form in dict.fromkeys((*cases, word.title(), word.upper())):
            hotwords += [Hotword(_tokens(family, lead + form), worth, index) for lead in (" ", "")]
    return tuple(hotwords)


def _grammar(family: Family, options: Options, prefix: tuple[int, ...]) -> str:
    name = "json_schema" if options.regex is None else "regex"
    try:
        if options.regex is not None:
            grammar = regex_grammar(options.regex, family.leading_space)
        elif isinstance(options.json_schema, dict):
            grammar = json_grammar(options.json_schema, family.leading_space)
        else:
            return ""
        pattern = Pattern.start(grammar, _lexicon(family))
        pattern.rehearse()
    except PatternError as error:
        raise Refusal(f"The {name} cannot be used: {_reason(str(error)):.200}.") from error
    if not pattern.accepts(prefix):
        raise Refusal(f"No text that obeys the {name} starts with the prefix.")
    return grammar


def _reason(error: str) -> str:
    """llguidance quotes the grammar that it was given, which is not what the user typed."""
    if re.search("fuel exhausted|too many|too big|too large|too complex|limit", error):
        return "it is too complex"
    if "does not fetch" in error:
        return "a $ref may point only inside the schema"
    if "lookarounds not supported" in error:
        return r"word boundaries such as \b, and anchors inside it, are not supported"
    found = re.search(r"^error: (.*)", error, re.MULTILINE)
    line = found[1] if found else error.splitlines()[0]
    return re.sub(r"^at \d+\(\d+\): (failed to compile JSON schema: )?", "", line).rstrip(".")
