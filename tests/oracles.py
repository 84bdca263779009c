"""transformers, used as its own documentation says, to check the engine against."""

from collections import defaultdict
from functools import cache

import numpy as np
import torch
import transformers as hf
from PIL import Image
from torch.nn.functional import pad
from transformers.video_utils import VideoMetadata

from benchmarks.inputs import IMAGE, SPEECH, VIDEO
from engine.media.audio import read_audio
from engine.media.upload import identify
from engine.media.video import read_video
from engine.search.spec import Rules, SearchSpec
from engine.settings import CPU_MODELS

WHISPER, SMOLVLM = "openai/whisper-tiny", CPU_MODELS[1]
__all__ = ["IMAGE", "SPEECH", "VIDEO"]


@cache
def load(model_id):
    is_whisper = hf.AutoConfig.from_pretrained(model_id).model_type == "whisper"
    kind = hf.WhisperForConditionalGeneration if is_whisper else hf.AutoModelForImageTextToText
    model = kind.from_pretrained(model_id, dtype=torch.float32).requires_grad_(False)
    return model, hf.AutoProcessor.from_pretrained(model_id)


class Oracle:
    """One input to one model. The encoder runs once; the decoder runs with no cache."""

    def spec(self, widths, max_tokens, **options):
        config = self.model.generation_config
        stops = frozenset(torch.tensor(config.eos_token_id).flatten().tolist())
        banned = frozenset(config.suppress_tokens or ())
        first = Rules(stops, banned | frozenset(config.begin_suppress_tokens or ()))
        return SearchSpec(tuple(widths), max_tokens, Rules(stops, banned), first, **options)

    def with_prompt(self, sequences):
        return torch.tensor([[*self.prompt, *tokens] for tokens in sequences])

    def next_logprobs(self, sequences):
        return self.logits(self.with_prompt(sequences), 1)[:, 0].log_softmax(-1).numpy()

    def rescore(self, tokens):
        logits = self.logits(self.with_prompt([tokens[:-1]]), len(tokens))[0]
        return logits.log_softmax(-1)[range(len(tokens)), tokens].tolist()

    def generate(self, width, max_tokens, **options):
        """Each beam's tokens and score."""
        output = hf.GenerationMixin.generate(
            self.model,
            **self.generate_inputs(width),
            num_beams=width,
            num_return_sequences=width,
            max_new_tokens=max_tokens,
            use_cache=True,
            output_scores=True,
            return_dict_in_generate=True,
            **options,
        )
        lengths = (output.beam_indices >= 0).sum(1).tolist()
        beams = output.sequences[:, len(self.prompt) :].tolist()
        scores = output.sequences_scores.tolist()
        return [(b[:n], score) for b, n, score in zip(beams, lengths, scores, strict=True)]


class Hearing(Oracle):
    def __init__(self, path, language="en", model_id=WHISPER):
        self.model, processor = load(model_id)
        names = ("startoftranscript", language, "transcribe", "notimestamps")
        self.prompt = processor.tokenizer.convert_tokens_to_ids([f"<|{n}|>" for n in names])
        samples = read_audio(identify(path), 16000).samples
        self.features = processor(samples, sampling_rate=16000, return_tensors="pt").input_features
        self.encoded = self.model.model.encoder(self.features).last_hidden_state

    def logits(self, ids, last):
        hidden = [
            self.model.model.decoder(
                part, encoder_hidden_states=self.encoded.expand(len(part), -1, -1), use_cache=False
            )[0][:, -last:]
            for part in ids.split(16)
        ]
        return self.model.proj_out(torch.cat(hidden))

    def attention(self, tokens, heads):
        """The mean of these heads' cross-attention, for each of the tokens as an input."""
        model = type(self.model).from_pretrained(
            self.model.name_or_path, attn_implementation="eager"
        )
        ids = self.with_prompt([tokens])
        with torch.no_grad():
            layers = model(self.features, decoder_input_ids=ids, output_attentions=True)
        own = [layers.cross_attentions[layer][0, head, -len(tokens) :] for layer, head in heads]
        return torch.stack(own).mean(0).numpy()

    def generate_inputs(self, width):
        return {"input_features": self.features, "decoder_input_ids": self.with_prompt([()])}


