"""Checkpoints with real models' shapes, made on the spot, so that a GPU run downloads nothing."""

from pathlib import Path
from typing import Any

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

WHISPER = {
    "whisper-toy": {"width": 128, "layers": 2, "heads": 2},
    "whisper-large": {"width": 1280, "layers": 32, "heads": 20},
}
# Text models: width, feed-forward width, layers, heads, key-value heads. Then the vision layers.
SMOLVLM = {
    "vlm-toy": (128, 256, 2, 2, 1, 1),
    "vlm-256m": (576, 1536, 30, 9, 3, 12),
    "vlm-8b": (4096, 14336, 32, 32, 8, 12),
}

_CHAT_TEMPLATE = (
    "<|im_start|>User:{% for part in messages[0]['content'] %}"
    "{{ '<image>' if part['type'] == 'image' else part['text'] }}{% endfor %}"
    "<end_of_utterance>\nAssistant:"
)


def make_checkpoint(shape: str, folder: Path, weights: bool) -> str:
    """With `weights`, seeded random ones are saved too. Without, load it with dummy weights."""
    folder /= shape
    config, processor, generation = _whisper(shape) if shape in WHISPER else _smolvlm(shape)
    if weights:
        torch.manual_seed(0)
        getattr(hf, config.architectures[0])(config).save_pretrained(folder)
    for part in (config, processor, generation):
        part.save_pretrained(folder)
    return str(folder)


def _vocabulary(words: int, specials: list[str]) -> dict[str, int]:
    """Bytes, filler up to `words`, then the special tokens."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    filler = [f"Ġw{index}" for index in range(words - len(alphabet))]
    return {token: index for index, token in enumerate([*alphabet, *filler, *specials])}


def _whisper(shape: str) -> tuple[Any, Any, Any]:
    names = "endoftext startoftranscript en de translate transcribe nospeech notimestamps"
    specials = [f"<|{name}|>" for name in names.split()]
    vocabulary = _vocabulary(51865 - len(specials), specials)
    end, start, english, german, translate, transcribe, _, no_timestamps = (
        vocabulary[token] for token in specials
    )
    ids = {"eos_token_id": end, "bos_token_id": end, "pad_token_id": end}
    ids["decoder_start_token_id"] = start
    size = WHISPER[shape]
    config = hf.WhisperConfig(
        architectures=["WhisperForConditionalGeneration"],
        vocab_size=len(vocabulary),
        d_model=size["width"],
        init_std=0.2 if shape == "whisper-toy" else 0.02,
        begin_suppress_tokens=None,
        **{f"{side}_layers": size["layers"] for side in ("encoder", "decoder")},
        **{f"{side}_attention_heads": size["heads"] for side in ("encoder", "decoder")},
        **{f"{side}_ffn_dim": 4 * size["width"] for side in ("encoder", "decoder")},
        **ids,
    )
    generation = hf.GenerationConfig(
        lang_to_id={"<|en|>": english, "<|de|>": german},
        task_to_id={"translate": translate, "transcribe": transcribe},
        no_timestamps_token_id=no_timestamps,
        suppress_tokens=list(range(1, 90)),
        begin_suppress_tokens=[220, end],
        **ids,
    )
    tokenizer = hf.WhisperTokenizer(vocab=vocabulary, merges=[], extra_special_tokens=specials[1:])
    return config, hf.WhisperProcessor(hf.WhisperFeatureExtractor(), tokenizer), generation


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
        chat_template=_CHAT_TEMPLATE,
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
