"""InternVL's original form, which transformers does not know, without the code that it ships."""

from typing import Any

import transformers as hf
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

# The layout of the `-hf` form, so that both forms see the same prompt.
_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% for part in message.content %}"
    "{{ {'image': '<IMG_CONTEXT>\n', 'video': '<video>\n'}.get(part.type, part.text) }}"
    "{% endfor %}<|im_end|>\n{% endfor %}{{ '<|im_start|>assistant\n' }}"
)


class InternVLChatConfig(hf.PreTrainedConfig):
    model_type = "internvl_chat"
    has_no_defaults_at_init = True

    def __init__(self, **settings: Any) -> None:
        # The file says `llm_config`. vLLM reads `text_config`, which a saved copy has instead.
        text = {**(settings.pop("llm_config", None) or settings.pop("text_config", None) or {})}
        text.pop("auto_map", None)
        if (kind := text.pop("model_type", "qwen2")) not in hf.CONFIG_MAPPING:
            raise ValueError(f"transformers does not know its {kind} text model; use its -hf form")
        self.text_config = hf.AutoConfig.for_model(kind, **text)
        self.vision_config = hf.PreTrainedConfig(**settings.pop("vision_config", {}))
        super().__init__(**settings)


hf.AutoConfig.register(InternVLChatConfig.model_type, InternVLChatConfig)


def processor(folder: str, config: Any) -> Any:
    names = {"start_image_token": "<img>", "end_image_token": "</img>"}
    names["context_image_token"] = "<IMG_CONTEXT>"
    tokenizer = hf.AutoTokenizer.from_pretrained(
        folder, trust_remote_code=False, extra_special_tokens=names
    )
    tokenizer.video_token = "<video>"  # only ever replaced as text, so it needs no id
    edge = config.vision_config.image_size
    pixels = {
        "size": {"height": edge, "width": edge},
        "image_mean": IMAGENET_DEFAULT_MEAN,
        "image_std": IMAGENET_DEFAULT_STD,
    }
    return hf.InternVLProcessor(
        hf.GotOcr2ImageProcessor(max_patches=config.max_dynamic_patch, **pixels),
        tokenizer,
        hf.InternVLVideoProcessor(**pixels),
        image_seq_length=int(edge // config.vision_config.patch_size * config.downsample_ratio)
        ** 2,
        chat_template=_TEMPLATE,
    )