class Seeing(Oracle):
    def __init__(self, question, *paths, split=False, frames=None, model_id=SMOLVLM):
        self.model, processor = load(model_id)
        kind = "video" if frames else "image"
        content = [*({"type": kind} for _ in paths), {"type": "text", "text": question}]
        turns = [{"role": "user", "content": content}]
        media = {}
        if frames:
            clip = read_video(identify(paths[0]), frames)
            indices = [round(time * 1000) for time in clip.times]
            about = VideoMetadata(frames, fps=1000, duration=clip.seconds, frames_indices=indices)
            media = {
                "videos": [[clip.frames]],
                "video_metadata": [[about]],
                "do_sample_frames": False,
            }
        elif paths:
            images = [Image.open(path).convert("RGB") for path in paths]
            media = {"images": [images], "do_image_splitting": split}
        text = processor.apply_chat_template(turns, add_generation_prompt=True)
        inputs = processor(text=[text], return_tensors="pt", **media)
        self.prompt, self.pixels = inputs.input_ids[0].tolist(), inputs.get("pixel_values")
        self.seen = self.model.model.get_image_features(self.pixels).pooler_output if paths else []

    def embeddings(self, ids):
        """The model would run its vision encoder once for each beam, so it is given the output."""
        embeddings = self.model.get_input_embeddings()(ids)
        if self.seen:
            places = torch.tensor(self.prompt) == self.model.config.image_token_id
            embeddings[:, places.nonzero()[:, 0]] = torch.cat(self.seen)
        return embeddings

    def logits(self, ids, last):
        inputs = {"inputs_embeds": self.embeddings(ids), "logits_to_keep": last}
        return self.model(**inputs, use_cache=False).logits

    def generate_inputs(self, width):
        ids = self.with_prompt([()])
        return {"input_ids": ids, "inputs_embeds": self.embeddings(ids)}


class Asking(Oracle):
    """Any chat model, through one call of its processor, and with no cache at all."""

    def __init__(self, model_id, question, *paths, frames=4, **settings):
        config = hf.AutoConfig.from_pretrained(model_id)
        name = config.architectures[0].replace("OmniFor", "OmniThinkerFor")
        self.model = getattr(hf, name).from_pretrained(model_id, dtype=torch.float32)
        self.model.requires_grad_(False)
        processor = hf.AutoProcessor.from_pretrained(model_id)
        uploads, media = list(map(identify, paths)), defaultdict(list)
        for upload in uploads:
            if upload.modality == "image":
                media["images"].append(Image.open(upload.path).convert("RGB"))
            elif upload.modality == "audio":
                media["audio"].append(read_audio(upload, 16000).samples)
            else:
                clip = read_video(upload, frames)
                indices = [round(time * 1000) for time in clip.times]
                media["videos"].append(np.stack(clip.frames))
                # Qwen2.5-VL takes the frames' rate as their share of the total, times `fps`.
                total = (indices[-1] - indices[0]) * frames / max(frames - 1, 1)
                media["video_metadata"].append(VideoMetadata(total, 1000, frames_indices=indices))
                settings["do_sample_frames"] = False
        content = question
        if hasattr(processor, "tokenizer"):
            content = [*({"type": u.modality} for u in uploads), {"type": "text", "text": question}]
        turns = [{"role": "user", "content": content}]
        text = getattr(processor, "tokenizer", processor).apply_chat_template(
            turns, chat_template=processor.chat_template, add_generation_prompt=True, tokenize=False
        )
        self.inputs = dict(processor(text=[text], return_tensors="pt", **media, **settings))
        self.inputs.pop("video_metadata", None)
        self.prompt = self.inputs["input_ids"][0].tolist()

    def logits(self, ids, last):
        grown, rows = ids.shape[1] - len(self.prompt), []
        for row in ids:
            inputs = self.inputs | {"input_ids": row[None]}
            inputs["attention_mask"] = torch.ones_like(row)[None]
            if "mm_token_type_ids" in inputs:
                inputs["mm_token_type_ids"] = pad(inputs["mm_token_type_ids"], (0, grown))
            rows.append(self.model(**inputs, use_cache=False).logits[:, -last:])
        return torch.cat(rows)

    def generate_inputs(self, width):
        # Its own way of copying inputs for each beam interleaves the tiles of several files.
        def expand(expand_size, input_ids, is_encoder_decoder, **inputs):
            def copies(name, value):
                axis = value.ndim - 2 if name == "position_ids" else 0
                return torch.cat([value] * expand_size, axis)

            tensors = {n: copies(n, v) for n, v in inputs.items() if torch.is_tensor(v)}
            return copies("", input_ids), inputs | tensors

        self.model._expand_inputs_for_generation = expand
        self.model._supports_mm_encoder_outputs = lambda: False  # so `expand` gets the pixels
        return self.inputs
