"""A toy tokenizer, and the steered search written as plainly as possible: every pair, every time.

The reference judges whole texts with `re`, and shares no code with the engine.
"""

import re
from dataclasses import replace

import numpy as np
import torch
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from engine.search.batch import group_searches, padded
from engine.search.record import Record
from engine.search.spec import Hotword, Rules, SearchSpec, Steering
from engine.search.steering.closed_set import ClosedSet
from engine.search.steering.guide import Guide
from engine.search.steering.step import steered_step
from engine.search.steering.text import Lexicon
from engine.search.step import beam_step
from engine.search.tree import Tree
from tests.reference import Path, ended, masked
from tests.search.toy import Toy

PIECES = ["a", "b", "A", " ", ",", " a", " b", "ab", " A", "b,", "", "", ""]
SILENT, STOPS = 10, frozenset({11, 12})
RULES = Rules(STOPS)


def make_lexicon(pieces, merges=()):
    """The last three pieces are special: a silent token and two stop tokens."""
    vocabulary = {piece.replace(" ", "Ġ"): token for token, piece in enumerate(pieces[:-3])}
    tokenizer = Tokenizer(models.BPE(vocabulary, list(merges)))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|silent|>", "<|stop|>", "<|end|>"])
    special = range(len(pieces) - 3, len(pieces))
    return Lexicon(tokenizer.to_str(), len(pieces), frozenset(special[1:]), frozenset(special))


LEXICON = make_lexicon(PIECES)


def toy(seed):
    return Toy(seed, len(PIECES), 0, STOPS)


def steered(widths, max_tokens, length_penalty=1.0, choices=(), **steering):
    spec = SearchSpec(widths, max_tokens, RULES, length_penalty=length_penalty)
    return replace(spec, steering=Steering(choices=ClosedSet.of(choices), **steering))


def text_of(tokens):
    return "".join(PIECES[token] for token in tokens)


def words_of(tokens):
    return tuple(re.findall(r"\w+", text_of(tokens).lower()))


class Run:
    def __init__(self, model, spec, lexicon):
        self.model, self.tree, self.guide = model, Tree(spec), Guide(spec, lexicon)
        self.prefixes, self.totals = [(), ()], [0, 0]

    def shape(self):
        step, spec = len(self.tree.records), self.tree.spec
        return spec.rules_at(step), 0 if self.tree.beams_done else spec.width(step)

    def advance(self, record):
        self.tree.add(record)
        kept = range(record.live.stop)
        pairs = zip(record.parents[kept], record.tokens[kept].tolist(), strict=True)
        self.prefixes = [(*self.prefixes[parent + 1], token) for parent, token in pairs]
        self.totals = record.totals[kept]


def run_together(pairs, lexicon=LEXICON):
    """The engine's own step, driven as a backend drives it."""
    runs = [Run(*pair, lexicon) for pair in pairs]
    while active := [run for run in runs if not run.tree.done]:
        for group in group_searches(active, Run.shape):
            logits = torch.stack([run.model.logits(p) for run in group for p in run.prefixes])
            numbers = iter(range(len(logits)))
            rows = padded([[next(numbers) for _ in run.prefixes] for run in group], 0, np.int64)
            widths, rules = [run.shape()[1] for run in group], group[0].shape()[0]
            if rules.steered:
                guides = [run.guide for run in group]
                records = steered_step(logits, torch.tensor(rows), guides, widths, rules)
            else:
                totals = torch.tensor(padded([run.totals for run in group], -np.inf, np.float32))
                choices = beam_step(logits, torch.tensor(rows), totals, max(1, *widths), rules)
                records = choices.pack().numpy()
            for run, packed, width in zip(group, records, widths, strict=True):
                run.advance(Record.cut(packed, width))
    return [run.tree for run in runs]


def run_alone(model, spec, lexicon=LEXICON):
    return run_together([(model, spec)], lexicon)[0]


