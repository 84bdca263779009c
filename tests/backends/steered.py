"""Every steering option at once on a real engine, against transformers' logits on the CPU."""

from functools import cache
from types import SimpleNamespace

import torch

from engine import Options
from engine.models.spec import search_spec
from engine.models.steering import lexicon_for
from tests.checks import assert_beams, backend_of, decode_together, held, wait_until
from tests.search.steered import run_alone

SCHEMA = {"type": "array", "items": {"type": "boolean"}, "minItems": 1, "maxItems": 1}

REQUESTS = [
    {},
    {"choices": ["no", "no way", "yes"]},
    {"prefix": "So", "widths": "3,1,4", "min_tokens": 6},
    {"margin": 1.5, "widths": 5, "diversity_rate": 0.2},
    {"distinct": True, "hotwords": "ox", "hotword_boost": 5, "stop": "warm"},
    {"banned_words": "today", "no_repeat_ngram_size": 1},
    {"regex": "[a-c]{2}", "widths": 2},
    {"json_schema": SCHEMA, "widths": 2, "max_tokens": 9},
]


def assert_steering_equals_the_reference(decoder, media, oracle, **shared):
    requests = [
        {"widths": 3, "max_tokens": 8, "plain": True, **shared, **options} for options in REQUESTS
    ]
    results = decode_together(decoder, [(media, options) for options in requests])
    wait_until(lambda: held(backend_of(decoder)) == 0)

    family = backend_of(decoder)._family
    logits = cache(lambda tokens: torch.tensor(oracle.next_logprobs([tokens])[0]))
    for options, result in zip(requests, results, strict=True):
        spec = search_spec(family, Options.parse(options), len(oracle.prompt), 64)
        tree = run_alone(SimpleNamespace(logits=logits), spec, lexicon_for(family, spec))
        for found, paths in ((result.beams, tree.beams()), ([result.greedy], [tree.greedy()])):
            assert_beams(found, [(path.token_ids, path.score) for path in paths])
