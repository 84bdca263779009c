"""What differs by model family: prompts, media packing, masks and limits."""

from functools import cache

from transformers import AutoConfig, PreTrainedConfig

from engine.errors import Refusal, first_line
from engine.models.base import Family
from engine.models.smolvlm import SmolVLM
from engine.models.whisper import Whisper

_FAMILIES: dict[str, type[Family]] = {"whisper": Whisper, "smolvlm": SmolVLM, "idefics3": SmolVLM}


@cache
def family_of(model_id: str) -> type[Family]:
    """Reads the model's config and nothing more."""
    try:
        config: PreTrainedConfig = AutoConfig.from_pretrained(model_id, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise Refusal(f"The model {model_id!r} cannot be loaded: {first_line(error)}.") from error
    if config.model_type not in _FAMILIES:
        raise Refusal(
            f"{model_id} is a {config.model_type} model; mmbeam runs Whisper and SmolVLM models."
        )
    return _FAMILIES[config.model_type]
