"""Tiny checkpoints of each family, with seeded random weights, from transformers' own classes.

They share a byte-level vocabulary, so that they need no download and also run on a bare GPU host.
"""

import json
import re
import shutil
from pathlib import Path

import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from tokenizers import pre_tokenizers
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

SPECIAL = [
    *(f"<|{name}|>" for name in ("endoftext", "im_start", "im_end", "vision_start", "vision_end")),
    *(f"<|{name}|>" for name in ("image_pad", "AUDIO", "audio_bos", "audio_eos")),
    *("<img>", "</img>", "<IMG_CONTEXT>", "<video>", "<|video_pad|>"),
]
ALPHABET = sorted(pre_tokenizers.ByteLevel.alphabet())
ID = {token: index for index, token in enumerate([*ALPHABET, *SPECIAL])}
STOPS = [ID["<|im_end|>"], ID["<|endoftext|>"]]

TEXT = {
    "vocab_size": 320,  # wider than the tokenizer, as real models' are
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 4096,
    "initializer_range": 0.1,
    "bos_token_id": None,
    "eos_token_id": STOPS[0],
    "pad_token_id": STOPS[1],
}
MROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [8, 12, 12]}
AREA = {"shortest_edge": 3136, "longest_edge": 12845056}
PATCHES = {"depth": 2, "hidden_size": 64, "intermediate_size": 128, "num_heads": 1}
PATCHES |= {"out_hidden_size": 128, "initializer_range": 0.1}
AUDIO = {"d_model": 64, "encoder_layers": 1, "encoder_attention_heads": 1, "encoder_ffn_dim": 128}
AUDIO |= {"num_mel_bins": 128, "initializer_range": 0.1}
TILES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1}
TILES |= {"num_attention_heads": 2, "initializer_range": 0.1}
QWEN_IDS = {
    f"{name}_token_id": ID[f"<|{token}|>"]
    for name, token in {
        "image": "image_pad",
        "video": "video_pad",
        "vision_start": "vision_start",
        "vision_end": "vision_end",
    }.items()
}
QWEN_PARTS = {
    "image": "<|vision_start|><|image_pad|><|vision_end|>",
    "video": "<|vision_start|><|video_pad|><|vision_end|>",
    "audio": "<|audio_bos|><|AUDIO|><|audio_eos|>",
}


def _tokenizer(without=None, **names):
    vocabulary = {token: index for token, index in ID.items() if token != without}
    tokenizer = hf.Qwen2Tokenizer(
        vocab=vocabulary, merges=[], eos_token="<|im_end|>", extra_special_tokens=names
    )
    tokenizer.add_tokens([token for token in SPECIAL if token != without], special_tokens=True)
    return tokenizer


def _template(parts=None):
    content = "{{ messages[0].content }}"
    if parts:
        content = (
            "{% for part in messages[0].content %}"
            f"{{{{ {parts!r}.get(part.type, part.text) }}}}"
            "{% endfor %}"
        )
    return f"<|im_start|>user\n{content}<|im_end|>\n<|im_start|>assistant\n{{{{ '' }}}}"


def _text_only(kind, config):
    tokenizer = _tokenizer()
    tokenizer.chat_template = _template()
    return kind, config, tokenizer


def gemma3_text():
    """Sliding and full layers mixed, and capped logits."""
    config = hf.Gemma3TextConfig(
        **TEXT,
        head_dim=64,
        sliding_window=24,
        layer_types=["sliding_attention", "full_attention"],
        final_logit_softcapping=3.0,
    )
    return _text_only(hf.Gemma3ForCausalLM, config)


def mistral():
    """Every layer slides, so vLLM frees the leader's blocks behind the window."""
    return _text_only(hf.MistralForCausalLM, hf.MistralConfig(**TEXT, sliding_window=24))


def qwen2_audio():
    config = hf.Qwen2AudioConfig(
        audio_config=AUDIO,
        text_config={"model_type": "qwen2", **TEXT},
        audio_token_index=ID["<|AUDIO|>"],
    )
    processor = hf.Qwen2AudioProcessor(hf.WhisperFeatureExtractor(128), _tokenizer())
    return hf.Qwen2AudioForConditionalGeneration, config, processor


