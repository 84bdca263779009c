"""Turns a request's options into a search over one model's tokens."""

from dataclasses import replace

from engine.errors import Refusal
from engine.models.base import Family
from engine.models.steering import steering
from engine.options import Options
from engine.search.spec import SearchSpec, Steering

JSON_TOKENS = 256  # by default; a value that is cut off is of no use
UNREPEATED_TOKENS = 4


def search_spec(
    family: Family, options: Options, prompt_length: int, default_tokens: int
) -> SearchSpec:
    room = family.context_length - prompt_length
    if room < 1:
        raise Refusal(
            f"The prompt and media come to {prompt_length:,} tokens, "
            f"but {family.model_id} holds at most {family.context_length:,}."
        )
    if options.max_tokens and options.max_tokens > room:
        raise Refusal(
            f"max_tokens is {options.max_tokens:,}, but after the prompt "
            f"{family.model_id} has room for {room:,}."
        )
    steered = steering(family, options)
    needed, cause = _fewest_tokens(family, options, steered)
    if needed > (options.max_tokens or room):
        limit = "max_tokens is" if options.max_tokens else f"{family.model_id} has room for"
        raise Refusal(f"{cause} needs {needed:,} tokens, but {limit} {options.max_tokens or room}.")

    if options.json_schema is not None:
        default_tokens = max(default_tokens, JSON_TOKENS)
    if steered.choices:
        default_tokens = 0
    max_tokens = options.max_tokens or min(needed + default_tokens, room)
    widths = options.widths[:max_tokens]
    if steered.choices:
        # No step can hold more beams than there are choices, so no more rows are set aside.
        widths = tuple(min(width, len(steered.choices)) for width in widths)
    return SearchSpec(
        widths=widths,
        max_tokens=max_tokens,
        rules=family.rules,
        first_rules=family.first_rules,
        length_penalty=0.0 if steered.choices else options.length_penalty,
        early_stopping=False if steered.choices else options.early_stopping,
        min_tokens=options.min_tokens,
        steering=steered,
        plain=options.plain,
    )


def without_repeats(spec: SearchSpec, scale: int = 1) -> SearchSpec | None:
    """For a second try, when every beam looped. None if a closed form dictates the repeats.

    `scale` is how many times more tokens than English the language takes.
    """
    if spec.steering.choices or spec.steering.grammar:
        return None
    steered = replace(spec.steering, no_repeat_ngram_size=scale * UNREPEATED_TOKENS)
    return replace(spec, steering=steered)


def _fewest_tokens(family: Family, options: Options, steered: Steering) -> tuple[int, str]:
    """The least that max_tokens can be, and which option makes it so."""
    needs = [(len(steered.prefix), "The prefix"), (options.min_tokens, "min_tokens")]
    if steered.choices:
        longest = steered.choices.longest()
        (text,) = family.vocabulary.texts([longest])
        needs.append((len(longest) + 1, f"With its stop token, the choice {text!r:.40}"))
    return max(needs)
