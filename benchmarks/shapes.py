"""Checkpoints with real models' shapes, made on the spot, so that a GPU run downloads nothing."""

from pathlib import Path
from typing import Any

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers.models.whisper.tokenization_whisper import LANGUAGES

WHISPER = {
    "whisper-toy": {"width": 128, "heads": 2, "encoder": 2, "decoder": 2, "mels": 80},
    "whisper-large": {"width": 1280, "heads": 20, "encoder": 32, "decoder": 32, "mels": 128},
    "whisper-turbo": {"width": 1280, "heads": 20, "encoder": 32, "decoder": 4, "mels": 128},
}
# Text models: width, feed-forward width, layers, heads, key-value heads. Then the vision layers.
SMOLVLM = {
    "vlm-toy": (128, 256, 2, 2, 1, 1),
    "vlm-256m": (576, 1536, 30, 9, 3, 12),
    "vlm-8b": (4096, 14336, 32, 32, 8, 12),
}
# Qwen3-VL, in the same order. Then the vision model's width.
QWEN = {
    "qwen-toy": (128, 256, 2, 2, 1, 2, 64),
    "qwen-2b": (2048, 6144, 28, 16, 8, 24, 1024),
}
SHAPES = (*SMOLVLM, *QWEN, *WHISPER)

_QWEN_TEMPLATE = (
    "<|im_start|>user\n{% for part in messages[0]['content'] %}"
    "{{ part['text'] if part['type'] == 'text' else"
    " '<|vision_start|><|' + part['type'] + '_pad|><|vision_end|>' }}{% endfor %}"
    "<|im_end|>\n<|im_start|>assistant\n{{ '' }}"
)
_SMOLVLM_TEMPLATE = (
    "<|im_start|>User:{% for part in messages[0]['content'] %}"
    "{{ '<image>' if part['type'] == 'image' else part['text'] }}{% endfor %}"
    "<end_of_utterance>\nAssistant:"
)


def make_checkpoint(shape: str, folder: Path, weights: bool) -> str:
    """With `weights`, seeded random ones are saved too. Without, load it with dummy weights."""
    folder /= shape
    make = _whisper if shape in WHISPER else _qwen if shape in QWEN else _smolvlm
    config, processor, generation = make(shape)
    is_toy = shape.endswith("toy")
    if not is_toy:
        config.dtype = torch.float16 if shape in WHISPER else torch.bfloat16
    if weights:
        torch.manual_seed(0)
        # A CPU takes minutes to draw billions of numbers. Toys are the same on every machine.
        with torch.device("cuda" if torch.cuda.is_available() and not is_toy else "cpu"):
            model = getattr(hf, config.architectures[0])._from_config(config)
        model.save_pretrained(folder)
    for part in (config, processor, generation):
        part.save_pretrained(folder)
    return str(folder)


def _vocabulary(words: int, specials: list[str]) -> dict[str, int]:
    """Bytes, filler up to `words`, then the special tokens."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    filler = [f"Ġw{index}" for index in range(words - len(alphabet))]
    return {token: index for index, token in enumerate([*alphabet, *filler, *specials])}


def _whisper(shape: str) -> tuple[Any, Any, Any]:
    """With large-v3's token ids, so that detecting the language is as much work as it is there."""
    tasks = ("translate", "transcribe")
    names = ["endoftext", "startoftranscript", *LANGUAGES, *tasks]
    names += ["startoflm", "startofprev", "nospeech", "notimestamps"]
    specials = [f"<|{name}|>" for name in names]
    timestamps = [f"<|{index / 50:.2f}|>" for index in range(1501)]
    vocabulary = _vocabulary(50257, [*specials, *timestamps])
    token = {name: vocabulary[f"<|{name}|>"] for name in names}
    ids = {f"{role}_token_id": token["endoftext"] for role in ("eos", "bos", "pad")}
    ids["decoder_start_token_id"] = token["startoftranscript"]
    size, sides = WHISPER[shape], ("encoder", "decoder")
    config = hf.WhisperConfig(
        architectures=["WhisperForConditionalGeneration"],
        vocab_size=len(vocabulary),
        d_model=size["width"],
        num_mel_bins=size["mels"],
        init_std=0.2 if shape == "whisper-toy" else 0.02,
        begin_suppress_tokens=None,
        **{f"{side}_layers": size[side] for side in sides},
        **{f"{side}_attention_heads": size["heads"] for side in sides},
        **{f"{side}_ffn_dim": 4 * size["width"] for side in sides},
        **ids,
    )
    generation = hf.GenerationConfig(
        is_multilingual=True,
        lang_to_id={f"<|{code}|>": token[code] for code in LANGUAGES},
        task_to_id={task: token[task] for task in tasks},
        no_timestamps_token_id=token["notimestamps"],
        prev_sot_token_id=token["startofprev"],
        max_initial_timestamp_index=50,
        alignment_heads=[[size["decoder"] - 1, head] for head in range(2)],
        suppress_tokens=list(range(1, 90)),
        begin_suppress_tokens=[220, token["endoftext"]],
        **ids,
    )
    tokenizer = hf.WhisperTokenizer(vocab=vocabulary, merges=[], extra_special_tokens=specials[1:])
    extractor = hf.WhisperFeatureExtractor(size["mels"])
    return config, hf.WhisperProcessor(extractor, tokenizer), generation


