"""The peers that more than one suite runs, and the check that our beams are theirs."""

from pathlib import Path
from typing import Any

import torch
import transformers as hf

from benchmarks.inputs import IMAGE, SPEECH, family_of, prompt_for, run_searches
from engine.backends.select import has_gpu, start_backend
from engine.models.prompt import Prompt
from engine.search.spec import SearchSpec


class Transformers:
    """Its own eager `generate`, given the tokens and tensors that mmbeam's backends get."""

    def __init__(self, model_id: str, dtype: str, random_weights: bool = False) -> None:
        config = hf.AutoConfig.from_pretrained(model_id)
        kind, precision = getattr(hf, config.architectures[0]), getattr(torch, dtype)
        self.device = "cuda" if has_gpu() else "cpu"
        if random_weights:
            with torch.device(self.device):
                self.model = kind._from_config(config, dtype=precision).eval()
            self.model.generation_config = hf.GenerationConfig.from_pretrained(model_id)
        else:
            self.model = kind.from_pretrained(model_id, dtype=precision).to(self.device)

    def beams(
        self, prompts: list[Prompt], width: int, tokens: int, **options: Any
    ) -> list[list[int]]:
        """Each prompt's `width` best. The prompts must have one length."""
        ids = torch.tensor([prompt.token_ids for prompt in prompts], device=self.device)
        if audio := [prompt.audio.features for prompt in prompts if prompt.audio]:
            name, media, inputs = "input_features", audio, {"decoder_input_ids": ids}
        else:
            media = [prompt.tensors()["pixel_values"][:, 0] for prompt in prompts]
            name, inputs = (
                "pixel_values",
                {"input_ids": ids, "attention_mask": torch.ones_like(ids)},
            )
        inputs[name] = torch.stack(media).to(self.device, self.model.dtype)
        # Whisper overrides `generate` with a transcription loop.
        output = hf.GenerationMixin.generate(
            self.model,
            **inputs,
            num_beams=width,
            num_return_sequences=width,
            max_new_tokens=tokens,
            use_cache=True,
            **options,
        )
        stop = self.model.generation_config.eos_token_id
        rows = output[:, ids.shape[1] :].tolist()
        return [row[: row.index(stop) + 1] if stop in row else row for row in rows]

    @torch.inference_mode()
    def rescore(self, prompt: Prompt, tokens: list[int]) -> list[float]:
        """The log-probability of each of `tokens` after the prompt, from one pass with no cache."""
        ids = torch.tensor([[*prompt.token_ids, *tokens[:-1]]], device=self.device)
        if prompt.audio:
            media = {"input_features": prompt.audio.features[None]}
            inputs: dict[str, Any] = {"decoder_input_ids": ids}
        else:
            media, inputs = prompt.tensors(), {"input_ids": ids, "logits_to_keep": len(tokens)}
            if any(name.endswith("grid_thw") for name in media):  # M-RoPE asks which are patches
                inputs["mm_token_type_ids"] = kinds = torch.zeros_like(ids)
                for item in prompt.items:
                    kinds[0, item.places] = 1 if item.modality == "image" else 2
            else:
                media["pixel_values"] = media["pixel_values"].transpose(0, 1)
        for name, tensor in media.items():
            dtype = self.model.dtype if tensor.is_floating_point() else None
            inputs[name] = tensor.to(self.device, dtype)
        logits = self.model(**inputs, use_cache=False).logits[0, -len(tokens) :]
        return logits.float().log_softmax(-1)[range(len(tokens)), tokens].tolist()


def check_beams(model_id: str, backend_name: Any, **vllm_options: Any) -> None:
    """Stop the benchmark unless our beams, in float32, are transformers' in the same order."""
    family = family_of(model_id)
    prompt = prompt_for(
        family, [IMAGE if family.checkpoint.info.sees else SPEECH], language="en", plain=True
    )
    backend = start_backend(backend_name, family, "float32", 0.5, vllm_options)
    try:
        spec = SearchSpec((4,), 24, family.rules, family.first_rules)
        (tree,) = run_searches(backend, [(prompt, spec)])
    finally:
        backend.close()
    torch.backends.cudnn.allow_tf32 = False
    expected = Transformers(model_id, "float32").beams([prompt], 4, 24)
    if [beam.token_ids for beam in tree.beams()] != expected:
        raise SystemExit(f"On {backend_name}, the beams of {model_id} differ from transformers'.")


def convert_for_faster_whisper(model_id: str, folder: Path, dtype: str = "float32") -> str:
    from ctranslate2.converters import TransformersConverter

    converter = TransformersConverter(model_id, copy_files=["tokenizer.json"])
    return str(converter.convert(str(folder / "ctranslate2"), quantization=dtype, force=True))