def holds_stop_string(tokens, spec):
    if len(tokens) <= max(len(spec.steering.prefix), spec.min_tokens):
        return False
    text, before = text_of(tokens).lstrip(), text_of(tokens[:-1]).lstrip()
    ends = range(len(before) + 1, len(text) + 1)
    return any(text[:end].endswith(spec.steering.stop) for end in ends)


def has_ended(tokens, spec):
    return tokens[-1] in STOPS or holds_stop_string(tokens, spec)


def banned_in(tokens, spec, at_the_end):
    """Unless `at_the_end`, a word that could still grow longer does not count."""
    boundary = r"\b" if at_the_end else r"\W"
    phrases = (r"\W+".join(words.split()) for words in spec.steering.banned_words)
    return any(re.search(rf"(?i)\b{p}{boundary}", text_of(tokens)) for p in phrases)


def permitted(tokens, spec):
    steering, length, stops = spec.steering, len(tokens), tokens[-1] in STOPS
    if stops and length <= spec.min_tokens:
        return False
    forced, size = length <= len(steering.prefix), steering.no_repeat_ngram_size
    if forced and tokens != steering.prefix[:length]:
        return False
    earlier = [tokens[at : at + size] for at in range(length - size)]
    if size and not forced and tokens[-size:] in earlier:
        return False
    wants_space = steering.space_after_prefix and length == len(steering.prefix) + 1
    if wants_space and not PIECES[tokens[-1]].startswith(" "):
        return False
    if steering.choices and not any(
        tokens[:-1] == choice if stops else tokens == choice[:length] for choice in steering.choices
    ):
        return False
    return not banned_in(tokens, spec, has_ended(tokens, spec) or length == spec.max_tokens)


def bonus(tokens, spec):
    """The best sum over hotwords that do not overlap, the last of which may be under way."""

    def splits_a_word(at):
        before, piece = text_of(tokens[:at]), PIECES[tokens[at]]
        return tokens[at] not in STOPS and before[-1:].isalpha() and piece[:1] not in (" ", ",")

    done, best = has_ended(tokens, spec), 0
    kept = [0] * (len(tokens) + 1)
    for at in range(len(tokens)):
        kept[at] = max(kept[: at + 1])
        for word, worth, _ in spec.steering.hotwords if not splits_a_word(at) else ():
            end, rest = at + len(word), tokens[at:]
            if tokens[at:end] == word and (end == len(tokens) or not splits_a_word(end)):
                kept[end] = max(kept[end], kept[at] + worth)
            if not done and rest == word[: len(rest)]:
                best = max(best, kept[at] + worth * len(rest) / len(word))
    return max(best, *kept)


def at_risk(path, spec):
    return len(path.tokens) > len(spec.steering.prefix) and banned_in(path.tokens, spec, True)


def children(path, model, spec):
    length = len(path.tokens) + 1
    dictated = spec.steering.choices or length <= len(spec.steering.prefix)
    row = masked(model.next_logprobs([path.tokens])[0], RULES if dictated else spec.rules)
    if at_risk(path, spec):
        row[row < np.log(0.05)] = -np.inf
    paths = [Path((*path.tokens, token), path.logprob + row[token]) for token in range(len(row))]
    return [path for path in paths if np.isfinite(path.logprob) and permitted(path.tokens, spec)]