def _qwen(shape: str) -> tuple[Any, Any, Any]:
    media = {"vision_start": "vision_start", "vision_end": "vision_end"}
    media |= {"image": "image_pad", "video": "video_pad"}
    specials = [f"<|{name}|>" for name in ("endoftext", "im_start", "im_end", *media.values())]
    vocabulary = _vocabulary(151643, specials)
    tokenizer = hf.Qwen2Tokenizer(vocab=vocabulary, merges=[], eos_token="<|im_end|>")
    tokenizer.add_tokens(specials, special_tokens=True)
    processor = hf.Qwen3VLProcessor(
        hf.Qwen2VLImageProcessor(
            patch_size=16, size={"shortest_edge": 65536, "longest_edge": 16777216}
        ),
        tokenizer,
        hf.Qwen3VLVideoProcessor(size={"shortest_edge": 4096, "longest_edge": 25165824}),
        _QWEN_TEMPLATE,
    )

    width, feed_forward, layers, heads, key_value_heads, vision_layers, vision_width = QWEN[shape]
    is_toy, end, pad = shape == "qwen-toy", vocabulary["<|im_end|>"], vocabulary["<|endoftext|>"]
    config = hf.Qwen3VLConfig(
        architectures=["Qwen3VLForConditionalGeneration"],
        tie_word_embeddings=True,
        text_config={
            "vocab_size": 151936,
            "hidden_size": width,
            "intermediate_size": feed_forward,
            "num_hidden_layers": layers,
            "num_attention_heads": heads,
            "num_key_value_heads": key_value_heads,
            "head_dim": 128,
            "max_position_embeddings": 262144,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 5e6,
                "mrope_section": [24, 20, 20],
                "mrope_interleaved": True,
            },
            "initializer_range": 0.1 if is_toy else 0.02,
            "tie_word_embeddings": True,
        },
        vision_config={
            "depth": vision_layers,
            "hidden_size": vision_width,
            "intermediate_size": 4 * vision_width,
            "num_heads": vision_width // 64,
            "out_hidden_size": width,
            "deepstack_visual_indexes": [0] if is_toy else [5, 11, 17],
        },
        **{f"{role}_token_id": vocabulary[f"<|{name}|>"] for role, name in media.items()},
    )
    return config, processor, hf.GenerationConfig(eos_token_id=[end, pad], pad_token_id=pad)


def _smolvlm(shape: str) -> tuple[Any, Any, Any]:
    grid = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    specials = ["<|im_start|>", "<global-img>", *grid, "<fake_token_around_image>", "<image>"]
    specials.append("<end_of_utterance>")
    vocabulary = _vocabulary(49280 - len(specials), specials)
    backend = Tokenizer(models.BPE(vocabulary, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=specials[-1], extra_special_tokens=specials[:-1]
    )
    sizes = {"size": {"longest_edge": 2048}, "max_image_size": {"longest_edge": 512}}
    processor = hf.SmolVLMProcessor(
        hf.SmolVLMImageProcessor(**sizes),
        tokenizer,
        hf.SmolVLMVideoProcessor(**sizes),
        image_seq_len=64,
        chat_template=_SMOLVLM_TEMPLATE,
    )

    width, feed_forward, layers, heads, key_value_heads, vision_layers = SMOLVLM[shape]
    is_toy, end = shape == "vlm-toy", vocabulary[specials[-1]]
    config = hf.SmolVLMConfig(
        architectures=["SmolVLMForConditionalGeneration"],
        image_token_id=vocabulary["<image>"],
        pad_token_id=0,
        scale_factor=4,
        tie_word_embeddings=False,
        text_config={
            "model_type": "llama",
            "vocab_size": len(vocabulary),
            "hidden_size": width,
            "intermediate_size": feed_forward,
            "num_hidden_layers": layers,
            "num_attention_heads": heads,
            "num_key_value_heads": key_value_heads,
            "max_position_embeddings": 8192,
            "initializer_range": 0.2 if is_toy else 0.02,
        },
        vision_config={
            "hidden_size": 64 if is_toy else 768,
            "intermediate_size": 128 if is_toy else 3072,
            "num_attention_heads": 1 if is_toy else 12,
            "num_hidden_layers": vision_layers,
            "image_size": 512,
            "patch_size": 16,
        },
    )
    return config, processor, hf.GenerationConfig(eos_token_id=end, pad_token_id=0)