def qwen2_5_vl():
    config = hf.Qwen2_5_VLConfig(
        text_config={**TEXT, "rope_parameters": {**MROPE}},
        vision_config={**PATCHES, "fullatt_block_indexes": [1], "tokens_per_second": 2},
        **QWEN_IDS,
    )
    processor = hf.Qwen2_5_VLProcessor(
        hf.Qwen2VLImageProcessor(size=AREA),
        _tokenizer(),
        hf.Qwen2VLVideoProcessor(size=AREA),
        _template(QWEN_PARTS),
    )
    return hf.Qwen2_5_VLForConditionalGeneration, config, processor


def qwen3_vl(text=None, vision=None):
    rope = {**MROPE, "mrope_section": [12, 10, 10], "mrope_interleaved": True}
    config = hf.Qwen3VLConfig(
        text_config={**TEXT, "head_dim": 64, "rope_parameters": rope, **(text or {})},
        vision_config={**PATCHES, "deepstack_visual_indexes": [0], **(vision or {})},
        **QWEN_IDS,
    )
    size = {"shortest_edge": 65536, "longest_edge": 16777216}
    processor = hf.Qwen3VLProcessor(
        hf.Qwen2VLImageProcessor(patch_size=16, size=size),
        _tokenizer(),
        hf.Qwen3VLVideoProcessor(size={"shortest_edge": 4096, "longest_edge": 25165824}),
        _template(QWEN_PARTS),
    )
    return hf.Qwen3VLForConditionalGeneration, config, processor


def qwen2_5_omni():
    thinker = {
        "text_config": {**TEXT, "rope_parameters": {**MROPE}},
        "vision_config": {**PATCHES, "fullatt_block_indexes": [1], "tokens_per_second": 25},
        "audio_config": {**AUDIO, "output_dim": 128},
        "audio_token_index": ID["<|AUDIO|>"],
        "image_token_index": ID["<|image_pad|>"],
        "video_token_index": ID["<|video_pad|>"],
        "audio_start_token_id": ID["<|audio_bos|>"],
        "audio_end_token_id": ID["<|audio_eos|>"],
        "vision_start_token_id": ID["<|vision_start|>"],
        "vision_end_token_id": ID["<|vision_end|>"],
    }
    names = {"image": "image_pad", "video": "video_pad", "audio": "AUDIO"}
    names |= {"vision_bos": "vision_start", "vision_eos": "vision_end"}
    names |= {"audio_bos": "audio_bos", "audio_eos": "audio_eos"}
    processor = hf.Qwen2_5OmniProcessor(
        hf.Qwen2VLImageProcessor(size=AREA),
        hf.Qwen2VLVideoProcessor(size=AREA),
        hf.WhisperFeatureExtractor(128, chunk_length=300),
        _tokenizer(**{f"{name}_token": f"<|{token}|>" for name, token in names.items()}),
        _template(QWEN_PARTS),
    )
    config = hf.Qwen2_5OmniConfig(thinker_config=thinker, enable_audio_output=False)
    return hf.Qwen2_5OmniForConditionalGeneration, config, processor


INTERNVL_TEXT = {"model_type": "qwen2", "architectures": ["Qwen2ForCausalLM"], **TEXT}
INTERNVL_TEXT["rope_parameters"] = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}


def internvl():
    config = hf.InternVLConfig(
        text_config={**INTERNVL_TEXT},
        vision_config={**TILES, "attention_bias": True},
        image_token_id=ID["<IMG_CONTEXT>"],
        tie_word_embeddings=False,
    )
    names = {"start_image": "<img>", "end_image": "</img>", "context_image": "<IMG_CONTEXT>"}
    names["video"] = "<video>"
    pixels = {"image_mean": IMAGENET_DEFAULT_MEAN, "image_std": IMAGENET_DEFAULT_STD}
    processor = hf.InternVLProcessor(
        hf.GotOcr2ImageProcessor(size={"height": 448, "width": 448}, **pixels),
        _tokenizer(**{f"{name}_token": token for name, token in names.items()}),
        hf.InternVLVideoProcessor(**pixels),  # at 384 pixels, which the model does not take
        chat_template=_template({"image": "<IMG_CONTEXT>\n", "video": "<video>\n"}),
    )
    return hf.InternVLForConditionalGeneration, config, processor


