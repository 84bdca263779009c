"""From options to a search, with real tokenizers and no weights."""

import pytest

from benchmarks.inputs import family_of
from engine import Options, Refusal
from engine.models.spec import search_spec
from tests.oracles import SMOLVLM, WHISPER

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def whisper():
    return family_of(WHISPER)


def spec_of(family, **options):
    return search_spec(family, Options.parse(options), 4, 64)


@pytest.mark.parametrize(("model", "space"), [(WHISPER, " "), (SMOLVLM, " "), (SMOLLM, "")])
def test_text_is_tokenised_as_the_model_starts_an_answer(model, space):
    family = family_of(model)
    expected = tuple(family.vocabulary.encode(f"{space}Yes it is"))
    choices = spec_of(family, choices=[" Yes it is", "Yes it is\n"]).steering.choices
    assert list(choices) == [expected]
    steering = spec_of(family, prefix=" Yes it is ").steering
    assert (steering.prefix, steering.space_after_prefix) == (expected, True)


def test_chinese_starts_with_no_space(whisper):
    assert spec_of(whisper, prefix="你好").steering.prefix == tuple(
        whisper.vocabulary.encode("你好")
    )


def test_choices_set_the_defaults_for_an_exact_ranking(whisper):
    choices = ["one two three", *range(19)]
    spec = spec_of(whisper, choices=choices, length_penalty=2, early_stopping=True)
    assert (spec.widths, spec.max_tokens) == ((20,), 4)
    assert (spec.length_penalty, spec.early_stopping) == (0, False)
    assert spec_of(whisper, choices=choices, widths="2,1024").widths == (2, 20)


def test_only_the_steps_that_need_the_host_are_steered(whisper):
    def steered_steps(**options):
        spec = spec_of(whisper, **options)
        return [step for step in range(5) if spec.rules_at(step).steered]

    blank = dict.fromkeys(("choices", "regex", "json_schema", "prefix", "hotwords", "stop"), "")
    assert steered_steps(**blank, min_tokens=3) == []
    assert steered_steps(prefix="one two") == [0, 1]
    assert steered_steps(margin=3) == [0, 1, 2, 3, 4]


def test_a_lone_text_is_one_item_and_the_widths_have_other_names():
    options = Options.parse({"choices": "a, b", "hotwords": " ox ", "num_beams": 3, "widths": "3"})
    assert (options.choices, options.hotwords, options.widths) == (("a, b",), ("ox",), (3,))
    assert Options.parse({"stop": "\n", "beam_width": 2}) == Options(stop=("\n",), widths=(2,))


REFERENCES = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}]} for n in range(1100)}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"num_beams": 2, "beam_width": 3}, "given twice, as beam_width and num_beams"),
        ({"choices": "a", "regex": "a"}, "choices and regex cannot be used together"),
        ({"json_schema": {}, "stop": "}"}, "json_schema and stop cannot"),
        ({"choices": ["a", " "]}, "blank text, at position 2"),
        ({"choices": [["a"]]}, "a text or a list of texts"),
        ({"choices": ["\ud800"]}, "valid Unicode"),
        ({"choices": ["a"] * 100_001}, "limit is 100,000"),
        ({"choices": "<|0.72|>"}, "control tokens"),
        ({"choices": ["a", "b c d"], "max_tokens": 3}, "'b c d' needs 4 tokens"),
        ({"prefix": "a " * 445}, "prefix needs 445 tokens.*room for 444"),
        ({"min_tokens": 9, "max_tokens": 8}, "min_tokens needs 9"),
        ({"no_repeat_ngram_size": 2**64}, "less than or equal to 1000000"),
        ({"prefix": "An Ox, then", "banned_words": "ox"}, "prefix holds one of the banned"),
        ({"prefix": "b", "regex": "a.*"}, "starts with the prefix"),
        ({"hotwords": "?!"}, "whole words"),
        ({"regex": "(a"}, "regex cannot be used: unclosed group"),
        ({"regex": "a\\"}, "lone backslash"),
        ({"regex": "(?=a)"}, "look-around"),
        ({"regex": r"\ba"}, "word boundaries"),
        ({"regex": " a"}, "no answer matches"),
        ({"regex": "(.*a){200}"}, "too complex"),
        ({"regex": "((a{1000}){1000}){1000}"}, "too complex"),
        ({"regex": "(" * 2000 + ")" * 2000}, "nested"),
        ({"json_schema": "{"}, "not JSON"),
        ({"json_schema": "[" * 40_000}, "not JSON"),
        ({"json_schema": "[1]"}, "a JSON object"),
        ({"json_schema": {"type": "text"}}, "Invalid type: text"),
        ({"json_schema": {"$ref": "#"}}, "no answer matches"),
        ({"json_schema": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        ({"json_schema": {"$ref": "#/$defs/0", "$defs": REFERENCES}}, "cannot be used"),
    ],
)
def test_what_cannot_work_is_refused_before_any_search(whisper, options, cause):
    with pytest.raises(Refusal, match=cause):
        spec_of(whisper, **options)
