"""What differs between families of chat models. The rest is their own processor and template."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Traits:
    modalities: tuple[str, ...] = ()
    # Images become square tiles of one size, or one grid of patches in the image's own shape.
    layout: Literal["tiles", "patches"] | None = None
    one_tile: Mapping[str, Any] = field(default_factory=dict)  # stops the processor's tiling
    image_tokens: int = 258  # about what an image costs at detail low
    frames: range = range(4, 33)  # the bounds of the default of one a second
    frames_as_images: bool = False
    # M-RoPE: a patch's position is its time, row and column. A video's time then either advances
    # by so many positions a second, or is written into the prompt before each frame.
    positions_a_second: int = 0
    times_in_words: bool = False
    bounds_whole_video: bool = False  # the processor's pixel bounds are not for each frame
    model_class: str = "AutoModelForImageTextToText"

    @property
    def uses_mrope(self) -> bool:
        return self.times_in_words or self.positions_a_second > 0


_SMOLVLM = Traits(
    ("image", "video"),
    "tiles",
    one_tile={"do_image_splitting": False},
    image_tokens=67,
    frames=range(4, 9),
    frames_as_images=True,
)
_INTERNVL = Traits(("image", "video"), "tiles", {"crop_to_patches": False}, frames=range(4, 17))

# By the config's `model_type`.
FAMILIES = {
    "smolvlm": _SMOLVLM,
    "idefics3": _SMOLVLM,
    "internvl": _INTERNVL,
    "internvl_chat": _INTERNVL,
    "qwen2_audio": Traits(("audio",), model_class="Qwen2AudioForConditionalGeneration"),
    "qwen2_5_vl": Traits(("image", "video"), "patches", positions_a_second=2),
    "qwen3_vl": Traits(("image", "video"), "patches", times_in_words=True, bounds_whole_video=True),
    "qwen2_5_omni": Traits(
        ("audio", "image", "video"),
        "patches",
        positions_a_second=25,
        model_class="Qwen2_5OmniThinkerForConditionalGeneration",
    ),
}

TEXT_ONLY = Traits(model_class="AutoModelForCausalLM")
# Any other vision-language model. Only its processor knows how several images would be batched.
UNLISTED = Traits(("image",))