def llava():
    """In no table of ours."""
    config = hf.LlavaConfig(
        text_config={"model_type": "llama", **TEXT},
        vision_config={"model_type": "clip_vision_model", **TILES, "image_size": 112}
        | {"patch_size": 14, "num_hidden_layers": 2},
        image_token_index=ID["<|image_pad|>"],
    )
    processor = hf.LlavaProcessor(
        hf.CLIPImageProcessor(size={"shortest_edge": 112}, crop_size=112),
        _tokenizer(image_token="<|image_pad|>"),
        patch_size=14,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=_template({"image": "<|image_pad|>\n"}),
    )
    return hf.LlavaForConditionalGeneration, config, processor


def _original_internvl(twin, folder, video_token):
    """The `-hf` checkpoint's weights, under the names and config that OpenGVLab publishes."""
    weights = load_file(Path(twin) / "model.safetensors")
    for name in [name for name in weights if "vision_tower" in name and "q_proj" in name]:
        parts = [weights.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        weights[name.replace("attention.q_proj", "attn.qkv")] = torch.cat(parts)
    renames = {
        "vision_tower": "vision_model",
        r"encoder\.layer\.": "encoder.layers.",
        r"attention\.projection_layer": "attn.proj",
        "layernorm_before": "norm1",
        "layernorm_after": "norm2",
        "lambda_": "ls",
        "cls_token": "class_embedding",
        r"patch_embeddings\.projection": "patch_embedding",
        "position_embeddings": "position_embedding",
        r"multi_modal_projector\.layer_norm": "mlp1.0",
        r"multi_modal_projector\.linear_1": "mlp1.1",
        r"multi_modal_projector\.linear_2": "mlp1.3",
    }
    for old, new in renames.items():
        weights = {re.sub(old, new, name): tensor for name, tensor in weights.items()}
    folder.mkdir(parents=True)
    save_file(weights, folder / "model.safetensors")
    vision = {**TILES, "model_type": "intern_vit_6b", "image_size": 448, "patch_size": 14}
    vision |= {"hidden_act": "gelu", "norm_type": "layer_norm", "layer_norm_eps": 1e-6}
    vision |= {"qkv_bias": True, "qk_normalization": False, "initializer_factor": 0.1}
    text = {**INTERNVL_TEXT, "rope_theta": 1e4, "tie_word_embeddings": False}
    text["rope_scaling"] = {"type": "dynamic", "rope_type": "dynamic", "factor": 2.0}
    del text["rope_parameters"]
    config = {
        "model_type": "internvl_chat",
        "architectures": ["InternVLChatModel"],
        "auto_map": {"AutoConfig": "configuration_internvl_chat.InternVLChatConfig"},
        "llm_config": text,
        "vision_config": vision,
        **{"downsample_ratio": 0.5, "force_image_size": 448, "select_layer": -1},
        **{"dynamic_image_size": True, "use_thumbnail": True, "ps_version": "v2"},
        **{"min_dynamic_patch": 1, "max_dynamic_patch": 12, "template": "internvl2_5"},
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "configuration_internvl_chat.py").write_text("raise SystemExit('remote code ran')")
    _tokenizer(without=None if video_token else "<|video_pad|>").save_pretrained(folder)
    shutil.copy(Path(twin) / "generation_config.json", folder)


def checkpoint(family, root):
    """The folder, made if it is not there yet."""
    folder = Path(root) / family
    if folder.exists():
        return str(folder)
    if family.startswith("internvl_chat"):
        _original_internvl(checkpoint("internvl", root), folder, family == "internvl_chat")
        return str(folder)
    kind, config, processor = globals()[family]()
    torch.manual_seed(0)
    model = kind(config)
    head = getattr(model, "thinker", model).get_output_embeddings()
    head.weight.data[STOPS] *= 1.5  # so that some beams end
    config.architectures = [kind.__name__]
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    hf.GenerationConfig(eos_token_id=STOPS, pad_token_id=STOPS[1]).save_pretrained(folder)
    return str(folder)
