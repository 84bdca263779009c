"""Turns a request's options into a search over one model's tokens."""

from engine.errors import Refusal
from engine.models.base import Family
from engine.options import Options
from engine.search.spec import SearchSpec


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
    max_tokens = options.max_tokens or min(default_tokens, room)
    return SearchSpec(
        widths=options.widths[:max_tokens],
        max_tokens=max_tokens,
        rules=family.rules,
        first_rules=family.first_rules,
        length_penalty=options.length_penalty,
        early_stopping=options.early_stopping,
    )
