"""A served model as its config describes it: what it takes, or why it cannot run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    PreTrainedConfig,
)

from engine.errors import Refusal, short_cause
from engine.limits import Limits
from engine.media.upload import Upload
from engine.models import internvl_chat
from engine.models.snapshot import Snapshot
from engine.models.table import FAMILIES, TEXT_ONLY, UNLISTED, Traits
from engine.received import ModelInfo

_WHISPER = Traits(("audio",))
_SEE_AHEAD = ("gemma3",)  # their image tokens attend to later ones
_ONE = {"audio": "a recording", "image": "an image", "video": "a video"}


class Checkpoint:
    def __init__(
        self, model_id: str, limits: Limits | None = None, trust_remote_code: bool = False
    ) -> None:
        self.model_id = model_id
        self.snapshot = Snapshot(model_id)
        self.folder = str(self.snapshot.folder)  # what to give `from_pretrained`
        limits = limits or Limits()
        with loading(model_id):
            settings, _ = PreTrainedConfig.get_config_dict(self.folder)
            self.model_type: str = settings.get("model_type", "")
            # A listed family runs on transformers' code or ours, whatever its checkpoint ships.
            self.trusted = trust_remote_code and self.model_type not in FAMILIES
            if self.trusted:
                self.snapshot.fetch_processor()  # its code is among those files
            self.config: Any = (
                internvl_chat.InternVLChatConfig.from_pretrained(self.folder)
                if self.model_type == "internvl_chat"
                else AutoConfig.from_pretrained(self.folder, trust_remote_code=self.trusted)
            )
        self.is_whisper = self.model_type == "whisper"
        self.text_config: Any = self.config.get_text_config()
        self.traits = _WHISPER if self.is_whisper else self._find_traits()

        context = self.config.max_target_positions if self.is_whisper else self._context(limits)
        most = 1 if self.is_whisper or self.traits is UNLISTED else None
        most = most or max(context // self.traits.image_tokens, 1)
        counts = {name: min(most, getattr(limits, name)) for name in self.traits.modalities}
        counts = {name: count for name, count in counts.items() if count}
        self.info = ModelInfo(
            id=model_id,
            limits=counts,
            takes_prompt=not self.is_whisper,
            sees="image" in counts or "video" in counts,
            hears="audio" in counts,
            context_length=context,
        )

    @property
    def cached_values(self) -> int:
        """The size of one token's keys and values, over all layers."""
        text = self.text_config
        if self.is_whisper:
            return int(2 * text.decoder_layers * text.d_model)
        size = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
        heads = getattr(text, "num_key_value_heads", None) or text.num_attention_heads
        return int(2 * text.num_hidden_layers * heads * size)

    def role(self, upload: Upload) -> str:
        """A model that takes no video may still hear one."""
        heard_only = upload.has_sound and self.info.hears and "video" not in self.info.limits
        return "audio" if heard_only else upload.modality

    def objection(self, uploads: Sequence[Upload]) -> str | None:
        """Why this model cannot take these uploads, as a clause, or None if it can."""
        limits = self.info.limits
        most = " and ".join(f"up to {_counted(count, name)}" for name, count in limits.items())
        takes = f"{self.model_id} takes {most or 'only text'}, but"
        if not uploads and not self.info.takes_prompt:
            return f"{takes} the request has no file"
        for upload in uploads:
            if self.role(upload) not in limits:
                lacks = ""
                if self.info.hears and not upload.has_sound:
                    lacks = " with no audio track"
                elif "video" in limits and upload.modality == "audio":
                    lacks = " with no video track"
                return f"{takes} {upload.name} is {_ONE[upload.modality]}{lacks}"
        for name, count in Counter(map(self.role, uploads)).items():
            if count > limits[name]:
                return f"{takes} the request has {_counted(count, name)}"
        return None

    def _find_traits(self) -> Traits:
        config, kind = self.config, type(self.config)
        sees = kind in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and hasattr(config, "vision_config")
        mapping = MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING if sees else MODEL_FOR_CAUSAL_LM_MAPPING
        layers = set(getattr(self.text_config, "layer_types", None) or ())
        layers -= {"full_attention", "sliding_attention"}
        if layers or getattr(mapping.get(kind, None), "_is_stateful", False):
            raise Refusal(
                f"{self.model_id} has {', '.join(sorted(layers)) or 'recurrent'} layers, whose "
                "state cannot be forked for each beam; only full and sliding-window attention run."
            )
        if self.model_type in FAMILIES:
            return FAMILIES[self.model_type]
        if self.model_type in _SEE_AHEAD:
            return TEXT_ONLY
        names = " ".join(config.architectures or ())
        if not config.is_encoder_decoder:
            if sees and "mrope_section" not in self._rope:
                return UNLISTED
            if config is self.text_config and ("ForCausalLM" in names or "LMHead" in names):
                return TEXT_ONLY
        raise Refusal(
            f"{self.model_id} is a {self.model_type} model, which is not supported; "
            "docs/models.md lists the families that are."
        )

    @property
    def _rope(self) -> dict[str, Any]:
        return getattr(self.text_config, "rope_parameters", None) or {}

    def _context(self, limits: Limits) -> int:
        lengths = [limits.tokens, getattr(self.text_config, "max_position_embeddings", None)]
        if self._rope.get("rope_type") == "longrope":
            # Past this, one long sequence changes the positions of its whole batch.
            lengths.append(self._rope["original_max_position_embeddings"])
        return min(length for length in lengths if length)


@contextmanager
def loading(model_id: str) -> Iterator[None]:
    """Turns transformers' reasons for not reading a model's files into a refusal."""
    try:
        yield
    except Refusal:
        raise
    except (OSError, ValueError, ImportError) as error:
        reason = short_cause(error)
        if "trust_remote_code" in str(error):
            reason = "it runs its own code, which only --trust-remote-code allows"
        raise Refusal(f"The model {model_id!r} cannot be loaded: {reason}.") from error


def _counted(count: int, modality: str) -> str:
    return f"{count:,} {_ONE[modality].split()[1]}{'s' * (count != 1)}"