def beam_search(model, spec):
    steering, keep = spec.steering, spec.width(spec.max_tokens - 1)
    live, finished, pace = [Path((), np.float32(0))], [], -np.inf

    def merit(path):
        return float(path.logprob) + bonus(path.tokens, spec)

    for length in range(1, spec.max_tokens + 1):
        width = spec.width(length - 1)
        pairs = [(rank, c) for rank, path in enumerate(live) for c in children(path, model, spec)]
        pairs.sort(key=lambda pair: -merit(pair[1]) - steering.diversity_rate * pair[0])
        live, new = [], []
        for _, path in pairs:
            if len(live) == width:
                break
            if has_ended(path.tokens, spec):
                repeat = steering.choices and path.tokens[:-1] in [p.tokens[:-1] for p in new]
                if len(live) + len(new) < width and not repeat:
                    new.append(path)
                continue
            if sum(at_risk(beam, spec) for beam in [*live, path]) <= width // 2:
                live.append(path)
        live.sort(key=lambda path: -path.logprob)
        if steering.margin:
            safe = [path for path in live + new if not at_risk(path, spec)]
            best = max([pace * length**spec.length_penalty, *map(merit, safe)])
            live, new = (
                [p for p in ps if merit(p) >= best - steering.margin] for ps in (live, new)
            )
            pace = max([pace, *(merit(path) / length**spec.length_penalty for path in new)])
        finished += [ended(path, spec, "stop") for path in new]
        if length == spec.max_tokens:
            finished += [ended(path, spec, "length") for path in live]
        finished = sorted(finished, key=lambda path: -path.score)[:keep]
        if not live or (
            len(finished) == keep and ended(live[0], spec, "").score <= finished[-1].score
        ):
            break
    return finished


def greedy(model, spec):
    path = Path((), np.float32(0))
    for _ in range(spec.max_tokens):
        options = children(path, model, spec)
        options = [child for child in options if not at_risk(child, spec)] or options
        if not options:
            return ended(path, spec, "blocked") if path.tokens else None
        path = max(options, key=lambda child: child.logprob)
        if has_ended(path.tokens, spec):
            return ended(path, spec, "stop")
    return ended(path, spec, "length")


def plain(path):
    return tuple(path.token_ids), path.logprob, path.score, path.finish_reason


def assert_steered_tree_is_right(tree, model):
    assert tree.done
    assert list(map(plain, tree.beams())) == beam_search(model, tree.spec)
    if expected := greedy(model, tree.spec):
        assert plain(tree.greedy()) == expected
    for path in tree.beams()[:2]:
        tokens = path.token_ids
        rows = model.next_logprobs([tokens[:length] for length in range(len(tokens))])
        assert path.token_logprobs == [row[t] for row, t in zip(rows, tokens, strict=True)]


def some(strategy, most):
    return st.lists(strategy, min_size=1, max_size=most, unique=True).map(tuple)


@st.composite
def steered_specs(draw):
    runs = st.lists(st.integers(0, SILENT - 1), min_size=1, max_size=3).map(tuple)
    shared = {
        "hotwords": some(st.builds(Hotword, runs, st.sampled_from([1.5, 6.0])), 4),
        "banned_words": some(st.sampled_from(["a", "ab", "B", "a b", "ba"]), 2),
        "no_repeat_ngram_size": st.integers(1, 3),
        "diversity_rate": st.sampled_from([0.3, 5.0]),
        "margin": st.sampled_from([0.5, 3.0]),
    }
    free = {
        "prefix": runs,
        "space_after_prefix": st.booleans(),
        "stop": some(st.sampled_from([",", "ab", "a a", " "]), 2),
    }
    steering = draw(
        st.fixed_dictionaries({}, optional=shared | free)
        | st.fixed_dictionaries({"choices": some(runs, 12).map(ClosedSet.of)}, optional=shared)
        | st.fixed_dictionaries({"prefix": runs})
    )
    return SearchSpec(
        widths=draw(st.lists(st.integers(1, 9), min_size=1, max_size=4).map(tuple)),
        max_tokens=draw(st.integers(4, 8)),
        rules=Rules(STOPS, draw(st.sampled_from([frozenset(), frozenset({0, 5})]))),
        length_penalty=draw(st.sampled_from([1.0, 0.0])),
        min_tokens=draw(st.sampled_from([0, 0, 3])),
        steering=Steering(**steering),
    )


def steered_batches():
    return st.lists(
        st.tuples(st.integers(0, 999).map(toy), steered_specs()), min_size=1, max_size=3
    )
