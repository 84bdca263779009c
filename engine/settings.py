"""What the operator decides once for every request. No caller can change it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from engine.limits import Limits
from engine.options import BackendName, DtypeName

CPU_MODELS = ("openai/whisper-small", "HuggingFaceTB/SmolVLM2-256M-Video-Instruct")
GPU_MODELS = ("openai/whisper-large-v3-turbo", "Qwen/Qwen3-VL-2B-Instruct")


@dataclass(frozen=True)
class Settings:
    models: tuple[str, ...] | None = None  # None is the default for the hardware
    backend: BackendName = "auto"
    dtype: DtypeName = "auto"
    limits: Limits = field(default_factory=Limits)
    trust_remote_code: bool = False
    vllm_options: Mapping[str, Any] = field(default_factory=dict)
